"""A batch of sequences and their KV cache, so that no token is computed twice."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate, zip_longest
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from rwm_lit.episode import Prompt
from rwm_lit.inference.cache import Appending, KVCache, Workspace
from rwm_lit.inference.capture import Captured
from rwm_lit.inference.images import ImageCache
from rwm_lit.models.networks import Actor, Tokens
from rwm_lit.models.plan import Plan
from rwm_lit.utils.chunks import token_chunks

# A capture takes as long as several steps, so there are few: by powers of two in rows, and by this
# many tokens in span.
SPAN_STEP = 256
FEWEST_ROWS = 32  # with fewer, reading the weights is nearly all of a step
ALIGNMENT = 16  # of a span, or the attention kernel would copy its mask

Marks = dict[int, list[int]]  # by row: its stored tokens and its next position


class DecodeSession:
    """Sequences, one a row, that share a prefix. Use it under `no_grad` and the actor's autocast.

    Calls work on the rows in `active`, in that order. These fill the cache's first slots, so the
    other rows cost nothing.
    """

    def __init__(
        self, actor: Actor, prefix: list[int], rows: int, longest: int, plan: Plan
    ) -> None:
        self._actor, self.plan, device = actor, plan, actor.device
        self._cache = KVCache(actor.family.text_config, actor.dtype, device, longest + SPAN_STEP)
        self._rows, self._count = [0], 1  # the row in each slot, and how many are active
        self._stored = torch.zeros(1, dtype=torch.long, device=device)
        self._positions = torch.zeros_like(self._stored)
        self._span = 0  # no slot holds more; known without asking the device
        self.extend([Prompt(prefix)])
        slots = rows
        if plan.capture:
            actor.workspace = actor.workspace or Workspace()
            capacity = _rounded(max(longest, self._span + 1), SPAN_STEP)
            slots = max(rows, min(_rounded(rows, ALIGNMENT), plan.cache_tokens // capacity))
            workspace = actor.workspace if actor.workspace.free else Workspace()
            workspace.hold(self._cache, slots, capacity)
        else:
            self._cache.fan_out(rows)
        self._stored, self._positions = self._stored.repeat(slots), self._positions.repeat(slots)
        self._rows, self._count = list(range(rows)), rows

    @property
    def active(self) -> list[int]:
        return self._rows[: self._count]

    def worth_shrinking_to(self, rows: int) -> bool:
        """Whether decoding gets faster if only this many rows stay active."""
        return self._stepped(rows) < self._stepped(self._count)

    def activate(self, rows: Sequence[int]) -> None:
        """Work on these rows from now on. A row left out of an `extend` cannot come back."""
        wanted, self._count = set(rows), len(rows)
        leaving = [i for i, row in enumerate(self.active) if row not in wanted]
        coming = [i for i, row in enumerate(self._rows) if i >= self._count and row in wanted]
        for a, b in zip(leaving, coming, strict=True):
            self._rows[a], self._rows[b] = self._rows[b], self._rows[a]
        if leaving:
            slots = torch.tensor([leaving + coming, coming + leaving], device=self._stored.device)
            self._move(slots[0], slots[1])

    def extend(self, prompts: Sequence[Prompt], images: ImageCache | None = None) -> Tensor:
        """Append a prompt to each row, and return each prompt's last hidden state."""
        del self._rows[self._count :]
        self._stored[self._count :] = 0  # a captured step may still run over these slots
        last_states = []
        for slots, hidden, following in self._read(prompts, images):
            lengths = [len(prompt.ids) for prompt in prompts[slots]]
            last_states.append(hidden[[end - 1 for end in accumulate(lengths)]])
            self._stored[slots] += self._stored.new_tensor(lengths)
            self._positions[slots] = following
        self._span = int(self._stored[: self._count].max())
        return torch.cat(last_states)

    def open_with(self, prompts: Sequence[Prompt], images: ImageCache) -> Tensor:
        """As `extend`, for rows that hold only the prefix. Rows with one prompt read it once."""
        rows, firsts = self.active, dict[Any, int]()
        twins = {row: firsts.setdefault(x.key, row) for row, x in zip(rows, prompts, strict=True)}
        if len(firsts) == len(rows):
            return self.extend(prompts, images)
        self._reserve(self._aligned(self._span + max(len(prompt.ids) for prompt in prompts)))
        by_row = dict(zip(rows, prompts, strict=True))
        self.activate(list(firsts.values()))
        every, slots = [*self._rows], {row: slot for slot, row in enumerate(self.active)}
        hidden = self.extend([by_row[row] for row in self.active], images)
        self._rows, self._count = every, len(rows)
        sources = self._stored.new_tensor([slots[twins[row]] for row in self.active])
        self._move(sources[len(slots) :], torch.arange(len(slots), len(rows)).to(sources))
        return hidden[sources]

    def peek(self, chunks: Sequence[list[int]]) -> Sequence[Tensor]:
        """The states of a chunk after each row, without keeping it: [tokens, width] for each."""
        states = [hidden for _, hidden, _ in self._read(list(map(Prompt, chunks)), None)]
        return list(torch.cat(states).split(list(map(len, chunks))))

    def marks(self) -> Marks:
        """Each active row's length and position, for `rewind`."""
        counters = torch.stack([self._stored, self._positions], dim=1).tolist()
        return dict(zip(self.active, counters, strict=False))

    def rewind(self, rows: Sequence[int], marks: Marks) -> None:
        """Activate these rows, and forget what they have read since the marks."""
        self.activate(rows)
        counters = self._stored.new_tensor([marks[row] for row in self.active])
        self._stored[: self._count], self._positions[: self._count] = counters.unbind(1)
        self._span = int(self._stored[: len(self._rows)].max())

    def replay(self, chunks: Sequence[list[int]]) -> None:
        """Append text to each row. Unlike `extend`, it keeps the rows that are not active."""
        for column in zip_longest(*chunks, fillvalue=-1):
            ids = self._stored.new_tensor(column)
            self.step(ids.clamp(min=0), keep=ids >= 0)

    def step(self, ids: Tensor, keep: Tensor) -> Tensor:
        """Append one token to each row where `keep` holds. Nothing here waits for the device."""
        self._span += 1
        count, rows = self._count, self._stepped(self._count)
        span = _rounded(self._span, SPAN_STEP) if self.plan.capture else self._span
        self._reserve(span)
        counters = self._stored[:rows], self._positions[:rows]
        if self.plan.capture:
            captured = self._cache.graphs.setdefault((rows, span), Captured())
            hidden = captured(partial(self._step, span), pad(ids, (0, rows - count)), *counters)[
                :count
            ]
        else:
            hidden = self._step(span, ids, *counters)
        self._stored[:count] += keep
        self._positions[:count] += keep
        return hidden

    def _move(self, sources: Tensor, targets: Tensor) -> None:
        self._cache.move(sources, targets, self._span)
        for counter in self._stored, self._positions:
            counter[targets] = counter[sources]

    def _step(self, span: int, ids: Tensor, stored: Tensor, positions: Tensor) -> Tensor:
        layout = Appending.of(self._cache, slice(len(ids)), stored, span, None)
        positions = positions.expand(self._actor.packed_family.axes, -1)
        return self._actor.hidden(Tokens(ids, positions, layout))

    def _stepped(self, active: int) -> int:
        """The slots that a step runs over. In those that are not active, it keeps nothing."""
        if not self.plan.capture:
            return active
        return min(len(self._stored), max(FEWEST_ROWS, 1 << (active - 1).bit_length()))

    def _reserve(self, tokens: int) -> None:
        self._cache.reserve(len(self._stored if self.plan.capture else self._rows), tokens)

    def _aligned(self, span: int) -> int:
        return _rounded(span, ALIGNMENT) if self.plan.capture else span

    def _read(
        self, prompts: Sequence[Prompt], images: ImageCache | None
    ) -> Iterator[tuple[slice, Tensor, Tensor]]:
        lengths = [len(prompt.ids) for prompt in prompts]
        stored, starts = self._stored.tolist(), self._positions.tolist()
        ends = [old + new for old, new in zip(stored, lengths, strict=False)]
        self._actor.family.check_length(max(ends))
        self._reserve(self._aligned(max(ends)))
        for slots in token_chunks(lengths, self.plan.sampling_budget):
            ids, positions, following = self._actor.place(prompts[slots], starts[slots])
            layout = Appending.of(
                self._cache,
                slots,
                self._stored[slots],
                self._aligned(max(ends[slots])),
                lengths[slots],
            )
            shown = [x for prompt in prompts[slots] for x in prompt.images]
            features = images.features(shown) if images and shown else None
            yield slots, self._actor.hidden(Tokens(ids, positions, layout), features), following


def _rounded(number: int, step: int) -> int:
    return math.ceil(number / step) * step

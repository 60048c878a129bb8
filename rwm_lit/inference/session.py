"""A batch of sequences and their KV cache, so that no token is computed twice."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate, zip_longest

import torch
from torch import Tensor

from rwm_lit.episode import Prompt
from rwm_lit.inference.cache import Appending, KVCache
from rwm_lit.inference.capture import Captured
from rwm_lit.inference.images import ImageCache
from rwm_lit.models.networks import Actor, Tokens
from rwm_lit.models.plan import Plan
from rwm_lit.utils.chunks import token_chunks

# A capture takes as long as several steps, so each is made to last.
STEPS_PER_CAPTURE = 256
FEWEST_ROWS_TO_SHRINK = 32  # with fewer, reading the weights is nearly all of a step
SPAN_MULTIPLE = 16  # or the attention kernel would copy its mask to align it

Marks = dict[int, list[int]]  # by row: its stored tokens and its next position


class DecodeSession:
    """Sequences, one a row, that share a prefix. Use it under `no_grad` and the actor's autocast.

    Calls work on the rows in `active`, in that order. These fill the cache's first slots, so the
    other rows cost nothing.
    """

    def __init__(
        self, actor: Actor, prefix: list[int], rows: int, longest: int, plan: Plan
    ) -> None:
        self._actor, self._budget, device = actor, plan.token_budget, actor.device
        self.captures = plan.capture
        self._captured: Captured | None = None
        self._cache = KVCache(
            actor.family.text_config, actor.dtype, device, longest + STEPS_PER_CAPTURE
        )
        self._axes = actor.packed_family.axes
        self._rows, self._count = [0], 1  # the row in each slot, and how many are active
        self._stored = torch.zeros(1, dtype=torch.long, device=device)
        self._positions = torch.zeros_like(self._stored)
        self._span = 0  # no slot holds more; known without asking the device
        self._captured_span = 0
        self.extend([Prompt(prefix)])
        self._cache.fan_out(rows)
        self._stored, self._positions = self._stored.repeat(rows), self._positions.repeat(rows)
        self._rows, self._count = list(range(rows)), rows

    @property
    def active(self) -> list[int]:
        return self._rows[: self._count]

    def worth_shrinking_to(self, rows: int) -> bool:
        """Whether decoding gets faster if only this many rows stay active."""
        if self.captures:
            return 2 * rows <= self._count and self._count > FEWEST_ROWS_TO_SHRINK
        return rows < self._count

    def activate(self, rows: Sequence[int]) -> None:
        """Work on these rows from now on. A row left out of an `extend` cannot come back."""
        wanted, self._count, self._captured = set(rows), len(rows), None
        leaving = [i for i, row in enumerate(self.active) if row not in wanted]
        coming = [i for i, row in enumerate(self._rows) if i >= self._count and row in wanted]
        for a, b in zip(leaving, coming, strict=True):
            self._rows[a], self._rows[b] = self._rows[b], self._rows[a]
        if leaving:
            slots = torch.tensor([leaving + coming, coming + leaving], device=self._stored.device)
            self._cache.move(slots[0], slots[1], self._span)
            for counter in self._stored, self._positions:
                counter[slots[1]] = counter[slots[0]]

    def extend(self, prompts: Sequence[Prompt], images: ImageCache | None = None) -> Tensor:
        """Append a prompt to each row, and return each prompt's last hidden state."""
        del self._rows[self._count :]
        last_states = []
        for slots, hidden, following in self._read(prompts, images):
            lengths = [len(prompt.ids) for prompt in prompts[slots]]
            last_states.append(hidden[[end - 1 for end in accumulate(lengths)]])
            self._stored[slots] += self._stored.new_tensor(lengths)
            self._positions[slots] = following
        self._span = int(self._stored[: self._count].max())
        return torch.cat(last_states)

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
        if not self.captures:
            self._cache.reserve(len(self._rows), self._span)
            return self._step(self._span, ids, keep)
        if self._captured is None or self._span > self._captured_span:
            self._captured_span = self._aligned(self._span + STEPS_PER_CAPTURE - SPAN_MULTIPLE)
            self._cache.reserve(len(self._rows), self._captured_span)
            self._captured = Captured()
        return self._captured(partial(self._step, self._captured_span), ids, keep)

    def _step(self, span: int, ids: Tensor, keep: Tensor) -> Tensor:
        slots = slice(self._count)
        layout = Appending.of(self._cache, slots, self._stored[slots], span, None)
        positions = self._positions[slots].expand(self._axes, -1)
        hidden = self._actor.hidden(Tokens(ids, positions, layout))
        self._stored[slots] += keep
        self._positions[slots] += keep
        return hidden

    def _aligned(self, span: int) -> int:
        return math.ceil(span / SPAN_MULTIPLE) * SPAN_MULTIPLE if self.captures else span

    def _read(
        self, prompts: Sequence[Prompt], images: ImageCache | None
    ) -> Iterator[tuple[slice, Tensor, Tensor]]:
        lengths, self._captured = (
            [len(prompt.ids) for prompt in prompts],
            None,
        )  # the cache may move
        stored, starts = self._stored.tolist(), self._positions.tolist()
        ends = [old + new for old, new in zip(stored, lengths, strict=False)]
        self._actor.family.check_length(max(ends))
        self._cache.reserve(len(self._rows), self._aligned(max(ends)))
        for slots in token_chunks(lengths, self._budget):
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

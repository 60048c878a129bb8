"""What a batch of conversations has read so far. No token is computed twice."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

import torch
from torch import Tensor

from rwm_lit.models.networks import Actor, Tokens
from rwm_lit.rollout.cache import Appending, KVCache

Images = Tensor | Sequence[Tensor]  # for each row, the features of its images in order


def runs(lengths: Sequence[int], budget: int) -> Iterator[slice]:
    """Consecutive rows that fit in a token budget together. A longer row goes alone."""
    start = total = 0
    for i, length in enumerate(lengths):
        if total and total + length > budget:
            yield slice(start, i)
            start, total = i, 0
        total += length
    if lengths:
        yield slice(start, len(lengths))


class Context:
    """Rows that start from one opening. Use it under `no_grad` and the actor's autocast.

    Calls work on the rows in `active`, in that order. These fill the cache's first slots, so the
    other rows cost nothing.
    """

    def __init__(self, actor: Actor, opening: list[int], rows: int, token_budget: int) -> None:
        self._actor, self._budget, device = actor, token_budget, actor.device
        self._cache = KVCache(actor.family.config.text_config, actor.dtype, device)
        self._axes = len(actor.family.image_offsets())
        self._rows, self._count = [0], 1  # the row in each slot, and how many are active
        self._stored = torch.zeros(1, dtype=torch.long, device=device)
        self._positions = torch.zeros_like(self._stored)
        self._span = 0  # no slot holds more; known without asking the device
        self.extend([opening])
        self._cache.fan_out(rows)
        self._stored, self._positions = self._stored.repeat(rows), self._positions.repeat(rows)
        self._rows, self._count = list(range(rows)), rows

    @property
    def active(self) -> list[int]:
        return self._rows[: self._count]

    def activate(self, rows: Sequence[int]) -> None:
        """Work on these rows from now on. A row left out of an `extend` cannot come back."""
        wanted, self._count = set(rows), len(rows)
        leaving = [i for i, row in enumerate(self.active) if row not in wanted]
        coming = [i for i, row in enumerate(self._rows) if i >= self._count and row in wanted]
        for a, b in zip(leaving, coming, strict=True):
            self._rows[a], self._rows[b] = self._rows[b], self._rows[a]
        if leaving:
            slots = torch.tensor([leaving + coming, coming + leaving], device=self._stored.device)
            self._cache.move(slots[0], slots[1], self._span)
            for counter in self._stored, self._positions:
                counter[slots[1]] = counter[slots[0]]

    def extend(self, chunks: Sequence[list[int]], features: Images | None = None) -> Tensor:
        """Append a chunk, with its images, to each row. Gives each chunk's last state."""
        del self._rows[self._count :]
        last_states = []
        for slots, hidden, following in self._read(chunks, features):
            lengths = [len(chunk) for chunk in chunks[slots]]
            last_states.append(hidden[[end - 1 for end in accumulate(lengths)]])
            self._stored[slots] += self._stored.new_tensor(lengths)
            self._positions[slots] = following
        self._span = int(self._stored[: self._count].max())
        return torch.cat(last_states)

    def peek(self, chunk: list[int]) -> Tensor:
        """The states of one chunk after each row, without keeping it: [rows, tokens, width]."""
        states = [hidden for _, hidden, _ in self._read([chunk] * self._count, None)]
        return torch.unflatten(torch.cat(states), 0, (self._count, len(chunk)))

    def step(self, ids: Tensor, keep: Tensor) -> Tensor:
        """Append one token to each row where `keep` holds. Nothing here waits for the device."""
        slots = slice(self._count)
        self._span += 1
        self._cache.reserve(len(self._rows), self._span)
        layout = Appending.of(self._cache, slots, self._stored[slots], self._span, None)
        positions = self._positions[slots].expand(self._axes, -1)
        hidden = self._actor.hidden(Tokens(ids, positions, layout))
        self._stored[slots] += keep
        self._positions[slots] += keep
        return hidden

    def _read(
        self, chunks: Sequence[list[int]], features: Images | None
    ) -> Iterator[tuple[slice, Tensor, Tensor]]:
        lengths = [len(chunk) for chunk in chunks]
        stored, starts = self._stored.tolist(), self._positions.tolist()
        ends = [old + new for old, new in zip(stored, lengths, strict=False)]
        self._cache.reserve(len(self._rows), max(ends))
        for slots in runs(lengths, self._budget):
            ids, positions, following = self._actor.place(chunks[slots], starts[slots])
            layout = Appending.of(
                self._cache, slots, self._stored[slots], max(ends[slots]), lengths[slots]
            )
            images = None if features is None else torch.cat(list(features[slots]))
            yield slots, self._actor.hidden(Tokens(ids, positions, layout), images), following

"""From episodes to micro-batches: packed rows behind one copy of their opening."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

import torch
from torch import Tensor

from rwm_lit import ranks
from rwm_lit.episode import Episode, Pictures, Rollout
from rwm_lit.models.attention import SharedOpening
from rwm_lit.models.networks import Backbone, Batch, Tokens
from rwm_lit.rollout.context import runs


@dataclass
class Row:
    """One context: an opening, and the tokens that follow it."""

    opening: list[int]
    ids: list[int] = field(default_factory=list)
    generated: list[int] = field(default_factory=list)  # indices into `ids`
    pictures: list[int] = field(default_factory=list)

    def append(self, prompt: list[int], reply: list[int]) -> Row:
        self.ids += prompt
        self.generated += range(len(self.ids), len(self.ids) + len(reply))
        self.ids += reply
        return self


def rows_of(episode: Episode) -> list[Row]:
    """One for each window, as the sampler read it."""
    rows = [Row(episode.opening_ids)]
    for turn in episode.turns:
        if turn.opens_window:
            rows.append(Row(episode.opening_ids, pictures=rows[-1].pictures[-1:]))
        rows[-1].append(turn.prompt_ids, turn.reply.ids).pictures.append(turn.picture)
    return rows


class Batcher:
    """Generated tokens are numbered through all rows, in order; `Batch.slots` holds the numbers."""

    def __init__(
        self,
        network: Backbone,
        token_budget: int,
        groups: Sequence[Sequence[Row]],
        pictures: Pictures,
        own: Collection[int] | None = None,
    ) -> None:
        """A group is an episode's rows. `own` names this rank's, if others are on other ranks."""
        self._network, self._budget, self._own = network, token_budget, own
        self.device, self._pictures = network.device, pictures
        self._rows = [row for group in groups for row in group]
        self._first_rows = [0, *accumulate(map(len, groups))]
        self._first_slots = [0, *accumulate(len(row.generated) for row in self._rows)]

    @classmethod
    def of(cls, network: Backbone, token_budget: int, rollout: Rollout) -> Batcher:
        groups = [rows_of(episode) for episode in rollout.episodes]
        return cls(network, token_budget, groups, rollout.pictures, rollout.own)

    def with_rows(self, groups: Sequence[Sequence[Row]]) -> Batcher:
        """For other rows of the same episodes."""
        return Batcher(self._network, self._budget, groups, self._pictures, self._own)

    def generated(self, members: Iterable[int] | None = None) -> int:
        """How many generated tokens these groups hold, or all groups."""
        return sum(len(self._rows[i].generated) for i in self._rows_in(members))

    def batches(self, members: Iterable[int] | None = None) -> Iterator[Batch]:
        """Rows of like length go together, since attention alone pads them to the longest."""
        rows, cuts = self._rows, []
        by_opening: dict[tuple[int, ...], list[int]] = {}
        for i in self._rows_in(members, self._own):
            if rows[i].generated:
                by_opening.setdefault(tuple(rows[i].opening), []).append(i)
        for opening, order in by_opening.items():
            order.sort(key=lambda i: len(rows[i].ids))
            lengths = [len(rows[i].ids) for i in order]
            cuts += [order[cut] for cut in runs(lengths, self._budget - len(opening))]
        passes = len(cuts) if self._own is None else max(ranks.gather(len(cuts)))
        for cut in cuts:
            slots = (slot for i in cut for slot in range(*self._first_slots[i : i + 2]))
            yield self._pack([rows[i] for i in cut], slots)
        for _ in range(passes - len(cuts)):  # sharded ranks must all make the same passes
            own = [rows[i] for i in self._rows_in(None, self._own)]
            shortest = min(own or rows, key=lambda row: len(row.ids))
            yield self._pack([replace(shortest, generated=[])], slots=())

    def _rows_in(
        self, members: Iterable[int] | None, among: Collection[int] | None = None
    ) -> Iterator[int]:
        for group in range(len(self._first_rows) - 1) if members is None else members:
            if among is None or group in among:
                yield from range(*self._first_rows[group : group + 2])

    def _pack(self, rows: list[Row], slots: Iterable[int]) -> Batch:
        opening, lengths, device = len(rows[0].opening), [len(row.ids) for row in rows], self.device
        ids, positions, _ = self._network.place(
            [rows[0].opening, *(row.ids for row in rows)], [0, *[opening] * len(rows)]
        )

        def tensor(numbers: Iterable[int]) -> Tensor:
            return torch.tensor(list(numbers), dtype=torch.long, device=device)

        starts = zip(accumulate(lengths, initial=opening), rows, strict=False)
        generated = tensor(start + i for start, row in starts for i in row.generated)
        shown = [i for row in rows for i in row.pictures]
        distinct = {picture: i for i, picture in enumerate(sorted(set(shown)))}
        pictures = [self._pictures.tensors[i] for i in distinct]
        return Batch(
            Tokens(ids, positions, SharedOpening(opening, lengths, device)),
            pictures=torch.stack(pictures).to(device) if pictures else None,
            encoded=self._pictures.encoded,
            picture_order=tensor(distinct[picture] for picture in shown),
            before_generated=generated - 1,
            generated_ids=ids[generated],
            slots=tensor(slots),
        )

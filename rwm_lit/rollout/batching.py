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
    """The tokens that follow the opening."""

    ids: list[int] = field(default_factory=list)
    generated: list[int] = field(default_factory=list)  # indices into `ids`
    pictures: list[int] = field(default_factory=list)

    @classmethod
    def of(cls, episode: Episode) -> Row:
        row = cls(pictures=[turn.picture for turn in episode.turns])
        for turn in episode.turns:
            row.append(turn.prompt_ids, turn.reply.ids)
        return row

    def append(self, prompt: list[int], reply: list[int]) -> Row:
        self.ids += prompt
        self.generated += range(len(self.ids), len(self.ids) + len(reply))
        self.ids += reply
        return self


class Batcher:
    """Generated tokens are numbered through all rows, in order; `Batch.slots` holds the numbers."""

    def __init__(
        self,
        network: Backbone,
        token_budget: int,
        opening: list[int],
        rows: Sequence[Row],
        pictures: Pictures,
        own: Collection[int] | None = None,
    ) -> None:
        """`own` holds this rank's rows, if the others are on other ranks."""
        self._network, self._budget, self._own = network, token_budget, own
        self.device = network.device
        self._opening, self.rows, self._pictures = opening, rows, pictures
        self._first_slots = [0, *accumulate(len(row.generated) for row in rows)]

    @classmethod
    def of(cls, network: Backbone, token_budget: int, rollout: Rollout) -> Batcher:
        rows = [Row.of(episode) for episode in rollout.episodes]
        return cls(network, token_budget, rollout.opening_ids, rows, rollout.pictures, rollout.own)

    def generated(self, members: Iterable[int] | None = None) -> int:
        """How many generated tokens these rows hold, or all rows."""
        return sum(len(self.rows[i].generated) for i in self._chosen(members))

    def batches(self, members: Iterable[int] | None = None) -> Iterator[Batch]:
        """Rows of like length go together, since attention alone pads them to the longest."""
        own = [i for i in self._chosen(members) if self._own is None or i in self._own]
        order = sorted(own, key=lambda i: len(self.rows[i].ids))
        cuts = list(runs([len(self.rows[i].ids) for i in order], self._budget - len(self._opening)))
        passes = len(cuts) if self._own is None else max(ranks.gather(len(cuts)))
        for cut in cuts:
            slots = (s for i in order[cut] for s in range(*self._first_slots[i : i + 2]))
            yield self._pack([self.rows[i] for i in order[cut]], slots)
        for _ in range(passes - len(cuts)):  # sharded ranks must all make the same passes
            shortest = min((self.rows[i] for i in self._own or ()), key=lambda row: len(row.ids))
            yield self._pack([replace(shortest, generated=[])], slots=())

    def _chosen(self, members: Iterable[int] | None) -> Iterable[int]:
        return range(len(self.rows)) if members is None else members

    def _pack(self, rows: list[Row], slots: Iterable[int]) -> Batch:
        opening, lengths, device = len(self._opening), [len(row.ids) for row in rows], self.device
        ids, positions, _ = self._network.place(
            [self._opening, *(row.ids for row in rows)], [0, *[opening] * len(rows)]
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

"""From episodes to micro-batches, which are packed behind one copy of their prefix, or padded."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.distributed.fsdp import FSDPModule

from rwm_lit.episode import Episode, Picture, Prompt, Turn, turns_of
from rwm_lit.inference.images import ImageCache
from rwm_lit.models.attention import SharedPrefix
from rwm_lit.models.networks import Backbone, Batch, PackedInputs, PaddedInputs, Tokens
from rwm_lit.utils import distributed
from rwm_lit.utils.chunks import token_chunks
from rwm_lit.utils.timing import Timer

LEAST_SAVED = 512  # tokens, for which sequences with one opening are worth passes of their own


@dataclass
class Rollout:
    """One iteration's episodes. Every rank has all of them, but images only for its `own`."""

    episodes: list[Episode]
    images: ImageCache
    timer: Timer = field(default_factory=Timer)
    own: Collection[int] | None = None  # None is all

    def turns(self) -> list[Turn]:
        return turns_of(self.episodes)


@dataclass
class TokenSequence:
    """One context to train on: a prefix, and the tokens and images that follow it."""

    prefix: list[int]
    ids: list[int] = field(default_factory=list)
    generated: list[int] = field(default_factory=list)  # indices into `ids`
    images: list[Picture] = field(default_factory=list)
    opening: Prompt | None = None  # the first prompt, but for the token that predicts the reply

    def append(self, prompt: Prompt, reply: list[int]) -> TokenSequence:
        self.opening = self.opening or Prompt(prompt.ids[:-1], [*self.images, *prompt.images])
        self.ids += prompt.ids
        self.generated += range(len(self.ids), len(self.ids) + len(reply))
        self.ids += reply
        self.images += prompt.images
        return self


def sequences_of(episode: Episode) -> list[TokenSequence]:
    """A sequence for each window of an episode, exactly as the sampler read it."""
    sequences, last = [TokenSequence(episode.prefix_ids)], episode.turns[0]
    for turn in episode.turns:
        if turn.opens_window:
            sequences.append(TokenSequence(episode.prefix_ids, images=[*last.observation.images]))
        sequences[-1].append(Prompt(turn.prompt_ids, turn.observation.images), turn.reply.ids)
        last = turn
    return sequences


class Batcher:
    """Cuts sequences into micro-batches. Generated tokens are numbered through all of them."""

    def __init__(
        self,
        network: Backbone,
        token_budget: int,
        groups: Sequence[Sequence[TokenSequence]],
        images: ImageCache,
        own: Collection[int] | None = None,
    ) -> None:
        """A group is one episode's sequences. `own` names the groups that this rank computes."""
        self._network, self._budget, self._own = network, token_budget, own
        self.device, self._images = network.device, images
        self._sequences = [sequence for group in groups for sequence in group]
        self._group_starts = [0, *accumulate(map(len, groups))]
        self._token_starts = [0, *accumulate(len(s.generated) for s in self._sequences)]
        local = (self._sequences[i] for i in self._indices(None, own))
        images.add((x for sequence in local for x in sequence.images), encode=images.frozen)

    @classmethod
    def of(cls, network: Backbone, token_budget: int, rollout: Rollout) -> Batcher:
        groups = [sequences_of(episode) for episode in rollout.episodes]
        return cls(network, token_budget, groups, rollout.images, rollout.own)

    def __len__(self) -> int:
        return len(self._group_starts) - 1

    def with_groups(self, groups: Sequence[Sequence[TokenSequence]]) -> Batcher:
        """A batcher for other sequences of the same episodes."""
        return Batcher(self._network, self._budget, groups, self._images, self._own)

    def generated(self, members: Iterable[int] | None = None) -> int:
        """How many generated tokens these groups hold, or all groups."""
        return sum(len(self._sequences[i].generated) for i in self._indices(members))

    def generated_ids(self) -> Tensor:
        """Those of all ranks."""
        return self._tensor(s.ids[i] for s in self._sequences for i in s.generated)

    def batches(
        self, members: Iterable[int] | None = None, budget: int | None = None
    ) -> Iterator[Batch]:
        """Sequences of similar length go together, since attention pads them to the longest."""
        sequences, chunks, budget = self._sequences, [], budget or self._budget
        trained = [i for i in self._indices(members, self._own) if sequences[i].generated]
        for opening, order in self._by_start(trained):
            order.sort(key=lambda i: len(sequences[i].ids))
            prefix = len(sequences[order[0]].prefix)
            shared = (prefix + len(opening.ids)) * self._network.family.packed
            lengths = [prefix + len(sequences[i].ids) - shared for i in order]
            chunks += [(opening, order[chunk]) for chunk in token_chunks(lengths, budget - shared)]
        sharded = self._own is not None and isinstance(self._network, FSDPModule)
        passes = max(distributed.all_gather(len(chunks))) if sharded else len(chunks)
        for opening, chunk in chunks:
            tokens = (token for i in chunk for token in range(*self._token_starts[i : i + 2]))
            yield self._batch([sequences[i] for i in chunk], opening, tokens)
        for _ in range(passes - len(chunks)):  # sharded ranks must all make the same passes
            own = [sequences[i] for i in self._indices(None, self._own)]
            shortest = min(own or sequences, key=lambda sequence: len(sequence.ids))
            yield self._batch([replace(shortest, generated=[])], Prompt([]), token_indices=())

    def _by_start(self, indices: Sequence[int]) -> Iterable[tuple[Prompt, list[int]]]:
        """Sequences with one prefix, and the opening that they share beyond it, as a group does."""
        openings = {i: self._sequences[i].opening or Prompt([]) for i in indices}
        counts, groups = (
            Counter(x.key for x in openings.values()),
            dict[Any, tuple[Prompt, list[int]]](),
        )
        for i, opening in openings.items():
            saved = (counts[opening.key] - 1) * len(opening.ids) * self._network.family.packed
            shared = opening if saved >= LEAST_SAVED else Prompt([])
            groups.setdefault((*self._sequences[i].prefix, shared.key), (shared, []))[1].append(i)
        return groups.values()

    def _indices(
        self, members: Iterable[int] | None, among: Collection[int] | None = None
    ) -> Iterator[int]:
        for group in range(len(self)) if members is None else members:
            if among is None or group in among:
                yield from range(*self._group_starts[group : group + 2])

    def _batch(
        self, sequences: list[TokenSequence], opening: Prompt, token_indices: Iterable[int]
    ) -> Batch:
        prefix, network = sequences[0].prefix, self._network
        inputs: PackedInputs | PaddedInputs
        if network.family.packed:
            rows = [
                Prompt(s.ids[len(opening.ids) :], s.images[len(opening.images) :])
                for s in sequences
            ]
            inputs = self._packed(Prompt(prefix + opening.ids, opening.images), rows)
            starts = accumulate((len(row.ids) for row in rows), initial=len(prefix))
        else:
            rows = [Prompt(prefix + sequence.ids) for sequence in sequences]
            frames = [self._images.scaled(x) for sequence in sequences for x in sequence.images]
            inputs = PaddedInputs(network.stock_inputs(rows, frames))
            width = max(len(row.ids) for row in rows)
            starts = accumulate([width] * len(rows), initial=len(prefix))
        placed = zip(starts, sequences, strict=False)
        return Batch(
            inputs,
            before_generated=self._tensor(
                start + i - 1 for start, s in placed for i in s.generated
            ),
            generated_ids=self._tensor(s.ids[i] for s in sequences for i in s.generated),
            token_indices=self._tensor(token_indices),
        )

    def _packed(self, shared: Prompt, rows: list[Prompt]) -> PackedInputs:
        start, lengths = int(self._network.place([shared], [0])[2]), [len(row.ids) for row in rows]
        ids, positions, _ = self._network.place([shared, *rows], [0, *[start] * len(rows)])
        images, order = self._images.training_inputs([x for p in (shared, *rows) for x in p.images])
        if not (images or self._images.frozen) and distributed.world_size() > 1:
            size = self._network.family.probe_size  # every rank needs gradients for the tower
            images = [torch.zeros(1, *size, 3, dtype=torch.uint8)]
        return PackedInputs(
            Tokens(ids, positions, SharedPrefix(len(shared.ids), lengths, self.device)),
            images=[stack.to(self.device) for stack in images],
            encoded=self._images.frozen,
            image_order=self._tensor(order),
        )

    def _tensor(self, numbers: Iterable[int]) -> Tensor:
        return torch.tensor(list(numbers), dtype=torch.long, device=self.device)

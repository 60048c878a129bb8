"""From episodes to micro-batches, which are packed behind one copy of their prefix, or padded."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

import torch
from torch import Tensor

from rwm_lit.episode import Episode, Picture, Prompt, Turn, turns_of
from rwm_lit.inference.images import ImageCache
from rwm_lit.models.attention import SharedPrefix
from rwm_lit.models.networks import Backbone, Batch, PackedInputs, PaddedInputs, Tokens
from rwm_lit.utils import distributed
from rwm_lit.utils.chunks import token_chunks
from rwm_lit.utils.timing import Timer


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

    def append(self, prompt: Prompt, reply: list[int]) -> "TokenSequence":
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
    def of(cls, network: Backbone, token_budget: int, rollout: Rollout) -> "Batcher":
        groups = [sequences_of(episode) for episode in rollout.episodes]
        return cls(network, token_budget, groups, rollout.images, rollout.own)

    def __len__(self) -> int:
        return len(self._group_starts) - 1

    def with_groups(self, groups: Sequence[Sequence[TokenSequence]]) -> "Batcher":
        """A batcher for other sequences of the same episodes."""
        return Batcher(self._network, self._budget, groups, self._images, self._own)

    def generated(self, members: Iterable[int] | None = None) -> int:
        """How many generated tokens these groups hold, or all groups."""
        return sum(len(self._sequences[i].generated) for i in self._indices(members))

    def batches(self, members: Iterable[int] | None = None) -> Iterator[Batch]:
        """Sequences of similar length go together, since attention pads them to the longest."""
        sequences, chunks = self._sequences, []
        by_prefix: dict[tuple[int, ...], list[int]] = {}
        for i in self._indices(members, self._own):
            if sequences[i].generated:
                by_prefix.setdefault(tuple(sequences[i].prefix), []).append(i)
        for prefix, order in by_prefix.items():
            order.sort(key=lambda i: len(sequences[i].ids))
            shared = len(prefix) * self._network.family.packed  # or else each row repeats it
            lengths = [len(prefix) - shared + len(sequences[i].ids) for i in order]
            chunks += [order[chunk] for chunk in token_chunks(lengths, self._budget - shared)]
        passes = len(chunks) if self._own is None else max(distributed.all_gather(len(chunks)))
        for chunk in chunks:
            tokens = (token for i in chunk for token in range(*self._token_starts[i : i + 2]))
            yield self._batch([sequences[i] for i in chunk], tokens)
        for _ in range(passes - len(chunks)):  # sharded ranks must all make the same passes
            own = [sequences[i] for i in self._indices(None, self._own)]
            shortest = min(own or sequences, key=lambda sequence: len(sequence.ids))
            yield self._batch([replace(shortest, generated=[])], token_indices=())

    def _indices(
        self, members: Iterable[int] | None, among: Collection[int] | None = None
    ) -> Iterator[int]:
        for group in range(len(self)) if members is None else members:
            if among is None or group in among:
                yield from range(*self._group_starts[group : group + 2])

    def _batch(self, sequences: list[TokenSequence], token_indices: Iterable[int]) -> Batch:
        prefix, network = sequences[0].prefix, self._network
        shown = [x for sequence in sequences for x in sequence.images]
        inputs: PackedInputs | PaddedInputs
        if network.family.packed:
            inputs = self._packed(sequences, shown)
            starts = accumulate((len(sequence.ids) for sequence in sequences), initial=len(prefix))
        else:
            rows = [Prompt(prefix + sequence.ids) for sequence in sequences]
            inputs = PaddedInputs(network.stock_inputs(rows, list(map(self._images.scaled, shown))))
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

    def _packed(self, sequences: list[TokenSequence], shown: list[Picture]) -> PackedInputs:
        prefix, lengths = sequences[0].prefix, [len(sequence.ids) for sequence in sequences]
        ids, positions, _ = self._network.place(
            [Prompt(prefix), *(Prompt(s.ids, s.images) for s in sequences)],
            [0, *[len(prefix)] * len(sequences)],
        )
        images, order = self._images.training_inputs(shown)
        if not (images or self._images.frozen) and distributed.world_size() > 1:
            size = self._network.family.probe_size  # every rank needs gradients for the tower
            images = [torch.zeros(1, *size, 3, dtype=torch.uint8)]
        return PackedInputs(
            Tokens(ids, positions, SharedPrefix(len(prefix), lengths, self.device)),
            images=[stack.to(self.device) for stack in images],
            encoded=self._images.frozen,
            image_order=self._tensor(order),
        )

    def _tensor(self, numbers: Iterable[int]) -> Tensor:
        return torch.tensor(list(numbers), dtype=torch.long, device=self.device)

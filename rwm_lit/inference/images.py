"""The distinct images of one rollout, each scaled and encoded once."""

from collections.abc import Iterable, Sequence
from itertools import chain

import torch
from torch import Tensor

from rwm_lit.episode import Frame, Picture
from rwm_lit.models.memory import PATCHES_PER_BUDGETED_TOKEN
from rwm_lit.models.networks import Actor


class ImageCache:
    """Keeps scaled frames and vision features on the host, by the picture's digest."""

    def __init__(
        self, actor: Actor, token_budget: int, features: dict[str, Tensor] | None = None
    ) -> None:
        """`features` may hold a frozen tower's output from earlier. New features are added."""
        self._actor, self._family, self.frozen = actor, actor.family, actor.vision_frozen
        self._patches_per_pass = token_budget * PATCHES_PER_BUDGETED_TOKEN
        self._order: dict[str, int] = {}
        self._scaled: dict[str, Tensor] = {}
        self._features = features if self.frozen and features is not None else {}

    @torch.no_grad()
    def add(self, pictures: Iterable[Picture], encode: bool = True) -> None:
        distinct = {picture.digest: picture for picture in pictures}
        for digest, picture in distinct.items():
            self._order.setdefault(digest, len(self._order))
            if digest not in self._scaled:
                self._scaled[digest] = torch.from_numpy(self._family.scaled(picture))
        encode &= self._family.packed  # on the general path, each forward pass does that
        new = [digest for digest in distinct if encode and digest not in self._features]
        for (height, width, _), digests in self._by_size(new).items():
            patches = self._family.tokens((height, width)) * self._family.patches_per_token
            count = max(1, self._patches_per_pass // patches)
            for batch in (digests[i : i + count] for i in range(0, len(digests), count)):
                with self._actor.autocast():
                    features = self._actor.encode(torch.stack([self._scaled[d] for d in batch]))
                self._features.update(zip(batch, features.cpu(), strict=True))

    def scaled(self, picture: Picture) -> Frame:
        return self._scaled[picture.digest].numpy()

    def features(self, pictures: Sequence[Picture]) -> Tensor:
        """The pictures' tokens in order: [image tokens, width]."""
        self.add(pictures)
        return torch.cat([self._features[picture.digest] for picture in pictures])

    def training_inputs(self, pictures: Sequence[Picture]) -> tuple[list[Tensor], list[int]]:
        """The distinct images stacked by size, and each image token's index among their tokens.

        They are features if the tower is frozen. Otherwise each network encodes the frames itself.
        """
        groups = self._by_size(sorted({x.digest for x in pictures}, key=self._order.__getitem__))
        tensors, spans, start = self._features if self.frozen else self._scaled, {}, 0
        for (height, width, _), digests in groups.items():
            for digest in digests:
                spans[digest] = range(start, start := start + self._family.tokens((height, width)))
        stacks = [torch.stack([tensors[digest] for digest in own]) for own in groups.values()]
        return stacks, list(chain.from_iterable(spans[picture.digest] for picture in pictures))

    def _by_size(self, digests: Iterable[str]) -> dict[torch.Size, list[str]]:
        groups: dict[torch.Size, list[str]] = {}
        for digest in digests:
            groups.setdefault(self._scaled[digest].shape, []).append(digest)
        return groups

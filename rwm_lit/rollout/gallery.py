"""The distinct images of one rollout."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rwm_lit.episode import Frame, Pictures, digest_of
from rwm_lit.models.memory import PATCHES_A_BUDGETED_TOKEN
from rwm_lit.models.networks import Actor


class Gallery:
    """Scales and encodes each distinct image once. All of it waits on the host."""

    def __init__(
        self, actor: Actor, token_budget: int, features: dict[str, Tensor] | None = None
    ) -> None:
        """`features` may hold a frozen tower's from earlier, by digest. New ones are added."""
        self._actor, self._frozen = actor, actor.vision_frozen
        patches = actor.family.image_side**2 * actor.family.patches_a_token
        self._images_a_pass = max(1, token_budget * PATCHES_A_BUDGETED_TOKEN // patches)
        self._indices: dict[str, int] = {}
        self._scaled: list[Tensor] = []
        self._features = features if self._frozen and features is not None else {}

    def add(self, frame: Frame, digest: str = "") -> int:
        index = self._indices.setdefault(digest or digest_of(frame), len(self._scaled))
        if index == len(self._scaled):
            self._scaled.append(torch.from_numpy(self._actor.family.scaled(frame)))
        return index

    def scaled(self, index: int) -> Frame:
        return self._scaled[index].numpy()

    def features(self, indices: Sequence[int]) -> Tensor:
        encoded = self._encoded()
        return torch.stack([encoded[i] for i in indices])

    def pictures(self) -> Pictures:
        """For training: features serve every network only if none of them trains the tower."""
        return Pictures(self._encoded() if self._frozen else self._scaled, encoded=self._frozen)

    @torch.no_grad()
    def _encoded(self) -> list[Tensor]:
        new = [digest for digest in self._indices if digest not in self._features]
        for start in range(0, len(new), self._images_a_pass):
            digests = new[start : start + self._images_a_pass]
            images = torch.stack([self._scaled[self._indices[digest]] for digest in digests])
            with self._actor.autocast():
                self._features.update(zip(digests, self._actor.encode(images).cpu(), strict=True))
        return [self._features[digest] for digest in self._indices]

"""The distinct images of one rollout."""

import hashlib
from collections.abc import Sequence

import torch
from torch import Tensor

from rwm_lit.episode import Frame, Pictures
from rwm_lit.models.memory import PATCHES_A_BUDGETED_TOKEN
from rwm_lit.models.networks import Actor


class Gallery:
    """Scales and encodes each distinct image once. All of it waits on the host."""

    def __init__(self, actor: Actor, token_budget: int) -> None:
        self._actor, self._frozen = actor, actor.vision_frozen
        patches = actor.family.image_side**2 * actor.family.patches_a_token
        self._images_a_pass = max(1, token_budget * PATCHES_A_BUDGETED_TOKEN // patches)
        self._indices: dict[bytes, int] = {}
        self._scaled: list[Tensor] = []
        self._features: list[Tensor] = []

    def add(self, frame: Frame) -> int:
        index = self._indices.setdefault(
            hashlib.sha256(frame.tobytes()).digest(), len(self._scaled)
        )
        if index == len(self._scaled):
            self._scaled.append(torch.from_numpy(self._actor.family.scaled(frame)))
        return index

    def scaled(self, index: int) -> Frame:
        return self._scaled[index].numpy()

    def features(self, indices: Sequence[int]) -> Tensor:
        self._encode()
        return torch.stack([self._features[i] for i in indices])

    def pictures(self) -> Pictures:
        """For training: features serve every network only if none of them trains the tower."""
        if self._frozen:
            self._encode()
        return Pictures(self._features if self._frozen else self._scaled, encoded=self._frozen)

    @torch.no_grad()
    def _encode(self) -> None:
        for start in range(len(self._features), len(self._scaled), self._images_a_pass):
            images = torch.stack(self._scaled[start : start + self._images_a_pass])
            with self._actor.autocast():
                self._features += self._actor.encode(images).cpu()

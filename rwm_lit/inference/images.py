"""The distinct images of one rollout, each scaled and encoded once."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from rwm_lit.episode import Frame, Observation
from rwm_lit.models.memory import PATCHES_PER_BUDGETED_TOKEN
from rwm_lit.models.networks import Actor


class ImageCache:
    """Keeps scaled frames and vision features on the host, by the frame's digest."""

    def __init__(
        self, actor: Actor, token_budget: int, features: dict[str, Tensor] | None = None
    ) -> None:
        """`features` may hold a frozen tower's output from earlier. New features are added."""
        self._actor, self.frozen = actor, actor.vision_frozen
        patches = actor.family.image_side**2 * actor.family.patches_per_token
        self._batch_size = max(1, token_budget * PATCHES_PER_BUDGETED_TOKEN // patches)
        self._order: dict[str, int] = {}
        self._scaled: dict[str, Tensor] = {}
        self._features = features if self.frozen and features is not None else {}

    @torch.no_grad()
    def add(self, observations: Iterable[Observation], encode: bool = True) -> None:
        frames = {observation.digest: observation.image for observation in observations}
        for digest, frame in frames.items():
            if digest not in self._order:
                self._order[digest] = len(self._order)
                self._scaled[digest] = torch.from_numpy(self._actor.family.scaled(frame))
        new = [digest for digest in frames if encode and digest not in self._features]
        for start in range(0, len(new), self._batch_size):
            digests = new[start : start + self._batch_size]
            with self._actor.autocast():
                features = self._actor.encode(torch.stack([self._scaled[d] for d in digests]))
            self._features.update(zip(digests, features.cpu(), strict=True))

    def scaled(self, observation: Observation) -> Frame:
        return self._scaled[observation.digest].numpy()

    def features(self, observations: Sequence[Observation]) -> Tensor:
        self.add(observations)
        return torch.stack([self._features[observation.digest] for observation in observations])

    def training_inputs(self, observations: Sequence[Observation]) -> tuple[Tensor, list[int]]:
        """The distinct images, and each observation's index among them.

        They are features if the tower is frozen. Otherwise each network encodes the frames itself.
        """
        distinct = sorted({o.digest for o in observations}, key=self._order.__getitem__)
        index = {digest: i for i, digest in enumerate(distinct)}
        tensors = self._features if self.frozen else self._scaled
        return torch.stack([tensors[d] for d in distinct]), [index[o.digest] for o in observations]

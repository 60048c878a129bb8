"""One network's optimizer step: its rate, its clipping, and skipping it when it is not finite."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from rwm_lit import optimizers
from rwm_lit.config import PPOConfig
from rwm_lit.models.sharding import whole
from rwm_lit.offload import Offloaded


class Learner:
    def __init__(
        self, network: nn.Module, rate: float, ppo: PPOConfig, bits: int, home: torch.device | None
    ) -> None:
        """Given a `home`, the moments wait on the host and go there only for an update."""
        self._weights = [weight for weight in network.parameters() if weight.requires_grad]
        self._rate, self._ppo = rate, ppo
        self.optimizer = optimizers.make_optimizer(self._weights, bits)
        self.moments = Offloaded(self._state_tensors, home)

    def step(self, wrapped: Any, iteration: int) -> dict[str, float]:
        """`wrapped` is Lightning's wrapper of the optimizer, which calls its hooks."""
        ppo, (group,) = self._ppo, self.optimizer.param_groups
        fallen = min(1.0, iteration / ppo.decay_iterations)
        group["lr"] = self._rate * (1 - fallen * (1 - ppo.final_lr_share))
        group["weight_decay"] = ppo.weight_decay
        # The norm is over all shards, so every rank decides alike.
        norm = whole(nn.utils.clip_grad_norm_(self._weights, ppo.max_grad_norm))
        if finite := bool(norm.isfinite()):
            wrapped.step()
        self.optimizer.zero_grad()
        return {"lr": group["lr"], "grad_norm": float(norm), "skipped": not finite}

    def restore(self, stored: Mapping[str, Any]) -> None:
        optimizers.restore(self.optimizer, stored)
        self.moments.park()

    def _state_tensors(self) -> Iterator[Tensor]:
        for state in self.optimizer.state.values():
            yield from (value for value in state.values() if isinstance(value, Tensor))

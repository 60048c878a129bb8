"""One network's optimizer steps, and the mini-batches that they are taken on."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rwm_lit.config import PPOConfig
from rwm_lit.models.blocks import unsharded
from rwm_lit.training import optimizers
from rwm_lit.utils.offload import Offloaded
from rwm_lit.utils.seeding import Stream, generator


class Learner:
    def __init__(
        self, network: nn.Module, rate: float, ppo: PPOConfig, bits: int, home: torch.device | None
    ) -> None:
        """With a `home` device, the moments stay on the host and move there only for updates."""
        self._weights = [weight for weight in network.parameters() if weight.requires_grad]
        self._rate, self._ppo = rate, ppo
        self.optimizer = optimizers.make_optimizer(network, bits)
        self.moments = Offloaded(self._state_tensors, home)

    def step(self, wrapped: Any, iteration: int) -> dict[str, float]:
        """`wrapped` is Lightning's wrapper of the optimizer, which calls its hooks."""
        ppo, (group,) = self._ppo, self.optimizer.param_groups
        fallen = min(1.0, max(0, iteration - ppo.steady_iterations) / ppo.decay_iterations)
        group["lr"] = self._rate * (1 - fallen * (1 - ppo.final_lr_share))
        group["weight_decay"] = ppo.weight_decay
        # The norm is over all shards, so every rank decides alike.
        norm = unsharded(nn.utils.clip_grad_norm_(self._weights, ppo.max_grad_norm))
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


def shuffled(seed: int, iteration: int, episodes: int) -> Iterator[list[int]]:
    """The order of the episodes in each PPO epoch. Every rank computes the same."""
    rng = generator(seed, Stream.MINI_BATCHES, iteration)
    while True:
        yield rng.permutation(episodes).tolist()


def mini_batches(seed: int, iteration: int, episodes: int, ppo: PPOConfig) -> list[list[int]]:
    """They are of even size, since each is a step of its own, however few episodes it has."""
    orders, count = (
        islice(shuffled(seed, iteration, episodes), ppo.epochs),
        -(-episodes // ppo.mini_batch),
    )
    return [part.tolist() for order in orders for part in np.array_split(order, count)]

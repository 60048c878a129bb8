"""Muon, with all matrices of one shape orthogonalized together."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor


class BatchedMuon(torch.optim.Muon):
    """torch's takes one matrix at a time, which is slow when they are many and small."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,), by_shape = self.param_groups, defaultdict[torch.Size, list[Any]](list)
        for weight in group["params"]:
            if weight.grad is not None:
                by_shape[weight.shape].append(weight)
        for shape, weights in by_shape.items():
            for weight in weights:
                if not self.state[weight]:
                    self.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
            buffers = [self.state[weight]["momentum_buffer"] for weight in weights]
            gradients = [weight.grad for weight in weights]
            torch._foreach_lerp_(buffers, gradients, 1 - group["momentum"])
            nesterov = torch.stack(gradients).lerp_(torch.stack(buffers), group["momentum"])
            updates = _orthogonalized(nesterov, group).float().contiguous()
            rate = group["lr"] * 0.2 * max(shape) ** 0.5  # so that updates are as large as AdamW's
            torch._foreach_add_(weights, list(updates), alpha=-rate)


def _orthogonalized(matrices: Tensor, group: dict[str, Any]) -> Tensor:
    """By Newton-Schulz iteration."""
    (a, b, c), tall = group["ns_coefficients"], matrices.shape[1] > matrices.shape[2]
    x = (matrices.mT if tall else matrices).bfloat16()
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=group["eps"])
    for _ in range(group["ns_steps"]):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT if tall else x

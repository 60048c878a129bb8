"""PPO's losses, one number a generated token. The caller sums, and divides once a mini-batch."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Targets:
    """The loss's fixed inputs. Every tensor is [generated tokens], or has a row for each."""

    old_log_probs: Tensor  # from the sampler
    old_values: Tensor  # from the critic, before the update
    advantages: Tensor
    returns: Tensor
    alternatives: Tensor  # [generated tokens, actions]: with lookahead, the tokens that name them
    preferences: Tensor  # the same shape: each one's weight, which is zero away from the choice

    def __getitem__(self, tokens: Tensor) -> Targets:
        return Targets(**{name: tensor[tokens] for name, tensor in vars(self).items()})


def policy_loss(log_probs: Tensor, targets: Targets, clip: float) -> tuple[Tensor, Tensor]:
    """The clipped surrogate loss, and a mask of the clipped tokens."""
    ratio = (log_probs - targets.old_log_probs).exp()
    plain = -targets.advantages * ratio
    clipped = -targets.advantages * ratio.clamp(1 - clip, 1 + clip)
    return torch.maximum(plain, clipped), clipped > plain


def value_loss(values: Tensor, targets: Targets, clip: float) -> Tensor:
    clipped = values.clamp(targets.old_values - clip, targets.old_values + clip)
    return 0.5 * torch.maximum((values - targets.returns) ** 2, (clipped - targets.returns) ** 2)


def explained_variance(targets: Targets) -> Tensor:
    missed = (targets.returns - targets.old_values).var(correction=0)
    return 1 - missed / targets.returns.var(correction=0).clamp(min=1e-8)

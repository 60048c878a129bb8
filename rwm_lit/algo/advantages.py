"""Advantage estimators: GAE with a critic, and GRPO and GiGPO without one.

Per-token tensors are [episodes, turns, tokens] and turn rewards are [episodes, turns]. `mask` is
true at generated tokens and `played` at turns that happened; nothing elsewhere takes part. Episodes
with the same number in `groups` are compared, as are turns with the same number in `anchors`.
"""

import torch
from torch import Tensor


def gae(rewards: Tensor, values: Tensor, mask: Tensor, gamma: float | Tensor, lam: float) -> Tensor:
    """GAE along the last axis, stepping over masked places. All is zero after the last one."""
    advantages = torch.zeros_like(values)
    next_value = next_advantage = torch.zeros_like(values[..., 0])
    for i in reversed(range(values.shape[-1])):
        delta = rewards[..., i] + gamma * next_value - values[..., i]
        advantages[..., i] = delta + gamma * lam * next_advantage
        next_value = torch.where(mask[..., i], values[..., i], next_value)
        next_advantage = torch.where(mask[..., i], advantages[..., i], next_advantage)
    return torch.where(mask, advantages, 0)


def token_level(
    turn_rewards: Tensor, kl_rewards: Tensor, values: Tensor, mask: Tensor, gamma: float, lam: float
) -> Tensor:
    """All of an episode's turn rewards arrive at its last generated token."""
    total = torch.where(mask.any(-1), turn_rewards, 0).sum(-1, keepdim=True)
    flat_mask = mask.flatten(1)
    rewards = kl_rewards.flatten(1) + total * _last(flat_mask)
    return gae(rewards, values.flatten(1), flat_mask, gamma, lam).view_as(values)


def bi_level(
    turn_rewards: Tensor,
    kl_rewards: Tensor,
    values: Tensor,
    mask: Tensor,
    turn_gamma: float | Tensor,  # one for each episode, in a mix of tasks
    turn_lambda: float,
    token_gamma: float,
    token_lambda: float,
) -> Tensor:
    """GAE over turns gives each turn's last token its advantage; GAE over tokens spreads it."""
    last = _last(mask)
    turn_values = torch.where(last, values, 0).sum(-1)
    turn_kl = torch.where(last, kl_rewards, 0).sum(-1)
    turns = gae(turn_rewards + turn_kl, turn_values, mask.any(-1), turn_gamma, turn_lambda)
    rewards = torch.where(last, (turns + turn_values)[..., None], kl_rewards)
    return gae(rewards, values, mask, token_gamma, token_lambda)


def whiten(advantages: Tensor) -> Tensor:
    """Mean 0 and variance 1 over the generated tokens of the whole batch, given flat."""
    variance = advantages.var() if len(advantages) > 1 else advantages.new_zeros(())
    return (advantages - advantages.mean()) * torch.rsqrt(variance + 1e-8)


def _last(mask: Tensor) -> Tensor:
    return mask & (mask.cumsum(-1) == mask.sum(-1, keepdim=True))


def grpo(rewards: Tensor, played: Tensor, groups: Tensor) -> Tensor:
    """An episode's return less its group's mean, over the group's standard deviation."""
    centred, sizes = _centred(rewards.sum(1), groups), groups.bincount()
    variances = groups.bincount(centred**2) / (sizes - 1).clamp(min=1)
    return (centred / (variances.sqrt()[groups] + 1e-4))[:, None] * played


def gigpo(
    rewards: Tensor, played: Tensor, groups: Tensor, anchors: Tensor, gamma: float | Tensor
) -> Tensor:
    """The episode's return less its group's mean, plus the turn's less its anchor's mean."""
    advantages = _centred(rewards.sum(1), groups)[:, None] * played
    discounted = gae(rewards, torch.zeros_like(rewards), played, gamma, lam=1)
    advantages[played] += _centred(discounted[played], anchors[played])
    return advantages


def _centred(numbers: Tensor, labels: Tensor) -> Tensor:
    # In double precision, so that a group of equal returns gets exactly zero.
    means = labels.bincount(numbers.double()) / labels.bincount()
    return (numbers - means[labels]).float()

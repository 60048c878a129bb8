"""Advantages without a critic, from episodes that played the same level.

Rewards and advantages are [episodes, turns], and zero where `played` is false. Episodes with the
same number in `groups` are compared, as are turns with the same number in `anchors`.
"""

import torch
from torch import Tensor

from rwm_lit.algo.advantages import gae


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

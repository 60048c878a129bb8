"""From the values of imagined actions to a target for the token that chooses among them."""

from collections.abc import Sequence
from itertools import accumulate
from statistics import fmean

import torch
from torch import Tensor

from rwm_lit.episode import Episode, Rollout

SHARPNESS = 4  # nats of preference, for a typical distance of an action's value from their mean
NOISE_SHARE = 0.02  # of the reward for success: until values differ by more, little is preferred
LEAST_WEIGHT = 0.05  # under this, imagining is not worth its time


def faded(weight: float, episodes: Sequence[Episode]) -> float:
    """Lookahead fades as episodes succeed: what is left to learn lies beyond what beliefs say."""
    weight *= fmean(not episode.success for episode in episodes if not episode.retry) ** 2
    return weight if weight >= LEAST_WEIGHT else 0.0


def preferences(
    rollout: Rollout, values: Sequence[Tensor], weight: float, success_reward: float
) -> tuple[Tensor, Tensor]:
    """`Targets.alternatives` and `Targets.preferences`, from each imagined turn's Q by action."""
    turns, actions = list(rollout.turns()), max(map(len, values), default=0)
    *starts, tokens = accumulate((len(turn.reply.ids) for turn in turns), initial=0)
    ids, shares = torch.zeros(tokens, actions, dtype=torch.long), torch.zeros(tokens, actions)
    if values:
        centred = [own - own.mean() for own in values]
        spread = torch.cat(centred).square().mean() + (NOISE_SHARE * success_reward) ** 2
        scale = SHARPNESS * torch.rsqrt(spread + 1e-8)
        forks = [(s, t.imagined) for s, t in zip(starts, turns, strict=True) if t.imagined]
        for (start, fork), own in zip(forks, centred, strict=True):
            ids[start + fork.token, : len(own)] = torch.tensor(fork.ids)
            shares[start + fork.token, : len(own)] = (scale * own).softmax(0)
    return ids, faded(weight, rollout.episodes) * shares

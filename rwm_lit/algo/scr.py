"""The self-consistency reward's formulas. `scores` is [transitions, actions], from -5 to 5."""

import math

import torch
from torch import Tensor

from rwm_lit.config import ScrVariant

LOWEST, HIGHEST = -5, 5
SATURATED_SHARE = 0.05


def scores_from_log_probs(log_probs: Tensor) -> Tensor:
    """Scores from the log-probability of each candidate's whole name."""
    return LOWEST + (HIGHEST - LOWEST) * log_probs.softmax(-1)


def margin(scores: Tensor, executed: Tensor) -> Tensor:
    """How far the executed action outscores its strongest rival."""
    rivals = scores.scatter(-1, executed[:, None], -math.inf)
    return (_of(scores, executed) - rivals.amax(-1)) / (HIGHEST - LOWEST)


def log_likelihood(scores: Tensor, executed: Tensor) -> Tensor:
    """The executed action's log-probability, less a uniform guess's."""
    return _of(scores.log_softmax(-1), executed) + math.log(scores.shape[-1])


def token_match(attributed: Tensor, executed: Tensor) -> Tensor:
    """Whether one sampled attribution is the executed action."""
    return (attributed == executed).float()


def saturation_threshold(variant: ScrVariant, actions: int) -> float:
    """Where the top 5% of a variant's range begins."""
    if variant == "token_match":
        return 1 - SATURATED_SHARE
    certain = torch.full((2, actions), float(LOWEST))
    certain[:, 0] = HIGHEST
    formula = margin if variant == "margin" else log_likelihood
    best, worst = formula(certain, torch.tensor([0, 1])).tolist()
    return float(best - SATURATED_SHARE * (best - worst))


def _of(scores: Tensor, actions: Tensor) -> Tensor:
    return scores.gather(-1, actions[:, None])[:, 0]

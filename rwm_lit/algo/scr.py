"""The self-consistency reward's formulas. `scores` is [transitions, actions], from -5 to 5."""

import math

import torch
from torch import Tensor

from rwm_lit.config import ScrVariant
from rwm_lit.episode import MAX_SCORE, MIN_SCORE

SATURATED_SHARE = 0.05


def scores_from_log_probs(log_probs: Tensor) -> Tensor:
    """Scores from the log-probability of each candidate's whole name."""
    return MIN_SCORE + (MAX_SCORE - MIN_SCORE) * log_probs.softmax(-1)


def margin(scores: Tensor, executed: Tensor) -> Tensor:
    """How far the executed action outscores its strongest rival."""
    rivals = scores.scatter(-1, executed[:, None], -math.inf)
    return (_of(scores, executed) - rivals.amax(-1)) / (MAX_SCORE - MIN_SCORE)


def log_likelihood(scores: Tensor, executed: Tensor) -> Tensor:
    """The executed action's log-probability, less a uniform guess's."""
    return _of(scores.log_softmax(-1), executed) + math.log(scores.shape[-1])


def token_match(attributed: Tensor, executed: Tensor) -> Tensor:
    """Whether one sampled attribution is the executed action."""
    return (attributed == executed).float()


def merge_equals(scores: Tensor, executed: Tensor, equal: Tensor, as_chances: bool) -> Tensor:
    """The executed action takes the best score among its equals, and the others leave the field.

    Chances are then scaled to add up again. Summing them would pay a guess for having many equals.
    """
    equal = equal.scatter(-1, executed[:, None], True)
    above = scores - MIN_SCORE
    best = torch.where(equal, above, 0).amax(-1, keepdim=True)
    above = above.masked_fill(equal, 0).scatter(-1, executed[:, None], best)
    return MIN_SCORE + above * (
        (MAX_SCORE - MIN_SCORE) / above.sum(-1, keepdim=True) if as_chances else 1
    )


def range_of(variant: ScrVariant, actions: int) -> tuple[float, float]:
    """The worst and the best SCR, among this many actions."""
    if variant == "token_match":
        return 0.0, 1.0
    certain = torch.full((2, actions), float(MIN_SCORE))
    certain[:, 0] = MAX_SCORE
    formula = margin if variant == "margin" else log_likelihood
    best, worst = formula(certain, torch.tensor([0, 1])).tolist()
    return worst, best


def saturation_threshold(worst: float, best: float) -> float:
    """The SCR above which a turn counts as saturated."""
    return best - SATURATED_SHARE * (best - worst)


def _of(scores: Tensor, actions: Tensor) -> Tensor:
    return scores.gather(-1, actions[:, None])[:, 0]

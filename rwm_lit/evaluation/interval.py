"""A 95% interval for success, when episodes repeat levels."""

import math
from collections.abc import Sequence
from statistics import NormalDist

Z = NormalDist().inv_cdf(0.975)


def success_interval(by_level: Sequence[Sequence[bool]]) -> tuple[float, float]:
    """Wilson's interval, on as many independent episodes as would give the same variance.

    Repeats of a level tend to end alike, so that number lies between the levels and the episodes.
    """
    levels, episodes = len(by_level), sum(map(len, by_level))
    p = sum(map(sum, by_level)) / episodes
    squares = sum((sum(outcomes) - p * len(outcomes)) ** 2 for outcomes in by_level)
    n: float = levels
    if 0 < p < 1 and levels > 1:
        variance = levels / (levels - 1) * squares / episodes**2
        n = min(max(p * (1 - p) / variance, levels), episodes) if variance else episodes
    centre = p + Z**2 / (2 * n)
    half = Z * math.sqrt(p * (1 - p) / n + Z**2 / (4 * n**2))
    return max(0.0, (centre - half) / (1 + Z**2 / n)), min(1.0, (centre + half) / (1 + Z**2 / n))

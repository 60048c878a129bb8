"""Means and differences with 95% intervals."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

Scores = NDArray[np.float64]
Cell = Mapping[int, Scores]  # by seed: the success on each level


class Estimate(NamedTuple):
    mean: float
    low: float | None  # None: too little to tell
    high: float | None
    seeds: int


class _Variance(NamedTuple):
    """The variance of a mean, with its degrees of freedom."""

    size: float
    freedom: int

    @classmethod
    def of(cls, sample: Scores, weight: float = 1) -> list[_Variance]:
        count = len(sample)
        return [cls(weight**2 * sample.var(ddof=1) / count, count - 1)] if count > 1 else []


def over_seeds(cells: Sequence[Cell]) -> Estimate:
    """The mean of the cells, with Student's interval over seeds. The levels count as fixed."""
    scores = np.array(list(_by_seed(cells).values()))
    mean, low, high, seeds = _estimate(scores.mean(), _Variance.of(scores), len(scores))
    if low is None or high is None:
        return Estimate(mean, None, None, seeds)
    return Estimate(mean, max(0.0, low), min(1.0, high), seeds)


def difference(ours: Sequence[Cell], theirs: Sequence[Cell]) -> Estimate:
    """Paired by level, and by seed where both have the same seeds. Both count as samples."""
    a, b = _by_seed(ours), _by_seed(theirs)
    first, second = (np.array([scores[seed] for seed in sorted(scores)]) for scores in (a, b))
    if a.keys() == b.keys():
        variances = _Variance.of(first - second)
    else:
        variances = _Variance.of(first) + _Variance.of(second)
    for one, other in zip(ours, theirs, strict=True):
        gaps = np.mean([one[s] for s in a], axis=0) - np.mean([other[s] for s in b], axis=0)
        variances += _Variance.of(gaps, weight=1 / len(ours))
    return _estimate(first.mean() - second.mean(), variances, min(len(a), len(b)))


def common_seeds(cells: Sequence[Cell]) -> list[int]:
    return sorted(set.intersection(*map(set, cells)))


def _by_seed(cells: Sequence[Cell]) -> dict[int, float]:
    return {s: float(np.mean([cell[s].mean() for cell in cells])) for s in common_seeds(cells)}


def _estimate(mean: float, variances: list[_Variance], seeds: int) -> Estimate:
    total = sum(variance.size for variance in variances)
    if total < 1e-20:  # a few equal scores do not show that there is no spread
        return Estimate(float(mean), None, None, seeds)
    freedom = total**2 / sum(v.size**2 / v.freedom for v in variances)  # Satterthwaite's
    half = float(stdtrit(freedom, 0.975) * np.sqrt(total))
    return Estimate(float(mean), float(mean - half), float(mean + half), seeds)

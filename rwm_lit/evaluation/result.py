"""An evaluation's result: its file, and its confidence interval."""

import math
from collections.abc import Sequence
from pathlib import Path
from statistics import NormalDist
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from rwm_lit.errors import UserError
from rwm_lit.utils.files import replacing

FOLDER = "evaluations"  # in a run's folder
Z = NormalDist().inv_cdf(0.975)


class Protocol(BaseModel, frozen=True):
    """Two scores can be compared only if all of this is the same."""

    split: str
    levels: int
    episodes: int
    temperature: float
    max_reply_tokens: int
    env: dict[str, Any]
    levels_digest: str


class Result(BaseModel):
    format_version: Literal[1] = 1
    name: str  # of the method; a report puts results of one name in one row
    seed: int
    iteration: int | None  # None: not one of our checkpoints
    episodes: int
    success: float
    success_interval: tuple[float, float]  # 95%
    yardsticks: dict[str, float]  # the baselines; stored results have this key
    metrics: dict[str, float]
    protocol: Protocol
    success_by_level: list[float]
    curve: list[tuple[int, float]]  # the run's val/success, by iteration
    settings: dict[str, Any]  # those that made the policy, by dotted name

    @property
    def task(self) -> str:
        return str(self.protocol.env["name"])

    def write(self, path: Path) -> None:
        with replacing(path) as partial:
            partial.write_text(self.model_dump_json() + "\n", encoding="utf-8")

    @classmethod
    def read(cls, path: Path) -> Result:
        try:
            return cls.model_validate_json(path.read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise UserError(f"cannot read {path}: {error.strerror}") from error
        except (ValidationError, UnicodeError) as error:
            raise UserError(f"{path} is not a result that this release's evaluate wrote") from error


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

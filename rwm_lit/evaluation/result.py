"""An evaluation's result file."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from rwm_lit.errors import UserError
from rwm_lit.files import replacing

FOLDER = "evaluations"  # in a run's folder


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
    yardsticks: dict[str, float]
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
    def read(cls, path: Path) -> "Result":
        try:
            return cls.model_validate_json(path.read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise UserError(f"cannot read {path}: {error.strerror}") from error
        except (ValidationError, UnicodeError) as error:
            raise UserError(f"{path} is not a result that this release's evaluate wrote") from error

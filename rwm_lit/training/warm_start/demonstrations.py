"""A user's demonstrations: JSON Lines of episodes, which are replayed in the environment."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, cast

from pydantic import BaseModel, Field, ValidationError

from rwm_lit.envs.mix import Level, Mix
from rwm_lit.episode import Action, Reply
from rwm_lit.errors import UserError
from rwm_lit.rollout.players import Demonstrator
from rwm_lit.rollout.runner import TextRunner


class _Turn(BaseModel, coerce_numbers_to_str=True):
    action: str | None
    reply: str | None = None
    truth_after: str | None = None


class _Record(BaseModel, coerce_numbers_to_str=True):
    level: str = Field(min_length=1)
    turns: list[_Turn] = Field(min_length=1)
    task: str | None = None
    seed: int = Field(default=0, ge=0)


class Demonstration(NamedTuple):
    where: str  # the file and line
    level: Level
    seed: int
    turns: list[_Turn]  # each has an action


def read_demonstrations(path: Path, mix: Mix) -> list[Demonstration]:
    found = []
    with path.open(encoding="utf-8-sig", errors="replace") as lines:
        for number, line in enumerate(lines, 1):
            try:
                found += [_parse(line, f"{path}, line {number}", mix)] if line.strip() else []
            except ValidationError as error:
                first = error.errors()[0]
                cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}".removeprefix(": ")
                raise UserError(f"{path}, line {number}: {cause}") from error
            except UserError as error:
                raise UserError(f"{path}, line {number}: {error}") from error
    if not (found := [demonstration for demonstration in found if demonstration.turns]):
        raise UserError(f"{path} holds no episode with an action")
    return found


def _parse(line: str, where: str, mix: Mix) -> Demonstration:
    record = _Record.model_validate_json(line)
    name = record.task or mix.config.name
    if name not in mix.tasks:
        raise UserError(f"its task is {record.task}, and this run has {', '.join(mix.tasks)}")
    turns = [turn for turn in record.turns if turn.action is not None]
    for turn in turns:
        if mix.actions[name].parse(turn.action or "") is None:
            raise UserError(f"{turn.action!r} is no action of {name}")
    mix.note_seen([level := Level(name, record.level)])
    return Demonstration(where, level, record.seed, turns)


@dataclass
class Replayer(Demonstrator):
    """Follows each runner's demonstration, and plays at random in a runner that has none."""

    scripts: Mapping[TextRunner, Demonstration | None] = field(default_factory=dict)

    def move(self, runner: TextRunner, action: Action, text: str | None = None) -> None:
        if not (script := self.scripts[runner]):
            return super().move(runner, action)
        turn = script.turns[len(runner.episode.turns)]
        action = cast(Action, runner.task.actions.parse(turn.action or ""))
        given = runner.parse(Reply([], [], turn.reply or ""))
        # A reply in another format, or for another action, gives way to a true one.
        super().move(
            runner, action, turn.reply if given.well_formed and given.action == action else None
        )
        if turn.truth_after not in (None, runner.truth.description):
            raise UserError(
                f"{script.where}: turn {len(runner.episode.turns)} leads to another state here "
                "than it did there; were the settings under data.env the same?"
            )
        if len(runner.episode.turns) == len(script.turns) and not runner.over:
            runner.abandon()

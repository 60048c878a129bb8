"""The tasks of one run. Where there are several, episodes take them in turn."""

import pkgutil
from collections.abc import Callable
from typing import Any, NamedTuple

from rwm_lit.config import BUILT_IN_SETTINGS, EnvConfig, SimulatorConfig
from rwm_lit.envs.grid.task import FrozenLake, Sokoban
from rwm_lit.envs.gym_task import GymTask
from rwm_lit.envs.manipulation.task import Manipulation
from rwm_lit.envs.navigation.task import Rooms, Thor
from rwm_lit.envs.task import Split, SplitBy, Task
from rwm_lit.envs.workers import Workers
from rwm_lit.errors import UserError

SIMULATED: dict[str, Callable[[EnvConfig, Workers], Task]] = {
    "rooms": Rooms,
    "thor": Thor,
    "maniskill": Manipulation,
}


class Level(NamedTuple):
    task: str
    text: str


class Mix:
    def __init__(self, config: EnvConfig, simulators: SimulatorConfig = SimulatorConfig()) -> None:
        self.config, self.workers = config, Workers(simulators)
        self.tasks: dict[str, Task] = {
            member.name: make_task(member, self.workers) for member in config.members()
        }
        self.first = next(iter(self.tasks.values()))
        self.actions = {name: task.actions for name, task in self.tasks.items()}
        self.cells = max(task.cells for task in self.tasks.values())

    def split_by(self, rule: SplitBy) -> None:
        """Set the rule that assigns levels to splits. Call this before any level is drawn."""
        for task in self.tasks.values():
            task.split_by = rule

    def name_for(self, episode: int) -> str:
        return list(self.tasks)[episode % len(self.tasks)]

    def protocol(self, split: Split) -> dict[str, Any]:
        if len(self.tasks) == 1:
            return self.first.protocol(split)
        each = {name: task.protocol(split) for name, task in self.tasks.items()}
        return {"name": self.config.name} | each

    def distinct_levels(self, split: Split, count: int) -> list[Level]:
        counts = {name: len(range(i, count, len(self.tasks))) for i, name in enumerate(self.tasks)}
        placed = [
            (place, Level(name, text))
            for name, task in self.tasks.items()
            if counts[name]
            for place, text in enumerate(task.distinct_levels(split, counts[name]))
        ]
        return [level for _, level in sorted(placed, key=lambda pair: pair[0])]


def make_task(config: EnvConfig, workers: Workers | None = None) -> Task:
    if config.name in BUILT_IN_SETTINGS:
        family = config.name.partition("_")[0]
        if simulated := SIMULATED.get(family):
            return simulated(config, workers or Workers(SimulatorConfig()))
        return FrozenLake(config) if family == "frozenlake" else Sokoban(config)
    try:
        kind = pkgutil.resolve_name(config.task) if config.task else GymTask
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"cannot import data.env.task {config.task}: {error}") from error
    if not (isinstance(kind, type) and issubclass(kind, GymTask)):
        raise UserError(f"data.env.task {config.task} is not a subclass of GymTask")
    return kind(config)

"""The tasks of one run. Where there are several, episodes take them in turn."""

import hashlib
import pkgutil
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from rwm_lit.config import BUILT_IN_SETTINGS, EnvConfig, SimulatorConfig
from rwm_lit.envs.grid.task import FrozenLake, GridTask, Sokoban
from rwm_lit.envs.gym_task import GymTask
from rwm_lit.envs.manipulation.task import Manipulation
from rwm_lit.envs.navigation.task import Rooms, Thor
from rwm_lit.envs.task import Split, Task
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
    def __init__(
        self,
        config: EnvConfig,
        simulators: SimulatorConfig = SimulatorConfig(),
        legacy: bool = False,
        seen: Iterable[str] = (),
    ) -> None:
        """`seen` holds the digests of levels that a policy has trained on, whatever their split."""
        self.config, self.workers = config, Workers(simulators)
        self.tasks = {own.name: make_task(own, self.workers, legacy) for own in config.members()}
        self.first = next(iter(self.tasks.values()))
        self.actions = {name: task.actions for name, task in self.tasks.items()}
        self.cells = max(task.cells for task in self.tasks.values())
        self.seen = {*seen}
        self.note_seen(Level(self.first.name, text) for text in self.first.own_levels("train"))
        used = {"workers", "deadline"} - ({"deadline"} if simulators.workers == 0 else set())
        used = set() if all(isinstance(task, GridTask) for task in self.tasks.values()) else used
        for name, value in vars(simulators).items():
            applies = name in used or (name == "furniture" and "rooms" in config.name)
            if not applies and value != getattr(SimulatorConfig, name):
                raise UserError(f"data.simulators.{name} has no effect on {config.name} here")

    def note_seen(self, levels: Iterable[Level]) -> None:
        self.seen.update(map(self._digest, levels))

    def trained_on(self, levels: Iterable[Level]) -> list[Level]:
        return [level for level in levels if self.seen and self._digest(level) in self.seen]

    def overlaps_training(self, levels: Sequence[Level]) -> bool:
        """Whether some of these held-out levels are, or start like, training levels."""
        texts = {
            task: [x.text for x in levels if x.task == name] for name, task in self.tasks.items()
        }
        return bool(self.trained_on(levels)) or any(
            t.repeats_training(x) for t, x in texts.items() if x
        )

    def check_test_file(self) -> None:
        """Refuse a file of test levels that training has used."""
        own = [Level(self.first.name, text) for text in self.first.own_levels("test")]
        if seen := self.trained_on(own):
            raise UserError(
                f"{len(seen)} of the {len(own)} levels in data.env.test_levels share their map "
                f"with a training level, first of all number {own.index(seen[0]) + 1}; to score "
                "those, give the file as val_levels and use --split val"
            )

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
            for place, text in enumerate(self._unseen(task, split, counts[name]))
        ]
        return [level for _, level in sorted(placed, key=lambda pair: pair[0])]

    def _unseen(self, task: Task, split: Split, count: int) -> list[str]:
        """Generated levels that a policy has trained on, as in demonstrations, are passed over."""
        drawn = count
        while True:
            levels = [Level(task.name, text) for text in task.distinct_levels(split, drawn)]
            seen = (
                () if split == "train" or task.own_levels(split) else set(self.trained_on(levels))
            )
            if len(levels) - len(seen) >= count or not seen:
                return [level.text for level in levels if level not in seen]
            drawn = count + len(seen)

    def _digest(self, level: Level) -> str:
        return hashlib.sha256(self.tasks[level.task].level_key(level.text).encode()).hexdigest()[
            :16
        ]


def make_task(config: EnvConfig, workers: Workers | None = None, legacy: bool = False) -> Task:
    workers, family = workers or Workers(SimulatorConfig()), config.name.partition("_")[0]
    if config.name not in BUILT_IN_SETTINGS:
        task: Task = _own_task(config)
    elif simulated := SIMULATED.get(family):
        task = simulated(config, workers)
    else:
        task = FrozenLake(config) if family == "frozenlake" else Sokoban(config)
    task.open(workers, legacy)
    return task


def _own_task(config: EnvConfig) -> GymTask:
    try:
        kind = pkgutil.resolve_name(config.task) if config.task else GymTask
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"cannot import data.env.task {config.task}: {error}") from error
    if not (isinstance(kind, type) and issubclass(kind, GymTask)):
        raise UserError(f"data.env.task {config.task} is not a subclass of GymTask")
    return kind(config)

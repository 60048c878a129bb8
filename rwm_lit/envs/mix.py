"""The tasks of one run: often one, and otherwise dealt out to the episodes in turn."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from rwm_lit.config import EnvConfig, SimulatorConfig
from rwm_lit.envs.task import Split, SplitBy, Task
from rwm_lit.envs.tasks import make_task
from rwm_lit.envs.workers import Workers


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
        """Before any level is drawn."""
        for task in self.tasks.values():
            task.split_by = rule

    def name_for(self, episode: int) -> str:
        return list(self.tasks)[episode % len(self.tasks)]

    def rules(self, split: Split) -> dict[str, Any]:
        if len(self.tasks) == 1:
            return self.first.rules(split)
        each = {name: task.rules(split) for name, task in self.tasks.items()}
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

    def yardstick_scores(self, levels: Sequence[Level]) -> dict[str, float]:
        texts = {name: [text for task, text in levels if task == name] for name in self.tasks}
        scores = {k: self.tasks[k].yardstick_scores(own) for k, own in texts.items() if own}
        everywhere = set.intersection(*map(set, scores.values()))
        return {k: x for k, x in combined(scores).items() if "/" in k or k in everywhere}


def combined(by_task: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
    """Each number's mean over the tasks that have it and, in a mix, `task/number` for each."""
    names = dict.fromkeys(name for numbers in by_task.values() for name in numbers)
    means = {k: fmean(numbers[k] for numbers in by_task.values() if k in numbers) for k in names}
    each = {f"{task}/{k}": x for task, numbers in by_task.items() for k, x in numbers.items()}
    return means | each if len(by_task) > 1 else means

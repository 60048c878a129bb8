"""A task's prompts, filled in from templates such as those in prompts.yaml."""

import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import yaml
from jinja2 import Template
from jinja2.sandbox import ImmutableSandboxedEnvironment

from rwm_lit.algo.scr import HIGHEST, LOWEST
from rwm_lit.config import ScoreSource
from rwm_lit.envs.actions import Actions, Skills
from rwm_lit.envs.task import Task
from rwm_lit.episode import Action, Truth
from rwm_lit.trace.formats import Format

Templates = dict[str, Any]  # laid out as prompts.yaml is

PER_USE = "example", "turn", "scorer", "generated_scorer", "reasoning"


def read_templates(name: str = "prompts.yaml") -> Templates:
    templates: Templates = yaml.safe_load(Path(__file__).with_name(name).read_bytes())
    return templates


def without_examples(templates: Templates) -> Templates:
    """For a model that a warm start teaches the format, where they would only cost tokens."""

    def others(entries: Mapping[str, Any]) -> dict[str, Any]:
        return {name: entry for name, entry in entries.items() if name != "example"}

    tasks = {name: others(entries) for name, entries in templates["tasks"].items()}
    return {"common": others(templates["common"]), "tasks": tasks}


def true_retrospection(action: Action, actions: Actions) -> str:
    if isinstance(actions, Skills):
        return actions.text(action)
    made = actions.steps(action)
    return ", ".join(str(HIGHEST if i in made else LOWEST) for i in range(len(actions.moves)))


@dataclass(frozen=True)
class Prompts:
    task: Task
    form: Format
    repeat_format: bool  # on every turn, as in the paper, or else only in the opening
    window: int | None = None  # the most turns in the context
    templates: Templates = field(default_factory=cache(read_templates), compare=False)

    @property
    def opening(self) -> str:
        return str(self._variables["opening"])

    def turn(self, index: int, briefing: str = "", level: str = "") -> str:
        """The level picks the worked example, so that over many levels no action is favoured."""
        example = self._example(index, zlib.crc32(level.encode()) + index)
        return self._fill("turn", number=index + 1, briefing=briefing, example=example)

    def scorer_opening(self, source: ScoreSource = "logits") -> str:
        return str(self._variables[_scorer_entry(source) + "_opening"])

    def scorer(self, before: str, after: str, source: ScoreSource = "logits") -> str:
        return self._fill(_scorer_entry(source), before=before, after=after)

    def reasoning(self, action: Action, truth: Truth) -> str:
        return self._fill("reasoning", facts=truth.facts, action=self.task.intent(action, truth))

    def _example(self, turn: int, number: int) -> str:
        if "example" not in self._entries:
            return ""
        names = self.task.actions.moves
        index, last = number % len(names), (number - 1) % len(names)
        scores = ", ".join(str(HIGHEST if i == last else LOWEST) for i in range(len(names)))
        return self._fill("example", action=names[index], index=index, scores=turn and scores)

    @cached_property
    def _entries(self) -> dict[str, Any]:
        own = self.templates["tasks"].get(self.task.family, {})
        return {**self.templates["common"], **own}

    @cached_property
    def _variables(self) -> dict[str, Any]:
        """What the task and the run supply, and then each entry that is the same for every use."""
        task = self.task
        variables = {
            "env": asdict(task.config),
            "own_instruction": task.instruction,
            "own_belief_hint": task.belief_hint,
            "max_turns": task.max_turns,
            "actions": list(task.actions.moves),
            "per_turn": task.actions.per_turn,
            "fields": self.form.fields,
            "repeat_format": self.repeat_format,
        }
        for name, entry in self._entries.items():
            if name not in PER_USE:
                variables[name] = self._render(entry, variables)
        return variables

    def _fill(self, name: str, **values: Any) -> str:
        return self._render(self._entries[name], self._variables | values)

    def _render(self, entry: str | Mapping[str, str], variables: Mapping[str, Any]) -> str:
        if isinstance(entry, str):
            return _compiled(entry).render(variables)
        return self.form.render({k: self._render(entry[k], variables) for k in self.form.fields})


def _scorer_entry(source: ScoreSource) -> str:
    return "generated_scorer" if source == "generated" else "scorer"


@cache
def _compiled(source: str) -> Template:
    # In a sandbox, since a checkpoint from someone else brings its own templates.
    return ImmutableSandboxedEnvironment().from_string(source)

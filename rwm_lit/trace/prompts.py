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

from rwm_lit.config import ScoreSource
from rwm_lit.envs.task import Task
from rwm_lit.episode import MAX_SCORE, MIN_SCORE, Action, Truth
from rwm_lit.trace.formats import Format

Templates = dict[str, Any]  # laid out as prompts.yaml is

PER_USE = "example", "turn", "scorer", "generated_scorer", "reasoning"


def read_templates(name: str = "prompts.yaml") -> Templates:
    templates: Templates = yaml.safe_load(Path(__file__).with_name(name).read_bytes())
    return templates


def without_examples(templates: Templates) -> Templates:
    """The templates without worked examples, which only cost tokens after a warm start."""

    def others(entries: Mapping[str, Any]) -> dict[str, Any]:
        return {name: entry for name, entry in entries.items() if name != "example"}

    tasks = {name: others(entries) for name, entries in templates["tasks"].items()}
    return {"common": others(templates["common"]), "tasks": tasks}


@dataclass(frozen=True)
class Prompts:
    task: Task
    form: Format
    repeat_format: bool  # on every turn, as in the paper, or else only in the system prompt
    window: int | None = None  # the most turns in the context
    templates: Templates = field(default_factory=cache(read_templates), compare=False)

    @property
    def system(self) -> str:
        return str(self._variables["system"])

    def turn(self, index: int, briefing: str = "", level: str = "") -> str:
        """The level picks the worked example, so that over many levels no action is favoured."""
        move = (zlib.crc32(level.encode()) + index) % len(self.task.actions.moves)
        example = self._examples[index > 0][move]
        return self._fill("turn", number=index + 1, briefing=briefing, example=example)

    def scorer_system(self, source: ScoreSource = "logits") -> str:
        return str(self._variables[_scorer_entry(source) + "_system"])

    def scorer(self, before: str, after: str, source: ScoreSource = "logits") -> str:
        return self._fill(_scorer_entry(source), before=before, after=after)

    def true_reply(self, before: Truth, action: Action, after: Truth, last: Action | None) -> str:
        """A reply that takes `action` and is true in every field. `last` is the previous action."""
        task = self.task
        reasoning = self._fill("reasoning", facts=before.facts, action=task.intent(action, before))
        return self.form.render(
            {
                "think": reasoning,
                "observation": before.description,
                "retrospection": "none" if last is None else task.actions.retrospection(last),
                "reasoning": reasoning,
                "prediction": after.description,
                "answer": task.actions.text(action),
            }
        )

    @cached_property
    def _examples(self) -> list[list[str]]:
        """The worked example of each move, for the first turn and for later ones."""
        names = self.task.actions.moves

        def example(index: int, later: bool) -> str:
            last = (index - 1) % len(names)
            scores = ", ".join(
                str(MAX_SCORE if i == last else MIN_SCORE) for i in range(len(names))
            )
            return self._fill("example", action=names[index], index=index, scores=later and scores)

        shown = "example" in self._entries
        return [
            [example(i, later) if shown else "" for i in range(len(names))]
            for later in (False, True)
        ]

    @cached_property
    def _entries(self) -> dict[str, Any]:
        own = self.templates["tasks"].get(self.task.family, {})
        return {**self.templates["common"], **own}

    @cached_property
    def _variables(self) -> dict[str, Any]:
        """The templates' variables: the task's settings, and the entries that never vary."""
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

"""A task's prompts, filled in from templates such as those in prompts.yaml."""

import re
import reprlib
import zlib
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import yaml
from jinja2 import StrictUndefined, Template
from jinja2.sandbox import ImmutableSandboxedEnvironment

from rwm_lit.config import ScoreSource
from rwm_lit.envs.task import Task
from rwm_lit.episode import MAX_SCORE, MIN_SCORE, Action, Truth
from rwm_lit.errors import UserError
from rwm_lit.trace.formats import Format
from rwm_lit.utils.yaml_files import check_unique_keys, compose

Templates = dict[str, Any]  # laid out as prompts.yaml is

PER_USE = "example", "turn", "scorer", "generated_scorer", "reasoning"


def read_templates(name: str = "prompts.yaml") -> Templates:
    templates: Templates = yaml.safe_load(Path(__file__).with_name(name).read_bytes())
    return templates


def own_templates(path: Path) -> Templates:
    """The built-in templates, with the entries that a user's file gives in their place."""
    templates, node = read_templates(), compose(path)
    check_unique_keys(node, path)
    own = yaml.load(path.read_bytes(), yaml.BaseLoader) or {}  # in which every scalar is text
    tasks = own.get("tasks") or {} if isinstance(own, dict) else None
    if not isinstance(tasks, dict) or own.keys() - {"common", "tasks"}:
        raise UserError(f"{path} must hold `common` or `tasks`, as rwm_lit/trace/prompts.yaml does")
    if unknown := tasks.keys() - templates["tasks"].keys():
        raise UserError(f"{path}: tasks has {min(unknown)}; use {', '.join(templates['tasks'])}")
    common = own.get("common") or {}
    for section in common, *tasks.values():
        _check_entries(section, templates["common"], path, repr(own))
    for name, entries in templates["tasks"].items():
        # What a user changes in `common` holds for all tasks, even over their own entries.
        changed = {
            k: x for k, x in common.items() if k in entries and x != templates["common"].get(k)
        }
        templates["tasks"][name] = _merged(_merged(entries, changed), tasks.get(name, {}))
    added = {name: entry for name, entry in common.items() if name not in templates["common"]}
    return templates | {"common": added | _merged(templates["common"], common)}


def _check_entries(section: Any, known: Collection[str], path: Path, everything: str) -> None:
    if not isinstance(section, dict):
        raise UserError(f"{path}: a section must hold `name: template` lines")
    for name, entry in section.items():
        texts = entry.values() if isinstance(entry, dict) else [entry]
        if not all(isinstance(text, str) for text in texts):
            raise UserError(
                f"{path}: {name} must be text; put a template that starts with {{ in quotes"
            )
        if name not in known and not re.search(rf"{{[{{%][^}}]*\b{re.escape(name)}\b", everything):
            raise UserError(f"{path}: no template uses {name}; the entries are {', '.join(known)}")


def _merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """An entry that is made of fields is replaced field by field."""
    fields = {
        k: base[k] | x
        for k, x in over.items()
        if isinstance(x, dict) and isinstance(base.get(k), dict)
    }
    return {**base, **over, **fields}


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

    def turn(self, index: int, briefing: str = "", start: str = "") -> str:
        """The episode's `start` picks the worked example, so that no action is favoured."""
        move = (zlib.crc32(start.encode()) + index) % len(self._examples[0])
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
                **dict.fromkeys(self.form.own_fields, "none"),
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
        names = self.task.actions.examples

        def example(index: int, later: bool) -> str:
            last = (index - 1) % len(names)
            scores = ", ".join(
                str(MAX_SCORE if i == last else MIN_SCORE) for i in range(len(names))
            )
            scores = names[last] if self.task.actions.hint else scores
            return self._fill("example", action=names[index], index=index, scores=later and scores)

        shown = "example" in self._entries
        return [
            [example(i, later) if shown else "" for i in range(len(names))]
            for later in (False, True)
        ]

    @cached_property
    def _entries(self) -> dict[str, Any]:
        return _merged(self.templates["common"], self.templates["tasks"].get(self.task.family, {}))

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
            "action_hint": task.actions.hint,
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
            try:
                return _compiled(entry).render(variables)
            except Exception as error:  # a template can raise nearly anything
                raise UserError(
                    f"the prompt template {reprlib.repr(entry)} fails: {error}"
                ) from error
        entry = {**self._entries["form"], **entry}  # an example need not show a run's own fields
        if missing := [name for name in self.form.fields if name not in entry]:
            raise UserError(
                f"model.fields has {missing[0]}; explain it under form in model.prompts"
            )
        return self.form.render({k: self._render(entry[k], variables) for k in self.form.fields})


def _scorer_entry(source: ScoreSource) -> str:
    return "generated_scorer" if source == "generated" else "scorer"


@cache
def _compiled(source: str) -> Template:
    # In a sandbox, since a checkpoint from someone else brings its own templates.
    return ImmutableSandboxedEnvironment(undefined=StrictUndefined).from_string(source)

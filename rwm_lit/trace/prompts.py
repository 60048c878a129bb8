"""Every sentence that the policy is given. None of them depends on the state."""

from dataclasses import dataclass

from rwm_lit.algo.scr import HIGHEST, LOWEST
from rwm_lit.config import ScoreSource
from rwm_lit.envs.task import Task
from rwm_lit.errors import UserError
from rwm_lit.trace.formats import Format
from rwm_lit.trace.parser import parse_action

FIELD_HINTS = {
    "think": "your thoughts",
    "observation": "where things are now",
    "retrospection": (
        f"a score from {LOWEST} to {HIGHEST} for each action as the cause of the last change, "
        "or none on the first turn"
    ),
    "reasoning": "your plan",
    "prediction": "where things will be next",
    "answer": "one action",
}


@dataclass(frozen=True)
class Prompts:
    task: Task
    form: Format
    repeat_format: bool  # on every turn, as in the paper, or else only in the opening

    def __post_init__(self) -> None:
        names = self.task.action_names
        if len(names) < 2:
            raise UserError("data.env.actions needs at least two names")
        for action, name in enumerate(names):
            if not name or "<" in name or "," in name or parse_action(name, names) != action:
                raise UserError(
                    f"data.env.actions has {name!r}; names must differ, hold no comma or <, "
                    "and have no punctuation at either end"
                )

    @property
    def opening(self) -> str:
        task = self.task
        return (
            f"{task.instruction}\nYou have {task.max_turns} turns. {self._actions}\n{self._format}"
        )

    def turn(self, index: int) -> str:
        return f"Turn {index + 1}" + (f"\n{self._format}" if self.repeat_format else "")

    def scorer_opening(self, source: ScoreSource = "logits") -> str:
        if source == "generated":
            return (
                f"Score each action from {LOWEST} to {HIGHEST} as the cause of this change. "
                f"Write only the integers, in order. {self._actions}"
            )
        return f"Name the action of yours that caused this change. {self._actions}"

    @staticmethod
    def scorer(before: str, after: str) -> str:
        return f"Before:\n{before}\nAfter:\n{after}"

    @property
    def _actions(self) -> str:
        return f"Actions: {', '.join(self.task.action_names)}."

    @property
    def _format(self) -> str:
        lines = ["Reply in this form:", self.form.render(FIELD_HINTS)]
        if "observation" in self.form.fields:
            lines.append(self.task.belief_hint)
        return "\n".join(lines)

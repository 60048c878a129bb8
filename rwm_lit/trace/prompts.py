"""Every sentence that the policy is given. A task may add a briefing on the level."""

from dataclasses import dataclass

from rwm_lit.algo.scr import HIGHEST, LOWEST
from rwm_lit.config import ScoreSource
from rwm_lit.envs.actions import Skills
from rwm_lit.envs.task import Task
from rwm_lit.trace.formats import Format

FIELD_HINTS = {
    "think": "your thoughts",
    "observation": "where things are now",
    "retrospection": (
        f"a score from {LOWEST} to {HIGHEST} for each action as the cause of the last change, "
        "or none on the first turn"
    ),
    "reasoning": "your plan",
    "prediction": "where things will be next",
}
SKILL_RETROSPECTION = "the action that caused the last change, or none on the first turn"


@dataclass(frozen=True)
class Prompts:
    task: Task
    form: Format
    repeat_format: bool  # on every turn, as in the paper, or else only in the opening
    window: int | None = None  # the most turns in the context

    @property
    def opening(self) -> str:
        task = self.task
        return (
            f"{task.instruction}\nYou have {task.max_turns} turns. {self._actions}\n{self._format}"
        )

    def turn(self, index: int, briefing: str = "") -> str:
        lines = f"Turn {index + 1}", briefing, self._format if self.repeat_format else ""
        return "\n".join(filter(None, lines))

    def scorer_opening(self, source: ScoreSource = "logits") -> str:
        if source == "generated" and not isinstance(self.task.actions, Skills):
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
        return self.task.actions.menu

    @property
    def _format(self) -> str:
        hints = FIELD_HINTS | {"answer": self.task.actions.answer_hint}
        if isinstance(self.task.actions, Skills):
            hints["retrospection"] = SKILL_RETROSPECTION
        lines = ["Reply in this form:", self.form.render(hints)]
        if "observation" in self.form.fields:
            lines.append(self.task.belief_hint)
        return "\n".join(lines)

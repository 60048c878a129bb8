"""Every sentence that the policy is given. None of them depends on the state."""

from dataclasses import dataclass

from rwm_lit.algo.scr import HIGHEST, LOWEST
from rwm_lit.config import ScoreSource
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
    "answer": "one action",
}
PLACES_HINT = (
    "Place each {kinds} relative to you, "
    "by row (above, below, same) and column (left, right, same)."
)


@dataclass(frozen=True)
class Prompts:
    task: Task
    form: Format
    repeat_format: bool  # on every turn, as in the paper, or else only in the opening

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
            kinds = " and ".join(kind.name for kind in self.task.kinds)
            lines.append(PLACES_HINT.format(kinds=kinds))
        return "\n".join(lines)

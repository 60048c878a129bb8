"""A task without pictures, whose action is text. examples/words.yaml runs it."""

import string
from typing import Any

import gymnasium
from gymnasium import spaces

WORDS = "apple bridge cloud drum engine forest garden harbour island jacket kettle ladder".split()  # noqa: SIM905


class LastWord(gymnasium.Env[str, str]):
    observation_space = spaces.Text(80, charset=string.ascii_letters + " .")
    action_space = spaces.Text(12, charset=string.ascii_lowercase)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        self.words = self.np_random.choice(WORDS, 6, replace=False).tolist()
        return " ".join(self.words), {}

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        right = action == self.words[-1]
        return f"Not {action}. {' '.join(self.words)}", float(right), right, False, {}


gymnasium.register("LastWord-v0", f"{__name__}:LastWord")

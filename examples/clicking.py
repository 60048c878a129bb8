"""A wide screen on which the agent must click the green button. examples/clicking.yaml runs it."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rwm_lit.envs.gym_task import GymTask

COLUMNS, ROWS, CELL = 6, 3, 16
GREEN, OTHERS = (40, 200, 60), [(220, 50, 50), (60, 90, 230), (230, 200, 40)]


class Screen(gymnasium.Env[Any, Any]):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 1}  # noqa: RUF012
    observation_space = spaces.Discrete(1)
    action_space = spaces.OneOf([spaces.MultiDiscrete([COLUMNS, ROWS])])

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        cells = self.np_random.permutation(COLUMNS * ROWS)[: 2 + len(OTHERS)]
        self.cursor, self.green, *self.others = (divmod(int(cell), ROWS) for cell in cells)
        self.shades = self.np_random.uniform(0.8, 1, (1 + len(OTHERS), 1))
        return 0, {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        _, (x, y) = action
        self.cursor = int(x), int(y)
        hit = self.cursor == self.green
        return 0, float(hit), hit, False, {}

    def render(self) -> Any:
        frame = np.full((ROWS * CELL, COLUMNS * CELL, 3), 235, np.uint8)
        colours = self.shades * [GREEN, *OTHERS]
        for (x, y), colour in zip([self.green, *self.others], colours, strict=True):
            frame[y * CELL + 1 :, x * CELL + 1 :][: CELL - 2, : CELL - 2] = colour
        x, y = self.cursor
        frame[y * CELL + 4 :, x * CELL + 4 :][: CELL - 8, : CELL - 8] = 0
        return frame


class Clicking(GymTask):
    belief_hint = "Give columns and rows from 0, like this: green at 4 1, cursor at 0 2."

    def describe(self, env: Any) -> list[str]:
        screen = env.unwrapped
        return ["green at {} {}".format(*screen.green), "cursor at {} {}".format(*screen.cursor)]

    def solve(self, env: Any) -> list[str]:
        screen = env.unwrapped
        return [f"click{screen.green}"] * (screen.cursor != screen.green)


gymnasium.register("Screen-v0", f"{__name__}:Screen")

"""A drone seen by two cameras of different shapes. examples/cameras.yaml runs it."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

SIZE, CELL = np.array([6, 4, 2]), 8  # cells along x, y and z; pixels a cell
VIEWS = {"top": [1, 0], "side": [2, 0]}  # the axes that each camera sees as rows and columns


class Drone(gymnasium.Env[dict[str, Any], Any]):
    observation_space = spaces.Dict(
        {k: spaces.Box(0, 255, (*SIZE[axes] * CELL, 3), np.uint8) for k, axes in VIEWS.items()}
    )
    action_space = spaces.Box(-2, 2, (3,), np.int64)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.drone, self.pad = self.np_random.integers(SIZE, size=(2, 3))
        return self._views(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        before = abs(self.drone - self.pad).sum()
        self.drone = np.clip(self.drone + action, 0, SIZE - 1)
        after = abs(self.drone - self.pad).sum()
        return self._views(), (before - after) / 10, after == 0, False, {"landed": after == 0}

    def _views(self) -> dict[str, Any]:
        views = {}
        for name, axes in VIEWS.items():
            cells = np.zeros((*SIZE[axes], 3), np.uint8)
            cells[(*self.pad[axes], 1)] = cells[(*self.drone[axes], 0)] = 255
            views[name] = cells.repeat(CELL, 0).repeat(CELL, 1)
        return views


gymnasium.register("Drone-v0", f"{__name__}:Drone")

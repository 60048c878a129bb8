"""A corridor with one fault, or with any spaces. Workers import this, so it needs no torch."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

FRAMES = {
    "float": lambda frame: frame / 255,
    "float_255": lambda frame: frame.astype(np.float32),
    "channels_first": lambda frame: frame.transpose(2, 0, 1),
    "rgba": lambda frame: np.dstack([frame, frame[..., :1] * 0 + 255]),
    "grey": lambda frame: frame[..., 0],
    "mask": lambda frame: (frame > 100).astype(int),
    "dark": lambda frame: (frame > 100).astype(np.uint8),
    "none": lambda frame: None,
    "batch": lambda frame: frame[None],
    "negative": lambda frame: frame / 127 - 1,
    "huge": lambda frame: np.zeros((1, 5000, 3), np.uint8),
}
ACTIONS = {
    "discrete": spaces.Discrete(2),
    "text": spaces.Text(8),
    "box": spaces.Box(-1, 1, (2,)),
    "calls": spaces.OneOf([spaces.MultiDiscrete([200, 50]), spaces.Text(8), spaces.Discrete(1)]),
    "dict": spaces.Dict({"a": spaces.Discrete(2)}),
}


class Corridor(gymnasium.Env):
    """A fault with a `mark` strikes while that file exists, and one of the first two removes it."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 1}  # noqa: RUF012
    observation_space = spaces.Dict()

    def __init__(
        self, render_mode=None, fault="", mark=None, log=None, actions="discrete", says=""
    ):
        self.render_mode, self.fault, self.mark, self.log = render_mode, fault, mark, log
        self.action_space, self.says = ACTIONS[actions], says
        self.note("made")

    def note(self, text):
        if self.log:
            with open(self.log, "a") as file:
                file.write(f"{text}\n")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=int(np.int32(seed)))
        self.x = int(self.np_random.integers(3))
        self.shade = int.from_bytes(os.urandom(3)) if self.fault == "unseeded" else seed
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.note(repr(action))
        reward = self.strike() if not self.mark or Path(self.mark).exists() else None
        self.x = max(0, self.x + (1 if isinstance(action, int) and action else -1))
        reward, info = reward or self.x - 4.0 * (self.x < 4), {"is_success": self.x == 4}
        outcome = self.observe(), reward, self.x == 4, False, info
        return outcome[:4] if self.fault == "old_step" else outcome

    def strike(self):
        if self.fault in ("flaky", "hang"):
            Path(self.mark).unlink()
        if self.fault in ("flaky", "broken"):
            raise ConnectionResetError("gone")
        time.sleep({"hang": 600, "slow": 0.05}.get(self.fault, 0))
        return float("nan") if self.fault == "nan" else None

    def observe(self):
        """The pictures differ in number and shape, by level and by turn."""
        rng = np.random.default_rng([self.shade, self.x])
        shapes = [(20, 60), (50, 30), (32, 32)][: rng.integers(4)]
        views = tuple(rng.integers(256, size=(*shape, 3), dtype=np.uint8) for shape in shapes)
        return {"views": views, "mission": self.says or f"reach door {self.shade % 7}", "x": self.x}

    def render(self):
        time.sleep(0.05 * (self.fault == "slow_screen"))
        frame = np.full((20, 40, 3), 40, np.uint8)
        frame[:, 8 * self.x : 8 * self.x + 8] = 200
        frame[0, :32] = np.array([self.shade >> bit & 1 for bit in range(32)])[:, None] * 255
        return FRAMES.get(self.fault, lambda same: same)(frame)

    def close(self):
        self.note("closed")


gymnasium.register("Faulty-v0", Corridor)

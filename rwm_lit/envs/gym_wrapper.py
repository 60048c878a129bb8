"""Any Gymnasium environment with discrete actions, seen as frames."""

import os
from functools import lru_cache
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from PIL import Image

from rwm_lit.config import EnvConfig
from rwm_lit.episode import Frame
from rwm_lit.errors import UserError

TRAINING_SEEDS = 2**31  # those above are for validation and tests
MAX_PIXELS = 512  # a side; rollouts hold every frame
# pygame draws for most of them. It needs no screen or sound, and must leave SIGTERM alone.
HEADLESS = {
    "SDL_VIDEODRIVER": "dummy",
    "SDL_AUDIODRIVER": "dummy",
    "SDL_NO_SIGNAL_HANDLERS": "1",
    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
}


class FrameWrapper(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Observes rendered frames and reports success. A level is the seed of a reset, as text."""

    def __init__(self, config: EnvConfig) -> None:
        for name, value in HEADLESS.items():
            os.environ.setdefault(name, value)
        try:
            env = gymnasium.make(config.name, render_mode="rgb_array", **config.arguments or {})
        except Exception as error:  # whatever its own code makes of the arguments
            raise UserError(f"cannot make the environment {config.name}: {error!r}") from error
        super().__init__(env)
        actions = env.action_space
        if not isinstance(actions, gymnasium.spaces.Discrete):
            raise UserError(f"{config.name} needs discrete actions, and has {actions}")
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            raise UserError(f"{config.name} cannot render rgb_array frames")
        if len(config.actions or ()) > actions.n:
            raise UserError(f"data.env.actions names more than the {actions.n} of {config.name}")
        self._first_action, self._success = int(actions.start), config.success or ""
        self.draws = True

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.level: str = (options or {}).get("level") or str((seed or 0) % TRAINING_SEEDS)
        self.observation = self.env.reset(seed=int(self.level))[0]
        return self._draw(), {"success": False}

    def step(self, action: int) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        self.observation, reward, ended, cut, info = self.env.step(self._first_action + action)
        if self._success == "terminated":
            success = bool(ended)
        elif self._success == "reward":
            success = bool(ended) and float(reward) > 0
        elif (key := self._success.removeprefix("info.")) in info or not ended:
            success = bool(info.get(key))
        else:
            raise UserError(f"data.env.success is info.{key}, but the last info has {list(info)}")
        return self._draw(), reward, bool(ended) or success, bool(cut), {"success": success}

    def _draw(self) -> Frame:
        if not self.draws:
            return np.zeros((1, 1, 3), np.uint8)
        try:
            image = Image.fromarray(np.asarray(self.env.render(), np.uint8)).convert("RGB")
        except gymnasium.error.DependencyNotInstalled as error:
            raise UserError(f"the environment cannot draw: {error}") from error
        self.frame = _shared(image.size, image.tobytes())
        return self.frame


@lru_cache(maxsize=128)
def _shared(size: tuple[int, int], pixels: bytes) -> Frame:
    """A downscaled frame. The cache lets equal frames share one array."""
    image = Image.frombytes("RGB", size, pixels)
    image.thumbnail((MAX_PIXELS, MAX_PIXELS))
    return np.asarray(image)

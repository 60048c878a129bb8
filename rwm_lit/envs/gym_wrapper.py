"""The worker's side of a Gymnasium task: it runs the environment, and checks what that returns."""

import math
import numbers
import os
import reprlib
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import gymnasium
import numpy as np
from PIL import Image

from rwm_lit.config import EnvConfig
from rwm_lit.envs.observations import as_frame, check_limits, frames_at, text_of
from rwm_lit.envs.spaces import element_of, spec_of
from rwm_lit.envs.success import SuccessRule
from rwm_lit.episode import Frame, Truth
from rwm_lit.errors import SimulatorCrash, UserError

FORMAT_1_PIXELS = 512  # a side, to which that format shrank frames
# pygame draws for most of them. It needs no screen or sound, and must leave SIGTERM alone.
HEADLESS = {
    "SDL_VIDEODRIVER": "dummy",
    "SDL_AUDIODRIVER": "dummy",
    "SDL_NO_SIGNAL_HANDLERS": "1",
    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
}
SHARED_STATE = threading.RLock()  # imports and pygame are not safe across threads

Describer = Callable[["CheckedEnv"], Truth]


class CheckedEnv(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Observes a list of frames. `info` has the success, the text, the truth and the level."""

    reusable = True  # many load their pictures anew for each instance

    def __init__(self, config: EnvConfig, recipe: Any, truth_of: Describer, legacy: bool) -> None:
        """`recipe` is the id or spec for `gymnasium.make`."""
        self._config, self._truth_of, self._legacy = config, truth_of, legacy
        self._images = ["render"] if config.images is None else config.images
        for name, value in HEADLESS.items():
            os.environ.setdefault(name, value)
        options: dict[str, Any] = {"render_mode": "rgb_array"} if "render" in self._images else {}
        try:
            with SHARED_STATE:
                env = gymnasium.make(
                    recipe, disable_env_checker=True, **options | (config.arguments or {})
                )
        except UserError:
            raise
        except Exception as error:  # whatever its own code makes of the arguments
            hint = "; set data.env.images if it cannot render" * ("render_mode" in str(error))
            raise UserError(
                f"cannot make the environment {config.name}: {error!r}{hint}"
            ) from error
        super().__init__(env)
        if options and "rgb_array" not in env.metadata.get("render_modes", ()):
            raise UserError(
                f"{config.name} cannot render rgb_array frames; set data.env.images to keys of its "
                "observation, or to [] for text alone"
            )
        self._names = config.actions or ()
        self._actions = spec_of(env.action_space, self._names)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """A level is the seed for the environment, as text. A `blind` episode observes nothing."""
        self.level, self._blind = options["level"], options["blind"]
        self._waited = 0.0
        self.observation, _ = self._call("reset", 2, seed=int(self.level))
        self._rule = SuccessRule(self._config, self.observation_space, self.observation)
        return self._observe(success=False)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._waited = 0.0
        outcome = self._call("step", 5, element_of(self.action_space, action, self._names))
        self.observation, reward, ended, cut, info = outcome
        number = reward.item() if getattr(reward, "size", None) == 1 else reward
        if not (isinstance(number, numbers.Real) and math.isfinite(number)):
            raise self._error(
                f"step returned the reward {reprlib.repr(reward)}; it must be a finite number"
            )
        if np.size(ended) != 1 or np.size(cut) != 1 or not isinstance(info, Mapping):
            raise self._error(
                f"step returned {reprlib.repr(outcome[2:])} as terminated, truncated and info"
            )
        success = self._rule.holds(self.observation, float(number), bool(ended), info)
        frames, reported = self._observe(success)
        reported["final_reward"] = float(number) if ended else None
        return frames, float(number), bool(ended) or success, bool(cut), reported

    def _observe(self, success: bool) -> tuple[list[Frame], dict[str, Any]]:
        self.frames, self.text, truth = list[Frame](), "", Truth(None, {}, (), None, known=False)
        if not self._blind:
            for key in self._images:
                self.frames += (
                    [self._render()] if key == "render" else frames_at(self.observation, key)
                )
            self.text = "" if self._legacy else text_of(self.observation, self._config.text)
            check_limits(self.frames, self.text)
            with self._blaming("its task's describe or solve"):
                truth = self._truth_of(self)
        reported = {"level": self.level, "actions": self._actions, "waited": self._waited}
        return self.frames, reported | {"success": success, "text": self.text, "truth": truth}

    def _render(self) -> Frame:
        with SHARED_STATE if "pygame" in sys.modules else nullcontext(), self._blaming("render"):
            frame = as_frame(self._timed(self.env.render), f"{self._config.name}: render returned")
        if self._legacy:
            (image := Image.fromarray(frame)).thumbnail((FORMAT_1_PIXELS, FORMAT_1_PIXELS))
            return np.asarray(image)
        return frame

    def _call(self, method: str, values: int, *args: Any, **kwargs: Any) -> Any:
        with self._blaming(method):
            found = self._timed(getattr(self.env, method), *args, **kwargs)
        if not isinstance(found, tuple | list) or len(found) != values:
            raise self._error(
                f"{method} returned {reprlib.repr(found)}; Gymnasium's returns {values} values"
            )
        return found

    def _timed(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        start = time.perf_counter() - time.thread_time()
        found = function(*args, **kwargs)
        self._waited += time.perf_counter() - time.thread_time() - start
        return found

    @contextmanager
    def _blaming(self, method: str) -> Iterator[None]:
        """An exception ends only this episode, which is then played again."""
        try:
            yield
        except UserError:
            raise
        except Exception as error:
            raise SimulatorCrash(f"{self._config.name}: {method} raised {error!r}", True) from error

    def _error(self, cause: str) -> UserError:
        return UserError(f"{self._config.name}: {cause}")

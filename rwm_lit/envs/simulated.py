"""What the 3D tasks share: environments that run in workers and report through `info`."""

import importlib
import pickle
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np

from rwm_lit.config import EnvConfig
from rwm_lit.envs.task import Split, Task, checked_split, frame_space, split_of
from rwm_lit.envs.workers import THREADS_PER_WORKER, RemoteEnv, Workers
from rwm_lit.episode import Frame
from rwm_lit.errors import UserError

INSTALL = "in the project's folder, run: make simulators"
MAX_DRAWS = 10_000


def optional(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        make = "" if extra == "openenv" else f"{INSTALL}, or: "
        more = " && pip install --no-deps mani-skill" * (extra == "maniskill")
        raise UserError(
            f"this task needs {module} ({error}); {make}pip install 'rwm_lit[{extra}]'{more}"
        ) from error


def draw_for[T](split: Split, draw: Callable[[], T | None], content: Callable[[T], str]) -> T:
    for _ in range(MAX_DRAWS):
        if (level := draw()) is not None and split_of(content(level)) == split:
            return level
    raise UserError(f"found no {split} level in {MAX_DRAWS:,} draws")


class SimulatedEnv(gymnasium.Env[Frame, Any]):
    """Observations are frames. `info` holds `success`, the `level` as text, and the `state`."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, split: Split, pixels: int, render_mode: str | None) -> None:
        self.split, self.pixels, self.render_mode = checked_split(split), pixels, render_mode
        self.observation_space = frame_space((pixels, pixels, 3))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Frame, dict[str, Any]]:
        super().reset(seed=seed)
        self.level: str = (options or {}).get("level") or self._draw_level()
        self._load(self.level)
        return self._observe()

    def step(self, action: Any) -> tuple[Frame, float, bool, bool, dict[str, Any]]:
        reward = self._act(action)
        frame, info = self._observe()
        return frame, reward + info["success"], info["success"], False, info

    def render(self) -> Any:
        return self._latest.copy() if self.render_mode == "rgb_array" else None

    def _observe(self) -> tuple[Frame, dict[str, Any]]:
        self._latest, state = self._frame(), self._state()
        return self._latest, {"success": state.success, "level": self.level, "state": state}

    @abstractmethod
    def _draw_level(self) -> str: ...

    @abstractmethod
    def _load(self, level: str) -> None: ...

    @abstractmethod
    def _act(self, action: Any) -> float:
        """Gives any reward other than the 1 for success."""

    @abstractmethod
    def _frame(self) -> Frame: ...

    @abstractmethod
    def _state(self) -> Any: ...


def _unwrapped(env_id: str, **arguments: Any) -> Any:
    return gymnasium.make(env_id, **arguments).unwrapped


class SimulatedTask(Task):
    env_id: str

    def __init__(self, config: EnvConfig, workers: Workers, pixels: int) -> None:
        super().__init__(config, size=8)
        if not workers.count:
            raise UserError(f"{self.name} needs data.simulators.workers of at least 1")
        self._workers, self.threads = workers, THREADS_PER_WORKER * workers.count
        self._pixels = config.frame_pixels or pixels

    def protocol(self, split: Split) -> dict[str, Any]:
        return super().protocol(split) | {"frame_pixels": self._pixels}

    def make_env(self, split: Split) -> RemoteEnv:
        make = partial(
            _unwrapped, self.env_id, split=split, pixels=self._pixels, **self._arguments(split)
        )
        return self._workers.acquire(self.env_id, pickle.dumps(make))

    def release(self, env: RemoteEnv) -> None:
        self._workers.release(env)

    def distinct_levels(self, split: Split, count: int) -> list[str]:
        levels, rng = dict[str, None](), np.random.default_rng(0)
        for _ in range(MAX_DRAWS + count):
            if len(levels) == count:
                return list(levels)
            levels[self._draw_level(split, rng)] = None
        raise UserError(f"{self.name} gives only about {len(levels)} distinct {split} levels")

    @abstractmethod
    def _arguments(self, split: Split) -> dict[str, Any]:
        """The environment's arguments, apart from its split and pixels."""

    @abstractmethod
    def _draw_level(self, split: Split, rng: np.random.Generator) -> str: ...

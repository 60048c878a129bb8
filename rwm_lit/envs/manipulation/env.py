"""The Gymnasium environment: one step is one whole skill."""

import gc
import json
import os
import sys
from functools import cache
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from rwm_lit.envs.manipulation.goals import DRAWER_TRAVEL, GOALS, SKILLS, Drawer, Table
from rwm_lit.envs.simulated import INSTALL, SimulatedEnv, draw_for, optional
from rwm_lit.envs.task import Split
from rwm_lit.episode import Frame
from rwm_lit.errors import UserError

DRIVER_FOLDER = Path(sys.prefix, "lavapipe/share/vulkan/icd.d")  # where `make simulators` puts it


def draw_level(goal: str, split: Split, rng: np.random.Generator) -> str:
    """A level of this split. Yaw does not affect the split, since prompts do not show it."""
    starts = draw_for(
        split,
        lambda: GOALS[goal].draw(rng),
        lambda own: repr([start[:2] for start in own.values()]),
    )
    return json.dumps(starts)


class ManipulationEnv(SimulatedEnv):
    """An action is a skill's number (pick, place, push) and two points, of which push uses both.

    Beside the 1 for success, it pays each step by which the solver's plan gets shorter than ever.
    """

    def __init__(
        self,
        goal: str = "place",
        split: Split = "train",
        pixels: int = 300,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(split, pixels, render_mode)
        if goal not in GOALS:
            raise UserError(f"goal is {goal!r}; use one of {', '.join(GOALS)}")
        self._name, self._goal = goal, GOALS[goal]
        low, high = (np.array([end, end], np.float32) for end in (SKILLS.low, SKILLS.high))
        skills = gymnasium.spaces.Discrete(len(SKILLS.POINTS))
        self.action_space = gymnasium.spaces.Tuple([skills, gymnasium.spaces.Box(low, high)])

    def _draw_level(self) -> str:
        return draw_level(self._name, self.split, self.np_random)

    def _load(self, level: str) -> None:
        """The scene is rebuilt each time, since the physics would remember the last episode."""
        _load_simulator()
        from rwm_lit.envs.manipulation.arm import Arm
        from rwm_lit.envs.manipulation.scene import TableScene

        self._world = TableScene(self._goal, json.loads(level), self.pixels)
        self._arm = Arm(self._world, turned=isinstance(self._goal, Drawer))
        self._shortest = len(self._goal.plan(self._state()))

    def _act(self, action: Any) -> float:
        skill, points = list(SKILLS.POINTS)[action[0]], np.clip(action[1], SKILLS.low, SKILLS.high)
        getattr(self._arm, skill)(*points[: SKILLS.POINTS[skill]].astype(float) / 1000)
        left = self._goal.moves_left(self._state())
        gain = 0 if left is None else max(0, self._shortest - left)
        self._shortest -= gain
        return gain

    def _frame(self) -> Frame:
        return np.array(self._world.render_rgb_array()[0].numpy())

    def _state(self) -> Table:
        world = self._world
        objects = {
            name: tuple(round(1000 * x) for x in body.pose.sp.p.tolist())
            for name, body in world.objects.items()
        }
        held = next((k for k, body in world.objects.items() if world.agent.is_grasping(body)), None)
        opening = min(round(1000 * float(world.drawer.qpos)), DRAWER_TRAVEL) if world.drawer else 0
        table = Table(objects, held, max(0, opening))
        return table._replace(success=not self._goal.plan(table))


@cache
def _load_simulator() -> object:
    """Frames are drawn on the CPU, which leaves the GPU to the model and repeats exactly."""
    if drivers := sorted(DRIVER_FOLDER.glob("*.json")):
        os.environ.setdefault("VK_ICD_FILENAMES", str(drivers[0]))
    optional("mani_skill.envs.sapien_env", "maniskill")
    sapien = optional("sapien", "maniskill")
    try:
        sapien.render.RenderSystem(sapien.Device("cpu"))
    except RuntimeError as error:
        raise UserError(
            f"ManiSkill found no Vulkan driver for the CPU ({error}); {INSTALL}"
        ) from error
    from rwm_lit.envs.manipulation.scene import TableScene

    # Kept for good: with no scene alive, SAPIEN drops shaders that take seconds to compile.
    (keeper := TableScene(GOALS["place"], {}, pixels=16)).render_rgb_array()
    gc.freeze()  # ManiSkill collects garbage for every scene, and would go through all of torch
    return keeper

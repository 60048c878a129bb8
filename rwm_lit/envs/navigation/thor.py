"""AI2-THOR. This has been checked against its source, but has never met the simulator itself."""

import os
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from rwm_lit.envs.navigation import floor
from rwm_lit.envs.navigation.env import NavigationEnv
from rwm_lit.envs.navigation.floor import ACTION_NAMES, Floor, Pose
from rwm_lit.envs.navigation.layout import MOVES
from rwm_lit.envs.navigation.needs import NEEDS, instruction_for
from rwm_lit.envs.navigation.thor_files import SCENES, AgentPose, ThorTask, plain_name, read_tasks
from rwm_lit.envs.simulated import INSTALL, optional
from rwm_lit.envs.task import Split, split_of
from rwm_lit.episode import Frame
from rwm_lit.errors import UserError

GRID, MAX_DRAWS = 0.25, 500
NEAR = 0.71 * GRID  # to a reachable point, for a spot between the grid's to count as free
SAME_THINGS = {"house plant": "plant", "dresser": "wardrobe", "shelving unit": "bookcase"}
MAX_THINGS = 6  # beside the target, in a true description


class Stage:
    """One Unity process. Environments take turns on it, since each is far too large for its own."""

    def __init__(self, pixels: int) -> None:
        controller = optional("ai2thor.controller", "thor")
        platform = optional("ai2thor.platform", "thor")
        try:
            self._controller = controller.Controller(
                platform=platform.CloudRendering,  # `headless=True` would turn the images off
                gpu_device=_own_gpu(),
                width=pixels,
                height=pixels,
                fieldOfView=floor.FIELD_OF_VIEW,
                gridSize=GRID,
                snapToGrid=False,  # a file's start may lie between the grid's points
            )
        except TimeoutError:  # a hang, for which the worker is replaced
            raise
        except Exception as error:  # it raises the base class for a missing driver
            raise UserError(
                f"AI2-THOR cannot start ({error}); it needs an NVIDIA GPU, the internet for its "
                f"first start, libvulkan1 and vulkan-tools: {INSTALL}"
            ) from error
        self._shown = ""
        self.survey = cache(self._survey)

    def step(self, scene: str, action: str, **arguments: Any) -> Any:
        if self._shown != scene:
            self._shown = ""
            try:
                self._controller.reset(scene)
            except ValueError as error:
                raise UserError(f"AI2-THOR has no scene {scene}") from error
            self._shown = scene
        return self._controller.step(action=action, **arguments)

    def _survey(self, scene: str) -> tuple[Any, list[Any]]:
        """Where an agent can stand, as [spots, x y z], and the objects with no lookalike."""
        self._shown = ""  # the search spreads from the agent, so it starts where the scene puts it
        event = self.step(scene, "GetReachablePositions", raise_for_failure=True)
        spots = np.array([[p["x"], p["y"], p["z"]] for p in event.metadata["actionReturn"]])
        shown = event.metadata["objects"]
        counts = Counter(o["objectType"] for o in shown)
        alone = [o for o in shown if counts[o["objectType"]] == 1 and o["objectType"] != "Floor"]
        shut = {o["objectId"] for o in shown if o["openable"] and not o["isOpen"]}
        return spots, [o for o in alone if not shut & set(o["parentReceptacles"] or ())]


def _own_gpu() -> int | None:
    """This rank's GPU, among the visible ones. Left alone, every rank would draw on the first."""
    rank = int(os.environ.get("LOCAL_RANK") or os.environ.get("SLURM_LOCALID") or 0)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return (rank % len(visible.split(",")) if visible else rank) or None


@cache
def stage(pixels: int) -> Stage:
    return Stage(pixels)


class ThorEnv(NavigationEnv):
    def __init__(
        self,
        split: Split = "train",
        common_sense: bool = False,
        pixels: int = 255,
        tasks: str | None = None,
        held_out: Sequence[str] = (),
        render_mode: str | None = None,
    ) -> None:
        """Levels come from the file `tasks`, or are made in the split's scenes but `held_out`."""
        super().__init__(split, common_sense, pixels, render_mode)
        self._tasks = _tasks_in(tasks) if tasks else []
        self._scenes = [s for s in SCENES if split_of(s) == split and s not in held_out]

    def _draw_level(self) -> str:
        rng = self.np_random
        if self._tasks:
            return self._tasks[rng.integers(len(self._tasks))].model_dump_json()
        for _ in range(MAX_DRAWS if self._scenes else 0):
            if task := self._generate(self._scenes[rng.integers(len(self._scenes))]):
                return task.model_dump_json()
        raise UserError(f"found no {self.split} task in AI2-THOR's {len(self._scenes)} free scenes")

    def _generate(self, scene: str) -> ThorTask | None:
        rng, (spots, things) = self.np_random, stage(self.pixels).survey(scene)
        things = [o for o in things if not self.common_sense or _need(o["objectType"]) in NEEDS]
        if not things:
            return None
        thing = things[rng.integers(len(things))]
        distances = np.linalg.norm(spots[:, ::2] - _spot(thing["position"]), axis=1)
        nearest, farthest = floor.START_DISTANCES
        starts = spots[(distances >= nearest) & (distances <= farthest)]
        if not len(starts):
            return None
        name = _need(thing["objectType"]) if self.common_sense else plain_name(thing["objectType"])
        position = dict(zip("xyz", starts[rng.integers(len(starts))].tolist(), strict=True))
        pose = {"position": position, "rotation": floor.TURN * int(rng.integers(4)), "horizon": 0}
        task = ThorTask(
            scene=scene,
            instruction=instruction_for(name, self.common_sense, self.split, rng),
            targetObjectType=thing["objectType"],
            target_position=thing["position"],
            agentPose=AgentPose.model_validate(pose),
        )
        return (
            task if _floor_of(task, spots).moves_left.get((0, 0), MOVES.stop) < MOVES.stop else None
        )

    def _load(self, level: str) -> None:
        self._task = task = ThorTask.model_validate_json(level)
        spots, things = stage(self.pixels).survey(task.scene)
        self.instruction, self._target = task.instruction, plain_name(task.target_type)
        self.pose, self._floor = _start(task), _floor_of(task, spots)
        largest = sorted(
            things, key=lambda o: -np.prod([*o["axisAlignedBoundingBox"]["size"].values()])
        )
        self._things = {
            plain_name(o["objectType"]): _spot(o["position"]) for o in largest[:MAX_THINGS]
        }
        self._things |= {self._target: (task.target_position.x, task.target_position.z)}
        self._height = task.agent_pose.position.y
        self._event = self._return()

    def _moved(self, action: int) -> Pose:
        name = ACTION_NAMES[action]
        if name.startswith("Move"):
            amount = {"moveMagnitude": floor.STEP}
        else:
            amount = {"degrees": floor.TURN if name.startswith("Rotate") else floor.TILT}
        self._return()
        self._event = self._step(name, **amount)  # a blocked one fails, and leaves the agent be
        agent = self._event.metadata["agent"]
        self._height, pitch = agent["position"]["y"], (agent["cameraHorizon"] + 180) % 360 - 180
        # Rounded, or noise in the last digits would count as a change of state.
        numbers = *_spot(agent["position"]), agent["rotation"]["y"], pitch
        x, z, heading, pitch = (round(number, 3) for number in numbers)
        return Pose(x, z, heading % 360, pitch)

    def _frame(self) -> Frame:
        return np.array(self._event.frame)  # the event's own is a view of a buffer that is reused

    def _return(self) -> Any:
        """Move the agent to this episode's pose, wherever another episode left it."""
        x, z, heading, pitch = self.pose
        return self._step(
            "TeleportFull",
            position={"x": x, "y": self._height, "z": z},
            rotation={"x": 0, "y": heading, "z": 0},
            horizon=pitch,
            standing=True,
            forceAction=True,
            raise_for_failure=True,
        )

    def _step(self, action: str, **arguments: Any) -> Any:
        return stage(self.pixels).step(self._task.scene, action, **arguments)


_tasks_in = cache(read_tasks)


def _need(object_type: str) -> str:
    return SAME_THINGS.get(name := plain_name(object_type), name)


def _spot(position: dict[str, float]) -> floor.Spot:
    return position["x"], position["z"]


def _start(task: ThorTask) -> Pose:
    pose, position = task.agent_pose, task.agent_pose.position
    return Pose(round(position.x, 3), round(position.z, 3), pose.heading % 360, pose.horizon)


def _floor_of(task: ThorTask, spots: Any) -> Floor:
    tree, target = KDTree(spots[:, ::2]), task.target_position
    return Floor(_start(task), (target.x, target.z), lambda p: np.less(tree.query(p)[0], NEAR))

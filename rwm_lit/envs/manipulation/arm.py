"""The skills, as waypoints for the arm's motors. Objects move only by being touched."""

import math
from typing import Any

import numpy as np
import sapien

from rwm_lit.envs.manipulation.scene import BASE, TableScene

HOME, HOVER = np.array([-0.12, 0.0, 0.22]), np.array([0, 0, 0.05])  # metres
CLEAR = 0.15  # the height at which it crosses the table, above a stack of two
OPEN, SHUT = 0.04, -0.01  # for each finger; aiming past shut gives the grip its force
SPEED, PUSH_SPEED, STRIDE = 0.012, 0.003, 0.05  # metres a step of 10 ms, and between waypoints
SETTLE, GRIP = 30, 25  # steps


class Arm:
    """It drives SAPIEN's own objects, since ManiSkill's `step` costs ten times the physics."""

    def __init__(self, world: TableScene, turned: bool) -> None:
        """A `turned` gripper opens along x, and so keeps clear of the cabinet."""
        self._physics, robot = world.scene.px, world.agent.robot._objs[0]
        self._model, self._joints = robot.create_pinocchio_model(), robot.active_joints
        self._tip = robot.links.index(world.agent.tcp._objs[0])
        self._down = [0, 0.5**0.5, 0.5**0.5, 0] if turned else [0, 1, 0, 0]
        self._angles = world.agent.keyframes["rest"].qpos.copy()
        self._at, self._angles = HOME, self._solve(HOME)
        robot.set_qpos(self._angles)
        self._drive(self._angles, steps=1)

    def pick(self, point: Any) -> None:
        self._grip(OPEN)
        self._visit(point, then=SHUT)

    def place(self, point: Any) -> None:
        self._visit(point, then=OPEN)

    def push(self, start: Any, end: Any) -> None:
        self._grip(SHUT)
        self._descend(start)
        self._move(end, PUSH_SPEED, settle=True)
        self._leave()

    def _visit(self, point: Any, then: float) -> None:
        self._descend(point)
        self._grip(then)
        self._leave()

    def _descend(self, point: Any) -> None:
        self._move(_raised(point), SPEED)
        self._move(point + HOVER, SPEED, settle=True)
        self._move(point, PUSH_SPEED, settle=True)

    def _leave(self) -> None:
        self._move(_raised(self._at), SPEED / 2)
        self._move(HOME, SPEED, settle=True)

    def _move(self, goal: Any, speed: float, settle: bool = False) -> None:
        """Move the gripper in a straight line."""
        distance = float(np.linalg.norm(goal - self._at))
        strides = math.ceil(distance / STRIDE)
        for point in np.linspace(self._at, goal, strides + 1)[1:]:
            self._drive(self._solve(point), math.ceil(distance / strides / speed))
        self._at = goal
        self._wait(SETTLE * settle)

    def _grip(self, width: float) -> None:
        if self._angles[-1] != width:
            self._drive(np.array([*self._angles[:-2], width, width]), steps=1)
            self._wait(GRIP)

    def _solve(self, point: Any) -> Any:
        goal, arm_only = BASE.inv() * sapien.Pose(point, self._down), [1] * 7 + [0, 0]
        angles, *_ = self._model.compute_inverse_kinematics(self._tip, goal, self._angles, arm_only)
        return np.array([*angles[:-2], *self._angles[-2:]])

    def _drive(self, angles: Any, steps: int) -> None:
        for targets in np.linspace(self._angles, angles, steps + 1)[1:].tolist():
            for joint, target in zip(self._joints, targets, strict=True):
                joint.set_drive_target(target)
            self._physics.step()
        self._angles = angles

    def _wait(self, steps: int) -> None:
        for _ in range(steps):
            self._physics.step()


def _raised(point: Any) -> Any:
    return np.array([*point[:2], max(CLEAR, point[2] + HOVER[2])])

"""The state and reward that both navigation simulators report."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import gymnasium

from rwm_lit.envs.navigation import floor
from rwm_lit.envs.navigation.floor import ACTION_NAMES, Floor, Pose, Spot
from rwm_lit.envs.simulated import SimulatedEnv
from rwm_lit.envs.task import Split
from rwm_lit.errors import UserError

IN_VIEW = 0.75  # metres that seeing the target is worth


class Situation(NamedTuple):
    instruction: str
    pose: Pose
    target: str
    things: Mapping[str, Spot]  # the target among them
    idle_actions: tuple[int, ...]  # blocked moves, and looks beyond the limit
    moves_left: int | None
    best_moves: tuple[int, ...]
    success: bool


class NavigationEnv(SimulatedEnv):
    """Beside the 1 for success, it pays for nearing the target and for bringing it into view."""

    action_names = ACTION_NAMES
    instruction: str
    pose: Pose
    _target: str
    _things: Mapping[str, Spot]
    _floor: Floor

    def __init__(
        self, split: Split, common_sense: bool, pixels: int, render_mode: str | None
    ) -> None:
        super().__init__(split, pixels, render_mode)
        self.common_sense = common_sense
        self.action_space = gymnasium.spaces.Discrete(len(ACTION_NAMES))

    def _act(self, action: int) -> float:
        if action not in range(len(ACTION_NAMES)):
            raise UserError(f"action is {action!r}; use 0 to {len(ACTION_NAMES) - 1}")
        before, self.pose = self._potential(), self._moved(int(action))
        return self._potential() - before

    def _potential(self) -> float:
        target = self._things[self._target]
        return IN_VIEW * self.pose.sees(target) - self.pose.distance(target)

    def _state(self) -> Situation:
        pose, distances, moves = self.pose, self._floor.moves_left, self._floor.moves(self.pose)
        left = distances.get(self._floor.cell(pose))
        best = tuple(move for move, cell in moves.items() if left and distances[cell] < left)
        success = pose.distance(self._things[self._target]) <= floor.SUCCESS_DISTANCE
        idle = [move for move in range(len(floor.MOVE_BEARINGS)) if move not in moves]
        idle += [
            ACTION_NAMES.index(k) for k, limit in floor.LOOK_LIMITS.items() if pose.pitch == limit
        ]
        things = dict(self._things)
        return Situation(
            self.instruction, pose, self._target, things, tuple(idle), left, best, success
        )

    @abstractmethod
    def _moved(self, action: int) -> Pose: ...

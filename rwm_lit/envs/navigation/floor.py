"""A navigator's geometry, in metres. At heading 0, x is to the right and z is ahead."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Spot = tuple[float, float]  # x, z
Cell = tuple[int, int]  # steps to the right of the start, and ahead of it

STEP, TURN, TILT = 0.5, 90, 30
SUCCESS_DISTANCE, START_DISTANCES, FIELD_OF_VIEW = 1.5, (2.5, 3.0), 100
LOOK_LIMITS = {"LookUp": -30, "LookDown": 60}
ACTION_NAMES = (
    *("MoveAhead", "MoveBack", "MoveRight", "MoveLeft"),
    *("RotateRight", "RotateLeft", "LookUp", "LookDown"),
)
MOVE_BEARINGS = 0, 180, 90, 270
REACH = 16  # steps from the start, beyond which the solver does not look
STEPS = {0: (0, 1), 90: (1, 0), 180: (0, -1), 270: (-1, 0)}  # by bearing from the first heading


class Pose(NamedTuple):
    x: float
    z: float
    heading: float  # degrees, clockwise
    pitch: float = 0  # degrees down

    def distance(self, spot: Spot) -> float:
        return math.dist((self.x, self.z), spot)

    def bearing(self, spot: Spot) -> float:
        degrees = math.degrees(math.atan2(spot[0] - self.x, spot[1] - self.z))
        return (degrees - self.heading + 180) % 360 - 180

    def sees(self, spot: Spot) -> bool:
        return abs(self.bearing(spot)) <= FIELD_OF_VIEW / 2


class Floor:
    """The cells that whole steps can reach from a start, and how far each is from success."""

    def __init__(
        self, start: Pose, target: Spot, is_free: Callable[[NDArray[np.float64]], NDArray[np.bool_]]
    ) -> None:
        """`is_free` takes [..., 2] spots. A step needs its middle and its end to be free."""
        self._start, angle = start, math.radians(start.heading)
        self._axes = STEP * np.array(
            [[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]
        )
        halves = np.arange(-2 * REACH, 2 * REACH + 1) / 2
        spots = np.stack(np.meshgrid(halves, halves, indexing="ij"), -1) @ self._axes + start[:2]
        free = np.pad(is_free(spots), 2).tolist()
        self.neighbours: dict[Cell, dict[int, Cell]] = {}
        cells = [(0, 0)]
        for i, j in cells:
            if (i, j) not in self.neighbours:
                a, b = 2 * (i + REACH + 1), 2 * (j + REACH + 1)
                self.neighbours[i, j] = {
                    bearing: (i + di, j + dj)
                    for bearing, (di, dj) in STEPS.items()
                    if free[a + di][b + dj] and free[a + 2 * di][b + 2 * dj]
                }
                cells += self.neighbours[i, j].values()
        near = (np.linalg.norm(spots[::2, ::2] - target, axis=-1) <= SUCCESS_DISTANCE).tolist()
        queue = [(i, j) for i, j in self.neighbours if near[i + REACH][j + REACH]]
        self.moves_left = dict.fromkeys(queue, 0)
        for cell in queue:
            for other in self.neighbours[cell].values():
                if other not in self.moves_left:
                    self.moves_left[other] = self.moves_left[cell] + 1
                    queue.append(other)

    def cell(self, pose: Pose) -> Cell:
        i, j = self._axes @ np.subtract(pose[:2], self._start[:2]) / STEP**2
        return round(i), round(j)

    def moves(self, pose: Pose) -> dict[int, Cell]:
        """Where each move that is not blocked leads."""
        turned = round((pose.heading - self._start.heading) / TURN) * TURN
        open_ways = self.neighbours.get(self.cell(pose), {})
        ways = {move: (turned + bearing) % 360 for move, bearing in enumerate(MOVE_BEARINGS)}
        return {move: open_ways[way] for move, way in ways.items() if way in open_ways}

    def moved(self, pose: Pose, action: int) -> Pose:
        name = ACTION_NAMES[action]
        if name.startswith("Rotate"):
            turn = TURN if name == "RotateRight" else -TURN
            return pose._replace(heading=(pose.heading + turn) % 360)
        if name.startswith("Look"):
            pitch = pose.pitch + (TILT if name == "LookDown" else -TILT)
            return pose._replace(
                pitch=min(max(pitch, LOOK_LIMITS["LookUp"]), LOOK_LIMITS["LookDown"])
            )
        if (cell := self.moves(pose).get(action)) is None:
            return pose
        x, z = (np.array(cell) @ self._axes + self._start[:2]).tolist()
        return pose._replace(x=x, z=z)

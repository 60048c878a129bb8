"""What each task puts on the table, when it is done, and a way to do it. All in millimetres."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from itertools import combinations
from typing import ClassVar, NamedTuple

import numpy as np

from rwm_lit.envs.actions import Skills
from rwm_lit.episode import Point

SKILLS = Skills(low=(-100, -200, 10), high=(150, 200, 200))
CUBE, APPLE = 40, 44  # a side, and a diameter
RED, GREEN, PURPLE = "red cube", "green cube", "purple cube"
# The drawer slides along y, out of a cabinet that stands just beyond the workspace.
CABINET_FRONT, DRAWER_INSIDE, DRAWER_TRAVEL = (25, -190, 30), (160, 130, 50), 130

Start = tuple[int, int, int]  # x, y, and yaw in degrees
Step = tuple[str, ...]  # a skill, and the names of its points


class Table(NamedTuple):
    """The state of a scene."""

    objects: Mapping[str, Point]
    held: str | None
    opening: int = 0  # how far the drawer stands out
    success: bool = False


class Goal(ABC):
    objects: ClassVar[tuple[str, ...]]
    area: ClassVar[tuple[tuple[int, int], tuple[int, int]]]  # where they start: low and high x, y
    targets: ClassVar[Mapping[str, Point]] = {}
    apart: ClassVar = 90  # at the start: room for open fingers

    def draw(self, rng: np.random.Generator) -> dict[str, Start] | None:
        low, high = (*self.area[0], 0), (*self.area[1], 89)
        starts = rng.integers(low, high, (len(self.objects), 3), endpoint=True).tolist()
        if any(math.dist(a[:2], b[:2]) < self.apart for a, b in combinations(starts, 2)):
            return None
        return dict(zip(self.objects, map(tuple, starts), strict=True))

    def landmarks(self, table: Table) -> dict[str, Point]:
        """The points that the prompt lists, by the names that it withholds."""
        return {**table.objects, **self.targets}

    def plan(self, table: Table) -> list[Step]:
        """The solver's remaining steps, which are empty once the task is done."""
        errands, steps = self.errands(table), list[Step]()
        for name, destination in errands:
            steps += [("pick", name), ("place", destination)]
        if errands and table.held == errands[0][0]:
            return steps[1:]
        return [("place", table.held), *steps] if table.held else steps

    def moves_left(self, table: Table) -> int | None:
        return len(self.plan(table))

    @abstractmethod
    def errands(self, table: Table) -> list[tuple[str, str]]:
        """In order, each object that is not yet where it belongs, and the landmark for it."""


class Place(Goal):
    objects, area = (RED, GREEN), ((-100, -100), (0, 100))
    targets: ClassVar[Mapping[str, Point]] = {
        "left target": (80, -100, 0),
        "right target": (80, 100, 0),
    }

    def errands(self, table: Table) -> list[tuple[str, str]]:
        return [
            (name, target)
            for name, target in zip(self.objects, self.targets, strict=True)
            if name == table.held
            or math.dist(table.objects[name][:2], self.targets[target][:2]) > 50
        ]


class Stack(Goal):
    objects, area = (RED, GREEN, PURPLE), ((-100, -200), (150, 200))
    apart = 135  # room for the whole hand, beside a stack

    def errands(self, table: Table) -> list[tuple[str, str]]:
        def rests(upper: str, lower: str) -> bool:
            a, b = table.objects[upper], table.objects[lower]
            above = math.dist(a[:2], b[:2]) <= 20 and a[2] - b[2] > CUBE / 2
            return above and table.held not in (upper, lower)

        both = [(RED, GREEN), (PURPLE, RED)]
        return both if not rests(RED, GREEN) else [] if rests(PURPLE, RED) else both[1:]


class Align(Goal):
    objects, area = (RED, GREEN), ((100, -200), (150, 200))
    targets: ClassVar[Mapping[str, Point]] = {
        "line's left": (0, -100, 0),
        "line's right": (0, 100, 0),
    }

    def errands(self, table: Table) -> list[tuple[str, str]]:
        return [
            (name, target)
            for name, target in zip(self.objects, self.targets, strict=True)
            for x, _, z in [table.objects[name]]
            if name == table.held or abs(x) > 10 or z > CUBE * 0.75
        ]


class Drawer(Goal):
    objects, area = ("apple",), ((-80, 60), (130, 180))

    def landmarks(self, table: Table) -> dict[str, Point]:
        x, front, z = CABINET_FRONT
        inside = x, front + table.opening - DRAWER_INSIDE[1] // 2, 5
        fixtures = {"drawer": inside, "handle": (x, front + table.opening + 15, z)}
        return {**table.objects, **fixtures, "cabinet": CABINET_FRONT}

    def plan(self, table: Table) -> list[Step]:
        return super().plan(table) + [("push", "handle", "cabinet")] * (table.opening > 20)

    def moves_left(self, table: Table) -> int | None:
        shut_too_soon = self.errands(table) and table.opening < DRAWER_TRAVEL / 2
        return None if shut_too_soon else super().moves_left(table)

    def errands(self, table: Table) -> list[tuple[str, str]]:
        x, y, z = np.subtract(table.objects["apple"], self.landmarks(table)["drawer"]).tolist()
        width, depth, height = DRAWER_INSIDE
        inside = abs(x) < width / 2 and abs(y) < depth / 2 and z < height
        return [] if inside and not table.held else [("apple", "drawer")]


GOALS: dict[str, Goal] = {"place": Place(), "stack": Stack(), "drawer": Drawer(), "align": Align()}

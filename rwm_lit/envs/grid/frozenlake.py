"""FrozenLake on random lakes, with Gymnasium's own dynamics and pictures."""

import os
import textwrap
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from gymnasium.envs.toy_text import frozen_lake
from PIL import Image

from rwm_lit.envs.grid.board import ACTIONS, Cell, neighbour, solve
from rwm_lit.envs.grid.env import GridEnv, RowError, level_rows
from rwm_lit.envs.grid.level_notation import LAKE_SYMBOLS, lake_rows, plain_level
from rwm_lit.envs.task import Split
from rwm_lit.episode import Frame
from rwm_lit.errors import UserError

GYMNASIUM_ACTIONS = (frozen_lake.UP, frozen_lake.DOWN, frozen_lake.LEFT, frozen_lake.RIGHT)
SIDEWAYS = ((2, 3), (2, 3), (0, 1), (0, 1))


class Lake(NamedTuple):
    rows: tuple[str, ...]
    player: Cell
    slippery: bool

    @classmethod
    def at_start(cls, rows: Sequence[str], slippery: bool) -> Lake:
        return cls(tuple(rows), divmod("".join(rows).index("S"), len(rows[0])), slippery)

    @classmethod
    def parse(cls, level: str, slippery: bool) -> Lake:
        rows = level_rows(textwrap.dedent(level), "SFHG")
        if uneven := [i for i, row in enumerate(rows) if len(row) != len(rows[0])]:
            raise RowError("the lake's rows differ in length", uneven[0])
        if level.count("S") != 1 or "G" not in level:
            raise UserError("a lake needs exactly one S and at least one G")
        return cls.at_start(rows, slippery)

    @property
    def shape(self) -> Cell:
        return len(self.rows), len(self.rows[0])

    @property
    def text(self) -> str:
        return "\n".join(self.rows)

    @property
    def map(self) -> str:
        return self.text.replace("S", "F")

    @property
    def solved(self) -> bool:
        return self.rows[self.player[0]][self.player[1]] == "G"

    @property
    def lost(self) -> bool:
        return self.rows[self.player[0]][self.player[1]] == "H"

    def cells(self, letter: str) -> list[Cell]:
        width = len(self.rows[0])
        return [divmod(i, width) for i, found in enumerate("".join(self.rows)) if found == letter]

    def moved(self, action: int) -> Lake:
        row, column = neighbour(self.player, action)
        inside = 0 <= row < len(self.rows) and 0 <= column < len(self.rows[0])
        return Lake(self.rows, (row, column), self.slippery) if inside else self

    def outcomes(self, action: int) -> list[Lake]:
        moves = (action, *SIDEWAYS[action]) if self.slippery else (action,)
        return [self.moved(move) for move in moves]


def blind_policy(lake: Any) -> list[tuple[int]]:
    """Walk towards the goal as if there were no holes."""
    goals: list[Cell] = lake.cells("G")

    def distance(cell: Cell) -> int:
        return min(abs(cell[0] - row) + abs(cell[1] - column) for row, column in goals)

    return [(a,) for a in ACTIONS if distance(neighbour(lake.player, a)) < distance(lake.player)]


class FrozenLakeEnv(GridEnv[Lake]):
    def __init__(
        self,
        split: Split = "train",
        size: int = 4,
        min_moves: int = 1,
        max_moves: int = 4,
        hole_probability: float = 0.2,
        slippery: bool = False,
        tile_pixels: int = 64,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(split, size, range(min_moves, max_moves + 1), tile_pixels, render_mode)
        self.hole_probability, self.slippery = hole_probability, slippery

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Frame, dict[str, Any]]:
        result = super().reset(seed=seed, options=options)
        self._dynamics = frozen_lake.FrozenLakeEnv(
            desc=list(self.board.rows), is_slippery=self.slippery
        )
        self._dynamics.np_random = self.np_random
        self._dynamics.reset()
        return result

    def _play(self, action: int) -> Lake:
        state = self._dynamics.step(GYMNASIUM_ACTIONS[action])[0]
        return self.board._replace(player=divmod(state, len(self.board.rows[0])))

    def _generate(self) -> Lake | None:
        cells = [
            "H" if u < self.hole_probability else "F" for u in self.np_random.random(self.size**2)
        ]
        start, goal = self.np_random.permutation(len(cells))[:2]
        cells[start], cells[goal] = "S", "G"
        rows = ["".join(cells[i : i + self.size]) for i in range(0, len(cells), self.size)]
        lake = Lake.at_start(rows, self.slippery)
        return lake if len(solve(lake, self.moves[-1]) or ()) in self.moves else None

    def parse(self, level: str) -> Lake:
        return Lake.parse(plain_level(level, lake_rows, LAKE_SYMBOLS), self.slippery)

    def _tiles(self) -> list[list[Frame]]:
        rows, player, shape = self.board.rows, self.board.player, self.board.shape
        return [
            [
                _tile(shape, (y, x), letter, (y, x) == player, self.tile_pixels)
                for x, letter in enumerate(row)
            ]
            for y, row in enumerate(rows)
        ]


@lru_cache(maxsize=8192)
def _tile(shape: Cell, cell: Cell, letter: str, occupied: bool, pixels: int) -> Frame:
    """One cell, cut from Gymnasium's picture. Joining tiles is far quicker than drawing frames."""
    painter = _painter(shape)
    painter.desc[:] = b"H"  # which also hides the player wherever else it stands
    painter.desc[cell] = letter.encode()
    index = cell[0] * shape[1] + cell[1]
    painter.s = index if occupied else (index + 1) % painter.desc.size
    width, height = painter.cell_size
    frame = painter.render()[cell[0] * height :, cell[1] * width :][:height, :width]
    return np.asarray(Image.fromarray(frame).resize((pixels, pixels), Image.Resampling.BOX))


@lru_cache(maxsize=8)
def _painter(shape: Cell) -> Any:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    import pygame

    painter: Any = frozen_lake.FrozenLakeEnv("rgb_array", ["S" * shape[1]] * shape[0])
    # Given a surface, Gymnasium does not start SDL's video, which complains without a screen.
    painter.window_surface = pygame.Surface(painter.window_size)
    return painter

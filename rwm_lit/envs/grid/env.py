"""A Gymnasium environment over boards, whose levels are split by their maps."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Any

import gymnasium
import numpy as np

from rwm_lit.config import MAX_BOARD_SIZE
from rwm_lit.envs.grid.board import ACTION_NAMES, Board
from rwm_lit.envs.task import Split, checked_split, frame_space, split_of
from rwm_lit.episode import Frame
from rwm_lit.errors import UserError

MAX_DRAWS = 10_000


class RowError(UserError):
    def __init__(self, message: str, row: int) -> None:
        super().__init__(message)
        self.row = row  # counted from 0


def level_rows(level: str, symbols: str) -> list[str]:
    """The rows of a level given as text, checked for size and unknown symbols."""
    rows = [row.rstrip() for row in level.splitlines() if row.strip()]
    if not rows or max(len(rows), *map(len, rows)) > MAX_BOARD_SIZE:
        raise UserError(f"a level needs 1 to {MAX_BOARD_SIZE} rows and columns")
    for number, row in enumerate(rows, 1):
        if unknown := set(row) - set(symbols):
            cause = f"row {number} of the level has {min(unknown)!r}; use only {symbols!r}"
            raise RowError(cause, number - 1)
    return rows


class GridEnv[BoardT: Board](gymnasium.Env[Frame, Any], ABC):
    """Observations are frames. The reward is 1 on success, which `info["success"]` also reports."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012
    action_names = ACTION_NAMES
    # Runs of format 1 split by the whole start, so their held-out starts occur inside training.
    split_by_start = False
    held_out: Collection[str] = ()  # maps that the generator must not give
    board: BoardT

    def __init__(
        self, split: Split, size: int, moves: range, tile_pixels: int, render_mode: str | None
    ) -> None:
        self.split, self.size, self.moves = checked_split(split), size, moves
        self.tile_pixels, self.render_mode = tile_pixels, render_mode
        self.action_space = gymnasium.spaces.Discrete(len(ACTION_NAMES))
        self.observation_space = frame_space((size * tile_pixels, size * tile_pixels, 3))
        self._own_levels: Sequence[BoardT] = ()
        self._frame_cells = 0

    def use_levels(self, boards: Sequence[BoardT], frame_cells: int) -> None:
        """Draw levels from these, if any. With `frame_cells`, frames are padded to a square."""
        self._own_levels, self._frame_cells = boards, frame_cells

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Frame, dict[str, Any]]:
        super().reset(seed=seed)
        level = (options or {}).get("level")
        self.board = self._draw_level() if level is None else self.parse(level)
        self.level, frame = self.board.text, self._frame()
        if frame.shape != self.observation_space.shape:
            self.observation_space = frame_space(frame.shape)
        return frame, {"success": self.board.solved}

    def step(self, action: int) -> tuple[Frame, float, bool, bool, dict[str, Any]]:
        if action not in range(len(ACTION_NAMES)):
            raise UserError(f"action is {action!r}; use 0 to {len(ACTION_NAMES) - 1}")
        self.board = self._play(int(action))
        success = self.board.solved
        ended = success or self.board.lost
        return self._frame(), float(success), ended, False, {"success": success}

    def render(self) -> Any:
        return self._frame() if self.render_mode == "rgb_array" else None

    def _draw_level(self) -> BoardT:
        if self._own_levels:
            return self._own_levels[int(self.np_random.integers(len(self._own_levels)))]
        for _ in range(MAX_DRAWS):
            board = self._generate()
            if not board or board.map in self.held_out:
                continue
            if split_of(board.text if self.split_by_start else board.map) == self.split:
                return board
        raise UserError(
            f"found no {self.split} level of size {self.size} that takes {self.moves[0]} to "
            f"{self.moves[-1]} moves in {MAX_DRAWS:,} draws; loosen the settings under data.env"
        )

    def _frame(self) -> Frame:
        tiles = np.array(self._tiles())  # [rows, columns, y, x, 3]
        if self._frame_cells:
            missing = [(0, self._frame_cells - cells) for cells in tiles.shape[:2]]
            tiles = np.pad(tiles, [*missing, (0, 0), (0, 0), (0, 0)])
        return tiles.swapaxes(1, 2).reshape(len(tiles) * self.tile_pixels, -1, 3)

    def _play(self, action: int) -> BoardT:
        return self.board.moved(action)

    @abstractmethod
    def _generate(self) -> BoardT | None:
        """One attempt to generate a level whose shortest solution lies in `self.moves`."""

    @abstractmethod
    def parse(self, level: str) -> BoardT: ...

    @abstractmethod
    def _tiles(self) -> list[list[Frame]]: ...

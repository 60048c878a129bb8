"""Reading collections of levels as people keep them."""

import textwrap
from collections.abc import Callable
from itertools import islice
from pathlib import Path

from rwm_lit.config import MAX_BOARD_SIZE, MAX_LEVEL_BYTES
from rwm_lit.envs.grid.board import ACTIONS, Board, neighbour
from rwm_lit.envs.grid.env import RowError
from rwm_lit.envs.grid.frozenlake import Lake
from rwm_lit.envs.grid.level_notation import RowReader, blocks_in, lake_rows, sokoban_rows
from rwm_lit.envs.grid.sokoban import Room
from rwm_lit.errors import UserError, log

MAX_LEVELS = 100_000
NAMED_LINES = 10  # of levels that are left out


def read_rooms(path: Path) -> list[Room]:
    return _read(path, sokoban_rows, _enclosed_room)


def read_lakes(path: Path, slippery: bool) -> list[Lake]:
    return _read(path, lake_rows, lambda text: Lake.parse(text, slippery))


def _read[BoardT: Board](
    path: Path, rows_in: RowReader, parse: Callable[[str], BoardT]
) -> list[BoardT]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_LEVEL_BYTES + 1)
    except OSError as error:
        raise UserError(
            f"cannot read {path}: {error.strerror}; "
            "give its present path as data.env.levels, val_levels or test_levels"
        ) from error
    if len(data) > MAX_LEVEL_BYTES:
        raise UserError(f"{path} is larger than the limit of {MAX_LEVEL_BYTES // 2**20} MiB")
    # Only titles and comments may hold more than ASCII, so their encoding does not matter.
    blocks = list(islice(blocks_in(data.decode("utf-8-sig", "replace"), rows_in), MAX_LEVELS + 1))
    if len(blocks) > MAX_LEVELS:
        raise UserError(f"{path} holds more than the limit of {MAX_LEVELS:,} levels")
    if not blocks:
        raise UserError(f"{path} holds no level for this task; it must be plain text in UTF-8")
    levels, left_out = [], list[str]()
    for block in blocks:
        rows = [row.text for _, row in block]
        if max(len(rows), *map(len, rows)) > MAX_BOARD_SIZE:
            left_out.append(f"line {block[0][0]} (over {MAX_BOARD_SIZE} rows or columns)")
            continue
        try:
            level = parse("\n".join(rows))
        except UserError as error:
            line = block[error.row if isinstance(error, RowError) else 0][0]
            raise UserError(f"{path}, line {line}: {error}") from error
        if level.solved:
            left_out.append(f"line {block[0][0]} (solved already)")
        else:
            levels.append(level)
    named = ", ".join(left_out[:NAMED_LINES] + ["..."] * (len(left_out) > NAMED_LINES))
    if not levels:
        raise UserError(f"{path} holds no level that can be played: {named}")
    if left_out:
        log.warning("%s: leaving out %d of %d levels: %s", path, len(left_out), len(blocks), named)
    return levels


def _enclosed_room(text: str) -> Room:
    """Parse a room. Cells outside its walls become wall, so padding makes no difference."""
    room = Room.parse(textwrap.dedent(text))
    rows, inside, queue = textwrap.dedent(text).split("\n"), {room.player}, [room.player]
    for cell in queue:
        for y, x in (neighbour(cell, action) for action in ACTIONS):
            if not (0 <= y < len(rows) and 0 <= x < len(rows[y])):
                raise RowError("the level's wall has a gap here", cell[0])
            if (y, x) in room.floor and (y, x) not in inside:
                inside.add((y, x))
                queue.append((y, x))
    return room._replace(floor=frozenset(inside | room.boxes | room.targets))

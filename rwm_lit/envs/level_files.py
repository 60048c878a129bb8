"""Reading collections of levels as people keep them."""

import re
import textwrap
from collections.abc import Callable, Iterator
from itertools import groupby, islice
from pathlib import Path

from rwm_lit.envs.board import ACTIONS, neighbour
from rwm_lit.envs.frozenlake import Lake
from rwm_lit.envs.grid import BoardT, RowError
from rwm_lit.envs.sokoban import Room
from rwm_lit.errors import UserError

MAX_BYTES, MAX_LEVELS = 2**26, 100_000
SOKOBAN_SYMBOLS, LAKE_SYMBOLS = frozenset("#@+$*. "), frozenset("SFHG")
NOT_LAKE = re.compile(r"""[\s"',\[\]]""")  # maps are often pasted as a Python list

# From a line to its row. The flag is false for a line that only looks like one.
RowReader = Callable[[str], tuple[str, bool] | None]


def read_rooms(path: Path) -> list[Room]:
    return _read(path, _sokoban_row, _enclosed_room)


def read_lakes(path: Path, slippery: bool) -> list[Lake]:
    return _read(path, _lake_row, lambda text: Lake.parse(text, slippery))


def _read(path: Path, row_of: RowReader, parse: Callable[[str], BoardT]) -> list[BoardT]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"cannot read the levels in {path}: {error.strerror}") from error
    if len(data) > MAX_BYTES:
        raise UserError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB")
    # Only titles and comments may hold more than ASCII, so their encoding does not matter.
    blocks = list(islice(_blocks(data.decode("utf-8-sig", "replace"), row_of), MAX_LEVELS + 1))
    if len(blocks) > MAX_LEVELS:
        raise UserError(f"{path} holds more than the limit of {MAX_LEVELS:,} levels")
    if not blocks:
        raise UserError(f"{path} holds no level for this task; it must be plain text in UTF-8")
    levels = []
    for line, text in blocks:
        try:
            levels.append(parse(text))
        except UserError as error:
            line += error.row if isinstance(error, RowError) else 0
            raise UserError(f"{path}, line {line}: {error}") from error
    return levels


def _blocks(text: str, row_of: RowReader) -> Iterator[tuple[int, str]]:
    """Each run of rows, with its first line's number. A lookalike among rows is a mistyped row."""
    rows = enumerate(map(row_of, re.split(r"\r\n?|\n", text)), 1)
    for are_rows, run in groupby(rows, key=lambda numbered: numbered[1] is not None):
        found = [(number, *row) for number, row in run if row] if are_rows else []
        if any(certain for *_, certain in found):
            yield found[0][0], "\n".join(row for _, row, _ in found)


def _sokoban_row(line: str) -> tuple[str, bool] | None:
    row = re.sub(r"[-_\N{NO-BREAK SPACE}]", " ", line.partition(";")[0]).rstrip()
    inner = row.strip()
    if "#" in row and SOKOBAN_SYMBOLS.issuperset(row):
        return row, True
    if inner[:1] not in ("#", "*"):
        return None
    # A comment may start with #, too. It has a word in it, or it is no closed row of a room.
    closed = inner[-1] in "#*" and not re.search(r"[^\W\d_]{3}", inner)
    return (row, False) if closed else None


def _lake_row(line: str) -> tuple[str, bool] | None:
    row = NOT_LAKE.sub("", re.split("[#;]", line, maxsplit=1)[0]).upper()
    known = sum(letter in LAKE_SYMBOLS for letter in row)
    return (row, known == len(row)) if row and 2 * known >= len(row) else None


def _enclosed_room(text: str) -> Room:
    """What lies outside the walls becomes wall, so that ragged and padded rows give one room."""
    room = Room.parse(textwrap.dedent(text))
    rows, inside, queue = textwrap.dedent(text).split("\n"), {room.player}, [room.player]
    for cell in queue:
        for y, x in (neighbour(cell, action) for action in ACTIONS):
            if not (0 <= y < len(rows) and 0 <= x < len(rows[y])):
                raise RowError("the level's wall has a gap here", cell[0])
            if (y, x) in room.floor and (y, x) not in inside:
                inside.add((y, x))
                queue.append((y, x))
    if room.solved:
        raise UserError("every box of the level is on a target already")
    return room._replace(floor=frozenset(inside | room.boxes | room.targets))

"""Reading collections of levels as people keep them."""

import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

from rwm_lit.envs.board import ACTIONS, neighbour
from rwm_lit.envs.frozenlake import Lake
from rwm_lit.envs.grid import BoardT, RowError
from rwm_lit.envs.sokoban import Room
from rwm_lit.errors import UserError

MAX_BYTES, MAX_LEVELS = 2**26, 100_000
SOKOBAN_SYMBOLS, LAKE_SYMBOLS = frozenset("#@+$*. "), frozenset("SFHG")
RULE = re.compile(r"\s*(\*+|#\s+-{3,})\s*")  # a line drawn between levels
RUN_LENGTHS = re.compile(r"[\d#@+$*.| ]+")
# Maps are often pasted as Python lists: a string, which may be a dict's key, or a list's end.
IN_A_LIST = re.compile(r"""["']([^"']*)["'](\s*:)?|\]""")


class Row(NamedTuple):
    text: str
    certain: bool  # or else it only looks like one, and is a mistyped row if it stands among rows


RowReader = Callable[[str], Sequence[Row | None]]  # from a line; None is anything between levels


def read_rooms(path: Path) -> list[Room]:
    return _read(path, _sokoban_rows, _enclosed_room)


def read_lakes(path: Path, slippery: bool) -> list[Lake]:
    return _read(path, _lake_rows, lambda text: Lake.parse(text, slippery))


def _read(path: Path, rows_in: RowReader, parse: Callable[[str], BoardT]) -> list[BoardT]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(
            f"cannot read {path}: {error.strerror}; "
            "give its present path as data.env.levels, val_levels or test_levels"
        ) from error
    if len(data) > MAX_BYTES:
        raise UserError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB")
    # Only titles and comments may hold more than ASCII, so their encoding does not matter.
    blocks = list(islice(_blocks(data.decode("utf-8-sig", "replace"), rows_in), MAX_LEVELS + 1))
    if len(blocks) > MAX_LEVELS:
        raise UserError(f"{path} holds more than the limit of {MAX_LEVELS:,} levels")
    if not blocks:
        raise UserError(f"{path} holds no level for this task; it must be plain text in UTF-8")
    levels = []
    for block in blocks:
        try:
            levels.append(parse("\n".join(row.text for _, row in block)))
        except UserError as error:
            line = block[error.row if isinstance(error, RowError) else 0][0]
            raise UserError(f"{path}, line {line}: {error}") from error
    return levels


def _blocks(text: str, rows_in: RowReader) -> Iterator[list[tuple[int, Row]]]:
    """Each run of rows, with their line numbers."""
    lines = enumerate(re.split(r"\r\n?|\n", text), 1)
    rows = ((number, row) for number, line in lines for row in rows_in(line))
    for _, run in groupby(rows, key=lambda numbered: numbered[1] is None):
        block = [(number, row) for number, row in run if row]
        if any(row.certain for _, row in block):
            yield block


def _sokoban_rows(line: str) -> list[Row | None]:
    line = line.partition(";")[0]
    row = re.sub(r"[-_\N{NO-BREAK SPACE}]", " ", line).rstrip()
    if "#" not in row or RULE.fullmatch(line):
        return [None]
    if SOKOBAN_SYMBOLS.issuperset(row):  # walls alone may be decoration
        return [Row(row, certain=bool(row.strip("# ")))]
    if RUN_LENGTHS.fullmatch(row) and re.search(r"\d#", row):  # to be refused, and not skipped
        return [Row(row, certain=True)]
    # A comment may start with #, too. It has a word in it, or it is no closed row of a room.
    closed = row.lstrip()[0] in "#*" and row[-1] in "#*" and not re.search(r"[^\W\d_]{3}", row)
    return [Row(row, certain=False) if closed else None]


def _lake_rows(line: str) -> list[Row | None]:
    line = re.split("[#;]", line, maxsplit=1)[0]
    listed = [None if not m[1] or m[2] else _lake_row(m[1]) for m in IN_A_LIST.finditer(line)]
    return listed or [_lake_row(line)]


def _lake_row(text: str) -> Row | None:
    row = re.sub(r"[\s,]", "", text).upper()
    known = sum(letter in LAKE_SYMBOLS for letter in row)
    looks_like_one = 2 * known >= len(row) > 0 or re.match(r"\s*[SFHG]{2,}\b", text)
    return Row(row, certain=known == len(row)) if looks_like_one else None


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

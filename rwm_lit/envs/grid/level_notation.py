"""Which lines of a level file are rows of a board, in the notations that people use."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, takewhile
from typing import NamedTuple

from rwm_lit.config import MAX_BOARD_SIZE

SOKOBAN_SYMBOLS, LAKE_SYMBOLS = frozenset("#@+$*. "), frozenset("SFHG")
RULE = re.compile(r"\s*(\*+|#\s+-{3,})\s*")  # a line drawn between levels
NOTED_ROW = re.compile(r"( *#[#@+$*. ]*#)\s+[^#@+$*.\s][^#]*$")
RUN_LENGTHS = re.compile(r"(?=.*(?:\d[#(]|\|))[\d#@+$*.|() ]+")
RUN = re.compile(r"(\d*)\(([^()]*)\)|(\d+)([^\d()])")
# Maps are often pasted as Python lists: a string, which may be a dict's key, or a list's end.
IN_A_LIST = re.compile(r"""["']([^"']*)["'](\s*:)?|\]""")


class Row(NamedTuple):
    text: str
    certain: bool  # or else it only looks like one, and is a mistyped row if it stands among rows


RowReader = Callable[[str], Sequence[Row | None]]  # from a line; None is anything between levels


def blocks_in(text: str, rows_in: RowReader) -> Iterator[list[tuple[int, Row]]]:
    """Each run of rows, with their line numbers."""
    lines = enumerate(re.split(r"\r\n?|\n", text), 1)
    rows = ((number, row) for number, line in lines for row in rows_in(line))
    for _, run in groupby(rows, key=lambda numbered: numbered[1] is None):
        block = [(number, row) for number, row in run if row]
        # One doubtful line alone is a title or a rule, but three are a level in another notation,
        # unless they are a title in a box.
        texts = {row.text.strip() for _, row in block}
        boxed = len(texts) <= 2 and all(" " in text or len(set(text)) == 1 for text in texts)
        if any(row.certain for _, row in block) or (len(block) > 2 and not boxed):
            yield block


def plain_level(text: str, rows_in: RowReader, symbols: frozenset[str]) -> str:
    """A level's bare rows. Text that holds no one level is left for the board to refuse."""
    if symbols.issuperset(text.replace("\n", "")):
        return text
    blocks = list(blocks_in(text, rows_in))
    return "\n".join(row.text for _, row in blocks[0]) if len(blocks) == 1 else text


def sokoban_rows(line: str) -> list[Row | None]:
    """The rows that a line holds, with None for anything that separates levels."""
    line = line.partition(";")[0]
    row = re.sub(r"[-_\N{NO-BREAK SPACE}]", " ", line).rstrip()
    if "#" not in row or RULE.fullmatch(line):
        return [None]
    if SOKOBAN_SYMBOLS.issuperset(row):  # walls alone may be decoration
        return [Row(row, certain=bool(row.strip("# ")))]
    if RUN_LENGTHS.fullmatch(row):
        return [Row(part, certain=True) for part in _expanded(row).rstrip("|").split("|")]
    if (noted := NOTED_ROW.match(row)) and noted[1].strip("# "):
        return [Row(noted[1], certain=True)]
    # A comment may start with #, too. It has a word in it, or it is no closed row of a room.
    closed = row.lstrip()[0] in "#*" and row[-1] in "#*" and not re.search(r"[^\W\d_]{3}", row)
    return [Row(row, certain=False) if closed else None]


def _expanded(text: str) -> str:
    """Run-length encoding, as in `3#2(-$)|`. What is too long for a board is cut, but stays so."""
    most = (MAX_BOARD_SIZE + 2) ** 2

    def repeated(run: re.Match[str]) -> str:
        count = min(int((run[1] or run[3] or "1")[:4]), MAX_BOARD_SIZE + 1)
        return ((run[2] or run[4] or "") * count)[:most]

    for _ in range(MAX_BOARD_SIZE):  # a pass for each level of brackets
        text = RUN.sub(repeated, text[:most])
    return text


def lake_rows(line: str) -> list[Row | None]:
    """The rows that a line holds, with None for anything that separates levels."""
    line = re.split("[#;]", line, maxsplit=1)[0]
    if re.search("""["']""", line) and (strings := list(IN_A_LIST.finditer(line))):
        return [row for m in strings for row in (_words(m[1]) if m[1] and not m[2] else [None])]
    # YAML: `- ` opens a row, and `- - ` or a key before it opens a level too.
    item = (line := line.partition("(")[0]).lstrip(" \t-")
    key, _, value = item.rpartition(":")
    opens = bool(key) or line.removesuffix(item).count("-") > 1
    return [*[None] * opens, *_words(value.strip(" \t[],"))]


def _words(text: str) -> list[Row | None]:
    words = [word for word in re.split(r"[\s,/|]+", text) if word]
    if all(len(word) == 1 for word in words):  # a row's letters, set apart
        return [_lake_row("".join(words))]
    if len(words) > 1 and all(_lake_row(word) and len(word) == len(words[0]) for word in words):
        return [None, *map(_lake_row, words), None]  # a whole lake on one line
    # A note may follow a row. A title's first word has small letters, as in "Fig 1".
    if len(letters := list(takewhile(LAKE_SYMBOLS.__contains__, words))) > 1:
        return [_lake_row("".join(letters))]
    plain = words[0].isupper() or LAKE_SYMBOLS.issuperset(words[0].upper())
    title = len(words) > 1 and not (plain and len(words[0]) > 1)
    if not title and len(words) > 1 and LAKE_SYMBOLS.issuperset(words[1]):
        return [Row(text.strip(), certain=False)]  # a stray space, or rows of unequal length
    return [None if title else _lake_row(words[0])]


def _lake_row(word: str) -> Row | None:
    others = [letter for letter in word.upper() if letter not in LAKE_SYMBOLS]
    if word and {*others} <= {*"._"} and len(others) < len(word):  # dots would be its ice
        return Row(word.upper(), certain=True)
    # One other letter, however often it stands, is a row's mistake. Several make a word.
    mistyped = len(set(others)) == 1 and len(word) > 2 and word.isalpha()
    return Row(word.upper(), False) if mistyped or 0 < 2 * len(others) <= len(word) else None

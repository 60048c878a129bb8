"""What an agent can do in one turn, and how that is written and read."""

import math
import re
import string
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from rwm_lit.episode import Point, Skill
from rwm_lit.errors import UserError

MAX_CANDIDATES = 128  # SCR scores every one
BETWEEN_MOVES = re.compile(r"[,;\s]|->|\b(?:and|then)\b")
MARKS = string.whitespace + string.punctuation
NUMBER = re.compile(r"(?<![\w.])(?:[-+] ?)?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?")
DASHES = str.maketrans("\N{MINUS SIGN}\N{EN DASH}", "--")


def numbers_in(text: str) -> list[float]:
    """Digits that end a label, as in `x1=`, are no number."""
    return [float(n.replace(" ", "")) for n in NUMBER.findall(text.casefold().translate(DASHES))]


def written(numbers: Sequence[int]) -> str:
    return f"({', '.join(map(str, numbers))})"


class Moves:
    """Named moves, up to `per_turn` at a time. An action is an index into `sequences`."""

    def __init__(self, moves: Sequence[str], per_turn: int = 1) -> None:
        self.moves, self.per_turn = moves, per_turn
        self._by_key = {_key(name): i for i, name in enumerate(moves)}
        if len(moves) < 2:
            raise UserError("data.env.actions needs at least two names")
        for move, name in enumerate(moves):
            if not _key(name) or re.search("[<,]", name) or self._by_key[_key(name)] != move:
                raise UserError(
                    f"data.env.actions has {name!r}; names must differ in their letters or digits, "
                    "and hold no comma or <"
                )
        lengths = range(1, per_turn + 1)
        if per_turn > 1 and sum(len(moves) ** n for n in lengths) > MAX_CANDIDATES:
            raise UserError(
                f"data.env.actions_per_turn is {per_turn}; with {len(moves)} actions that makes "
                f"more than the limit of {MAX_CANDIDATES} sequences"
            )
        self.sequences = [s for n in lengths for s in product(range(len(moves)), repeat=n)]
        self.names = [", ".join(moves[move] for move in sequence) for sequence in self.sequences]
        self.indices = {sequence: i for i, sequence in enumerate(self.sequences)}

    def parse(self, answer: str) -> int | None:
        """Whatever its case, its spacing and the punctuation around it."""
        answer = answer.strip(MARKS).casefold()
        parts = BETWEEN_MOVES.split(answer) if self.per_turn > 1 else [answer]
        moves = (self._by_key.get(key, -1) for key in map(_key, parts) if key)
        return self.indices.get(tuple(moves))

    def text(self, action: Any) -> str:
        return str(self.names[action])

    def steps(self, action: Any) -> Sequence[int]:
        """What the environment is given, in order."""
        return tuple(self.sequences[action])


def _key(name: str) -> str:
    return re.sub(r"[\s_]", "", name.strip(MARKS).casefold())


@dataclass(frozen=True)
class Skills:
    """Skills at points in a box-shaped workspace, in millimetres."""

    low: Point
    high: Point

    POINTS = {"pick": 1, "place": 1, "push": 2}  # noqa: RUF012
    moves, per_turn = tuple(POINTS), 1

    @property
    def diagonal(self) -> float:
        return math.dist(self.low, self.high)

    def skill(self, name: str, numbers: Sequence[float]) -> Skill:
        clipped = np.clip(np.reshape(numbers, (-1, 3)), self.low, self.high)
        return Skill(name, tuple(clipped.round().astype(int).flatten().tolist()))

    def parse(self, answer: str) -> Skill | None:
        """One skill with just its own count of numbers, which are rounded and clipped."""
        name = re.match(
            r"[\W_]*(?:action\W+)?(pick|place|push)(?![a-z])", answer := answer.casefold()
        )
        if not name or re.search("pick|place|push", rest := answer[name.end() :]):
            return None
        numbers = numbers_in(rest if rest[:1] != "_" else rest[1:])
        return self.skill(name[1], numbers) if len(numbers) == 3 * self.POINTS[name[1]] else None

    def text(self, action: Any) -> str:
        return f"{action.name}{written(action.numbers)}"

    def steps(self, action: Any) -> Sequence[Any]:
        points = np.resize(np.array(action.numbers, np.float32), (2, 3))
        return [(list(self.POINTS).index(action.name), points)]


Actions = Moves | Skills

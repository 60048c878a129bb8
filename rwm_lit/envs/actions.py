"""What an agent can do in one turn, and how that is written and read."""

import math
import re
import string
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from rwm_lit.episode import MAX_SCORE, MIN_SCORE, Action, Point, Skill
from rwm_lit.errors import UserError

MAX_CANDIDATES = 128  # SCR scores every one
BETWEEN_MOVES = re.compile(r"[,;\s]|->|\b(?:and|then)\b")
MARKS = string.whitespace + string.punctuation
NUMBER = re.compile(r"(?<![\w.])(?:[-+] ?)?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?")
DASHES = str.maketrans("\N{MINUS SIGN}\N{EN DASH}", "--")


def numbers_in(text: str) -> list[float]:
    """The numbers in a text. Digits that end a label, as in `x1=`, do not count."""
    return [float(n.replace(" ", "")) for n in NUMBER.findall(text.casefold().translate(DASHES))]


def written(numbers: Sequence[int]) -> str:
    return f"({', '.join(map(str, numbers))})"


class Actions(ABC):
    """A task's action space, with the text that stands for each action."""

    moves: Sequence[str]  # the verbs that the prompt lists
    names: Sequence[str] = ()  # the text of every action, if they can be listed
    per_turn = 1  # the most moves in one action
    hint = ""  # how to write an action, where the prompt templates do not say so themselves
    has_distance = False  # whether SCR measures `closeness`, in place of a margin over rivals

    @abstractmethod
    def parse(self, answer: str) -> Action | None:
        """The action that an answer names, if any."""

    @abstractmethod
    def text(self, action: Any) -> str: ...

    @abstractmethod
    def steps(self, action: Any) -> Sequence[Any]:
        """The arguments for the environment's `step`, in order."""

    @abstractmethod
    def moves_in(self, action: Any) -> tuple[str, ...]: ...

    @abstractmethod
    def spec(self) -> dict[str, Any]:
        """Plain values from which `actions_from` builds the same again."""

    def sample(self, rng: np.random.Generator, words: Sequence[str] = ()) -> Action:
        """A random action. Text is taken from `words` where one of them will do."""
        return int(rng.integers(len(self.names)))

    @property
    def writes_scores(self) -> bool:
        """Whether a scorer can write its answer, in place of having candidates scored."""
        return self.per_turn == 1 and not self.hint

    @property
    def examples(self) -> Sequence[str]:
        """The answers for worked examples."""
        return self.moves

    def retrospection(self, action: Action) -> str:
        """The retrospection field of a reply that correctly explains this action."""
        return self.text(action)

    def closeness(self, inferred: Any, executed: Any) -> float:
        """How near the scorer's guess is to the executed action, from 0 to 1."""
        raise NotImplementedError


class Moves(Actions):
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
        """Case, spacing and surrounding punctuation are ignored."""
        answer = answer.strip(MARKS).casefold()
        parts = BETWEEN_MOVES.split(answer) if self.per_turn > 1 else [answer]
        moves = (self._by_key.get(key, -1) for key in map(_key, parts) if key)
        return self.indices.get(tuple(moves))

    def text(self, action: Any) -> str:
        return str(self.names[action])

    def steps(self, action: Any) -> Sequence[int]:
        return tuple(self.sequences[action])

    def moves_in(self, action: Any) -> tuple[str, ...]:
        return tuple(self.moves[move] for move in self.steps(action))

    def spec(self) -> dict[str, Any]:
        return {"kind": "moves", "moves": list(self.moves), "per_turn": self.per_turn}

    def retrospection(self, action: Action) -> str:
        made = self.steps(action)
        return ", ".join(str(MAX_SCORE if i in made else MIN_SCORE) for i in range(len(self.moves)))


def _key(name: str) -> str:
    return re.sub(r"[\s_]", "", name.strip(MARKS).casefold())


@dataclass(frozen=True)
class Skills(Actions):
    """Skills at points in a box-shaped workspace, in millimetres."""

    low: Point
    high: Point

    POINTS = {"pick": 1, "place": 1, "push": 2}  # noqa: RUF012
    moves, has_distance = tuple(POINTS), True

    def skill(self, name: str, numbers: Sequence[float]) -> Skill:
        clipped = np.clip(np.reshape(numbers, (-1, 3)), self.low, self.high)
        return Skill(name, tuple(clipped.round().astype(int).flatten().tolist()))

    def parse(self, answer: str) -> Skill | None:
        """Accepts one skill with the right count of numbers, which are rounded and clipped."""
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

    def moves_in(self, action: Any) -> tuple[str, ...]:
        return (action.name,)

    def spec(self) -> dict[str, Any]:
        return {"kind": "skills", "low": list(self.low), "high": list(self.high)}

    def closeness(self, inferred: Any, executed: Any) -> float:
        """The paper's formula. A push's two points count as one point in six dimensions."""
        if inferred.name != executed.name:
            return 0.0
        farthest = math.dist(self.low, self.high) * math.sqrt(len(executed.numbers) / 3)
        return 1 - math.dist(inferred.numbers, executed.numbers) / farthest

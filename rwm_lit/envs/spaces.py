"""Actions that cannot be listed: text, numbers, and calls with arguments.

Such an action is its own text in a canonical spelling, so that equal actions compare equal.
"""

import json
import math
import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any, cast

import numpy as np
from gymnasium import spaces

from rwm_lit.envs.actions import DASHES, Actions, Moves, Skills
from rwm_lit.errors import UserError

MAX_NUMBERS = 64  # in one action
SAMPLED_LENGTH = 8  # of random text
LABELLED_NUMBER = re.compile(
    r"(?:\w+ ?[=:] ?)?([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)", re.I | re.A
)


class Unlisted(Actions):
    moves: Sequence[str] = ()

    @abstractmethod
    def parse(self, answer: str) -> str | None: ...

    @abstractmethod
    def value(self, action: str) -> Any:
        """The action as plain values, for `element_of`."""

    def text(self, action: Any) -> str:
        return str(action)

    def steps(self, action: Any) -> Sequence[Any]:
        return [self.value(action)]

    def moves_in(self, action: Any) -> tuple[str, ...]:
        return ()

    @property
    def examples(self) -> Sequence[str]:
        return [str(self.sample(np.random.default_rng(seed))) for seed in range(4)]


@dataclass
class Numbers(Unlisted):
    """A `Box`, `MultiDiscrete` or `MultiBinary`. A bound of None is infinite."""

    low: list[float | None]
    high: list[float | None]
    integer: bool

    def __post_init__(self) -> None:
        self._low = [-math.inf if x is None else x for x in self.low]
        self._high = [math.inf if x is None else x for x in self.high]
        ranges = [f"from {a:.10g} to {b:.10g}" for a, b in zip(self._low, self._high, strict=True)]
        kind = "whole number" if self.integer else "number"
        self.hint = f"a {kind} {ranges[0]}"
        if len(ranges) > 1:
            each = f"each {ranges[0]}" if len(set(ranges)) == 1 else ", then ".join(ranges)
            self.hint = f"{len(ranges)} {kind}s with commas between them, {each}"

    def parse(self, answer: str) -> str | None:
        """Numbers out of range are no action. They are never clipped."""
        parts = answer.translate(DASHES).strip().removesuffix(".").strip("()[]").split(",")
        found = [LABELLED_NUMBER.fullmatch(part.strip()) for part in parts[: MAX_NUMBERS + 1]]
        numbers = [float(match[1]) + 0 for match in found if match]
        if not len(numbers) == len(parts) == len(self.low):
            return None
        for x, low, high in zip(numbers, self._low, self._high, strict=True):
            if not (low <= x <= high and abs(x) < 1e18) or (self.integer and x % 1):
                return None
        return ", ".join(f"{x:.15g}" for x in numbers)

    def value(self, action: str) -> list[float]:
        return list(map(float, action.split(",")))

    def sample(self, rng: np.random.Generator, words: Sequence[str] = ()) -> str:
        def number(low: float, high: float) -> float:
            low = low if math.isfinite(low) else min(high, 1) - 2
            high = high if math.isfinite(high) else max(low, -1) + 2
            if self.integer:
                return int(rng.integers(int(low), int(high), endpoint=True))
            digits = 1 - math.floor(math.log10(high - low or 1))
            return min(max(round(rng.uniform(low, high), digits) + 0, low), high)

        return ", ".join(f"{x:.15g}" for x in map(number, self._low, self._high, strict=True))

    def spec(self) -> dict[str, Any]:
        return {"kind": "numbers", **asdict(self)}


@dataclass
class Text(Unlisted):
    shortest: int
    longest: int
    characters: str

    def __post_init__(self) -> None:
        others = "".join(c for c in self.characters if not c.isalnum())
        self.hint = f"text of at most {self.longest} characters"
        if len(others) < 20:  # or else it takes nearly anything
            self.hint += (
                f", with no signs but {json.dumps(others)}"
                if others
                else ", without spaces or signs"
            )

    def parse(self, answer: str) -> str | None:
        return answer.strip() if answer.strip() and self.accepts(answer.strip()) else None

    def accepts(self, text: str) -> bool:
        return self.shortest <= len(text) <= self.longest and set(text) <= set(self.characters)

    def value(self, action: str) -> str:
        return action

    def sample(self, rng: np.random.Generator, words: Sequence[str] = ()) -> str:
        if fitting := [word for word in words if self.accepts(word)]:
            return fitting[rng.integers(len(fitting))]
        letters = [c for c in self.characters if c.isalnum()] or list(self.characters)
        length = np.clip(rng.integers(SAMPLED_LENGTH) + 1, self.shortest, self.longest)
        return "".join(rng.choice(letters, length))

    def spec(self) -> dict[str, Any]:
        return {"kind": "text", **asdict(self)}


class Calls(Unlisted):
    """A `OneOf`, written as `name(arguments)`. A branch of None takes no arguments."""

    def __init__(self, moves: Sequence[str], branches: Sequence[Mapping[str, Any] | None]) -> None:
        self.moves, self._specs = moves, list(branches)
        self._branches = [cast(Unlisted, actions_from(spec)) if spec else None for spec in branches]
        self._indices = {name.casefold(): i for i, name in enumerate(moves)}
        if len(self._indices) < len(moves) or not all(map(str.isidentifier, moves)):
            raise UserError("data.env.actions must name each branch with a different single word")
        quoted = ", in double quotes"
        self.hint = "one of: " + "; ".join(
            f"{name}({branch.hint + quoted * isinstance(branch, Text) if branch else ''})"
            for name, branch in zip(moves, self._branches, strict=True)
        )

    def parse(self, answer: str) -> str | None:
        call = re.fullmatch(r"(\w+)\s*(?:\((.*)\))?\.?", answer.strip().strip("`"), re.DOTALL)
        if not call or (index := self._indices.get(call[1].casefold())) is None:
            return None
        branch, given = self._branches[index], (call[2] or "").strip()
        if isinstance(branch, Text):
            text = _unquoted(given)
            arguments = json.dumps(text, ensure_ascii=False) if branch.accepts(text) else None
        else:
            arguments = branch.parse(given) if branch else None if given else ""
        return None if arguments is None else f"{self.moves[index]}({arguments})"

    def value(self, action: str) -> tuple[int, Any]:
        name, _, arguments = action[:-1].partition("(")
        branch = self._branches[index := self._indices[name.casefold()]]
        if isinstance(branch, Text):
            return index, json.loads(arguments)
        return index, branch.value(arguments) if branch else None

    def moves_in(self, action: Any) -> tuple[str, ...]:
        return (action.partition("(")[0],)

    def sample(self, rng: np.random.Generator, words: Sequence[str] = ()) -> str:
        branch = self._branches[index := int(rng.integers(len(self.moves)))]
        arguments = branch.sample(rng, words) if branch else ""
        if isinstance(branch, Text):
            arguments = json.dumps(arguments, ensure_ascii=False)
        return f"{self.moves[index]}({arguments})"

    def spec(self) -> dict[str, Any]:
        return {"kind": "calls", "moves": list(self.moves), "branches": self._specs}


def _unquoted(text: str) -> str:
    if len(text) < 2 or text[0] != text[-1] or text[0] not in "\"'":
        return text
    with suppress(ValueError):
        return str(json.loads(text, strict=False))
    return text[1:-1]


def actions_from(spec: Mapping[str, Any]) -> Actions:
    kinds = {"moves": Moves, "skills": Skills, "numbers": Numbers, "text": Text, "calls": Calls}
    actions: Actions = kinds[spec["kind"]](**{k: x for k, x in spec.items() if k != "kind"})
    return actions


def spec_of(space: Any, names: Sequence[str | None]) -> dict[str, Any]:
    """The `Actions.spec` for a Gymnasium action space. Only choices with `names` are in it."""
    if not isinstance(space, spaces.Discrete | spaces.OneOf):
        if names:
            raise UserError(f"data.env.actions does not apply to the action space {space}")
        return _arguments_of(space)
    count = int(space.n) if isinstance(space, spaces.Discrete) else len(space)
    if not names:
        raise UserError(f"data.env.actions is needed, to name the {count} choices in {space}")
    if len(names) > count:
        raise UserError(f"data.env.actions names more than the {count} choices in {space}")
    moves = [name for name in names if name is not None]
    if isinstance(space, spaces.Discrete):
        return {"kind": "moves", "moves": moves}
    branches = [
        None if isinstance(branch, spaces.Discrete) and branch.n == 1 else _arguments_of(branch)
        for branch in (space.spaces[i] for i in _named(names))
    ]
    return {"kind": "calls", "moves": moves, "branches": branches}


def _named(names: Sequence[str | None]) -> list[int]:
    return [i for i, name in enumerate(names) if name is not None]


def _arguments_of(space: Any) -> dict[str, Any]:
    if isinstance(space, spaces.Text):
        return Text(space.min_length, space.max_length, "".join(sorted(space.characters))).spec()
    if isinstance(space, spaces.Box):
        low, high = space.low, space.high
    elif isinstance(space, spaces.MultiDiscrete | spaces.Discrete):
        low = space.start
        high = low + (space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1
    elif isinstance(space, spaces.MultiBinary):
        low, high = np.zeros(space.shape), np.ones(space.shape)
    else:
        raise UserError(
            f"the action space {space} cannot be written as text; use Discrete, Text, Box, "
            "MultiDiscrete, MultiBinary, or a OneOf of them"
        )
    if not 0 < np.size(low) <= MAX_NUMBERS:
        raise UserError(f"the action space {space} must have 1 to {MAX_NUMBERS} numbers")
    # Through text, so that a float32 bound of 0.1 is 0.1.
    lows, highs = (
        [float(str(x + 0)) if np.isfinite(x) else None for x in np.ravel(b)] for b in (low, high)
    )
    return Numbers(lows, highs, integer=not np.issubdtype(space.dtype, np.floating)).spec()


def element_of(space: Any, value: Any, names: Sequence[str | None] = ()) -> Any:
    """What the environment's `step` takes, from what `Actions.steps` gives."""
    if isinstance(space, spaces.OneOf):
        branch = space.spaces[index := _named(names)[value[0]]]
        if isinstance(branch, spaces.Discrete):  # written as its value, and not as its index
            return index, int(value[1][0] if value[1] else branch.start)
        return index, element_of(branch, value[1])
    if isinstance(space, spaces.Discrete):
        return int(space.start) + _named(names)[value]
    return (
        value
        if isinstance(space, spaces.Text)
        else np.array(value, space.dtype).reshape(space.shape)
    )

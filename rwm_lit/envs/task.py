"""A task: an environment with its actions, ground truth, levels and baselines."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any, Literal, get_args

import gymnasium
import numpy as np

from rwm_lit.config import FILE_SETTINGS, EnvConfig, settings_of
from rwm_lit.envs.actions import Actions
from rwm_lit.episode import Action, Truth
from rwm_lit.errors import UserError

Split = Literal["train", "val", "test"]
# What decides a board's split: its map, which no episode can change, or all of it at the start.
# Only runs of format 1 have the latter, where held-out starts occur inside training episodes.
SplitBy = Literal["map", "start"]


def split_of(level: str) -> Split:
    """A tenth of all levels are `val` and a tenth `test`, whichever seed drew them."""
    bucket = int.from_bytes(hashlib.sha256(level.encode()).digest()[:8]) % 10
    return "val" if bucket == 0 else "test" if bucket == 1 else "train"


def checked_split(split: Split) -> Split:
    if split not in get_args(Split):
        raise UserError(f"split is {split!r}; use train, val or test")
    return split


@cache
def frame_space(shape: tuple[int, ...]) -> gymnasium.spaces.Box[Any]:
    # Shared between environments, since a Box fills four arrays as large as a frame.
    return gymnasium.spaces.Box(0, 255, shape, np.uint8)


@dataclass(frozen=True)
class Kind:
    """A kind of thing that beliefs make claims about."""

    name: str
    synonyms: tuple[str, ...]
    weight: float  # its share of the judge's score
    count: int | None  # how many a level has; None for hazards, which come in any number
    # Its truth is a set of `Place`s, a set of phrases, a `Sighting`, a `Point` or a name.
    measure: Literal["places", "facts", "bearing", "position", "name"] = "places"


FACT = Kind("fact", (), weight=1, count=None, measure="facts")  # a phrase, taken as a whole
HELD = Kind("held", (), weight=0.2, count=1, measure="name")  # what a gripper holds


def facts_in(text: str) -> frozenset[str]:
    """A description's set of phrases, with case and spacing normalized."""
    phrases = text.casefold().replace(";", ",").replace("\n", ",").split(",")
    return frozenset(filter(None, (" ".join(p.split()).strip(" .") for p in phrases)))


class Task(ABC):
    """Its environments observe frames, report `info["success"]`, and have a `level` as text."""

    actions: Actions
    family = ""  # its section in the prompt templates
    instruction = belief_hint = ""  # for a task that has no section there
    split_by: SplitBy = "map"
    reply_tokens = 200  # the default limit in training
    kinds: tuple[Kind, ...]  # empty if there are no true descriptions to judge by
    alpha, turn_gamma = 0.05, 0.95
    sample_turns = 1024  # of random play, from which `tiny` takes its phrases and colours
    threads = 0  # how many environments may step at once, if they live in other processes

    def __init__(self, config: EnvConfig, size: int) -> None:
        self.config, self.name = config, config.name
        self.size, self.max_turns = config.size or size, config.turn_limit
        self.cells = self.size  # a side of each frame; by default each gets one image token

    def protocol(self, split: Split) -> dict[str, Any]:
        """The settings that decide scores on a split's levels, with defaults filled in."""
        config = self.config
        filled = {"size": self.size, "max_turns": self.max_turns}
        rules = asdict(config) | filled | {"max_moves": config.longest_solution}
        deciding = set(settings_of(self.name)) - {"tile_pixels", *FILE_SETTINGS}
        return {k: x for k, x in rules.items() if k in deciding and x is not None}

    def check_unseen(self, split: Split, trained: Mapping[str, Any]) -> None:  # noqa: B027
        """Refuse to score a run with the settings `trained` on levels that it trained on."""

    def notes(self) -> list[str]:
        """Warnings to show when training starts."""
        return []

    def briefing(self, env: Any) -> str:
        """The part of a turn's prompt that depends on the level, such as an instruction."""
        return ""

    def phrases(self) -> Iterable[str]:
        """Text for `tiny`'s vocabulary that a little random play may miss."""
        return ()

    def random_action(self, env: Any, rng: np.random.Generator) -> Action:
        return int(rng.integers(len(self.actions.names)))

    def intent(self, action: Action, truth: Truth) -> str:
        """How the warm start's reasoning names an action."""
        return self.actions.text(action)

    def causes(self, before: Truth, after: Truth) -> Collection[int]:
        """All actions that can lead from one state to the other, if the task can tell."""
        return ()

    @abstractmethod
    def make_env(self, split: Split) -> Any: ...

    def release(self, env: Any) -> None:  # noqa: B027
        """Take back an environment whose episode is over."""

    @abstractmethod
    def truth(self, env: Any) -> Truth: ...

    @abstractmethod
    def solver_actions(self, env: Any) -> Sequence[Action]:
        """The solver's next action, or all actions if it sees no way."""

    @abstractmethod
    def distinct_levels(self, split: Split, count: int) -> list[str]:
        """Up to `count` different levels. Every run with these settings gets the same ones."""

    def exact_baselines(self, levels: Sequence[str]) -> dict[str, float]:
        """The success rates of scripted policies, where they can be computed without playing."""
        return {}

    def sampled_baselines(self) -> Mapping[str, "Task"]:
        """The scripted policies whose success must be sampled, and a cheap copy of this task."""
        return {}

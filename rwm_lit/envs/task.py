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
from rwm_lit.envs.workers import Workers
from rwm_lit.episode import Action, Frame, Truth
from rwm_lit.errors import UserError

Split = Literal["train", "val", "test"]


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
    legacy = False  # it serves a run of format 1, and so keeps that format's levels and frames
    reward_weight = 0.0  # the default for the environment's own reward
    cell_pixels: int | None = None  # given if frames differ in size, and each cell needs a token
    always_pictured = True  # every turn has at least one picture
    slow = False  # its episodes are too costly to play hundreds for a baseline
    unseen_text = False  # its briefings are others' text, which `tiny` reads word by word
    parallel_samples = False  # start-up's sample episodes may be played side by side
    reply_tokens = 200  # the default limit in training
    kinds: tuple[Kind, ...]  # empty if there are no true descriptions to judge by
    alpha, turn_gamma = 0.05, 0.95
    sample_turns = 1024  # of random play, from which `tiny` takes its phrases and colours
    threads = 0  # how many environments may step at once, if they live in other processes

    def __init__(self, config: EnvConfig, size: int) -> None:
        self.config, self.name = config, config.name
        self.size, self.max_turns = config.size or size, config.turn_limit
        self.cells = self.size  # a side of each frame; by default each gets one image token

    def open(self, workers: Workers, legacy: bool) -> None:
        """Finish setting up, before any level is drawn."""
        self.legacy = legacy

    def protocol(self, split: Split) -> dict[str, Any]:
        """The settings that decide scores on a split's levels, with defaults filled in."""
        config = self.config
        filled = {"size": self.size, "max_turns": self.max_turns}
        rules = asdict(config) | filled | {"max_moves": config.longest_solution}
        deciding = settings_of(self.name) - {
            "tile_pixels",
            "instances",
            "repeatable",
            *FILE_SETTINGS,
        }
        return {k: x for k, x in rules.items() if k in deciding and x is not None}

    def check_unseen(self, split: Split, trained: Mapping[str, Any]) -> None:  # noqa: B027
        """Refuse to score a run with the settings `trained` on levels that it trained on."""

    def level_key(self, level: str) -> str:
        """Equal for levels that count as the same when held-out ones are told from trained ones."""
        return level

    def own_levels(self, split: Split) -> Sequence[str]:
        """The split's levels, if they come from a file."""
        return ()

    def repeats_training(self, levels: Sequence[str]) -> bool:
        """Whether these held-out levels are known to start as training levels do."""
        return False

    def frames(self, observation: Any) -> Sequence[Frame]:
        return [observation]

    def card(self) -> dict[str, Any]:
        """Plain values that are enough to prompt a policy without the environment."""
        names = (
            "family",
            "instruction",
            "belief_hint",
            "max_turns",
            "cells",
            "cell_pixels",
            "reply_tokens",
            "always_pictured",
        )
        card = {name: getattr(self, name) for name in names}
        return card | {"config": asdict(self.config), "actions": self.actions.spec()}

    def briefing(self, env: Any) -> str:
        """The part of a turn's prompt that depends on the level, such as an instruction."""
        return ""

    def phrases(self) -> Iterable[str]:
        """Text for `tiny`'s vocabulary that a little random play may miss."""
        return ()

    def random_action(self, env: Any, rng: np.random.Generator) -> Action:
        return self.actions.sample(rng)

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

    def sampled_baselines(self) -> Mapping[str, tuple[Task, int]]:
        """The scripted policies to sample, each with the task to play and the least episodes."""
        return {}

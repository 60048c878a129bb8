"""The vocabulary: the records that flow through one iteration."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor

    from rwm_lit.stopwatch import Stopwatch

Frame = NDArray[np.uint8]  # [height, width, 3]
Point = tuple[int, int, int]  # millimetres


def digest_of(frame: Frame) -> str:
    return hashlib.sha256(np.ascontiguousarray(frame).data).hexdigest()


class Skill(NamedTuple):
    name: str
    numbers: tuple[int, ...]  # one point or two


Action = int | Skill  # a number counts among the task's sequences of moves


class Place(NamedTuple):
    """Where an object lies, seen from the player."""

    row: str  # above, below or same
    column: str  # left, right or same


class Sighting(NamedTuple):
    """Where a navigator's target lies."""

    name: str
    bearing: float  # degrees to the right of straight ahead
    in_view: bool


@dataclass(frozen=True)
class Truth:
    """What is really so. Rewards, metrics and the warm start read it; prompts never do."""

    state: Hashable
    places: Mapping[str, Any]  # by kind of object, in the form that its `measure` names
    facts: tuple[str, ...]  # what is where, never what to do
    moves_left: int | None  # None: lost, or beyond the solver's reach

    @property
    def description(self) -> str:
        return ", ".join(self.facts)


@dataclass(frozen=True)
class Observation:
    """All that the policy is shown on one turn."""

    image: Frame
    text: str
    briefing: str = ""  # the part of the text that belongs to this level
    digest: str = ""  # of the frame as it came, since `image` may be shrunk later


@dataclass(frozen=True)
class Reply:
    """What the policy wrote. The ids reach the loss as they were sampled."""

    ids: list[int]
    log_probs: list[float]  # empty for a scripted reply
    text: str
    truncated: bool = False


@dataclass(frozen=True)
class Trace:
    """A reply, parsed. A field that is missing or empty is None."""

    belief: str | None
    retrospection: str | None
    reasoning: str | None
    prediction: str | None
    action: Action | None
    well_formed: bool


class Unscored(StrEnum):
    """Why a turn has no SCR, which is not the same as an SCR of zero."""

    LAST_TURN = "last_turn"
    NO_ACTION = "no_action"
    NO_BELIEF = "no_belief"
    NO_SCORES = "no_scores"  # the model wrote no usable vector or skill


@dataclass(frozen=True)
class Attribution:
    """How well each action explains the change from a turn's belief to the next turn's."""

    scores: list[float]  # empty for skills
    scr: float
    correct: bool  # the executed action has the highest score, alone
    same_beliefs: bool
    inferred: str | None = None  # the skill that the scorer wrote
    candidate_probability: float | None = None  # of all the actions' names together


@dataclass(frozen=True)
class Imagined:
    """How a reply would have gone on with each action. The lists are by action."""

    token: int  # the place in the reply where it names its action
    ids: list[int]  # the token that would stand there
    predictions: list[str]


@dataclass
class Turn:
    observation: Observation
    prompt_ids: list[int]  # everything between the last reply and this one
    picture: int  # the observation's place in `Rollout.pictures`
    reply: Reply
    trace: Trace
    before: Truth
    after: Truth
    rewards: dict[str, float]
    opens_window: bool = False  # the context starts anew, and `prompt_ids` repeat the last turn
    attribution: Attribution | Unscored | None = None
    imagined: Imagined | None = None


@dataclass
class Episode:
    task: str
    opening_ids: list[int] = field(default_factory=list)  # the same for all of a task's episodes
    level: str = ""
    turns: list[Turn] = field(default_factory=list)
    success: bool = False
    last_frame: Frame | None = None
    crashes: int = 0  # earlier tries at it, which a simulator lost
    retry: bool = False  # its level was chosen for having been failed


@dataclass(frozen=True)
class Pictures:
    """A rollout's distinct images, as the networks take them."""

    tensors: list[Tensor]
    encoded: bool  # features from a frozen vision tower, or else the scaled frames


@dataclass
class Rollout:
    episodes: list[Episode]
    pictures: Pictures
    stopwatch: Stopwatch
    # Every rank holds all episodes, but pictures only for those that it played. None: all.
    own: Collection[int] | None = None

    def turns(self) -> Iterator[Turn]:
        return (turn for episode in self.episodes for turn in episode.turns)


def by_task(episodes: Iterable[Episode]) -> dict[str, list[Episode]]:
    groups: dict[str, list[Episode]] = {}
    for episode in episodes:
        groups.setdefault(episode.task, []).append(episode)
    return groups

"""The vocabulary: the records that flow through one iteration."""

import hashlib
import math
import zlib
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from statistics import fmean
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

Frame = NDArray[np.uint8]  # [height, width, 3]
Point = tuple[int, int, int]  # millimetres
MIN_SCORE, MAX_SCORE = -5, 5  # of an action, as the cause of a change of belief


class Picture:
    """A frame that the policy is shown. It keeps its digest and shape when it is made smaller."""

    def __init__(self, frame: Frame, cell_pixels: int | None = None) -> None:
        """With `cell_pixels`, a model may give each square of that size one image token."""
        self.shape, self.cell_pixels = (frame.shape[0], frame.shape[1]), cell_pixels
        self.digest = f"{self.shape}{hashlib.sha256(np.ascontiguousarray(frame).data).hexdigest()}"
        self._stored_shape, self._data = frame.shape, cast(Frame | bytes, frame)

    @property
    def frame(self) -> Frame:
        if not isinstance(self._data, bytes):
            return self._data
        return np.frombuffer(zlib.decompress(self._data), np.uint8).reshape(self._stored_shape)

    def shrink(self, scaled: Frame) -> None:
        """Keep the frame only as the model saw it, if that is smaller."""
        if scaled.size < math.prod(self._stored_shape):
            self._stored_shape, self._data = scaled.shape, scaled

    def compress(self) -> None:
        if not isinstance(self._data, bytes):
            self._data = zlib.compress(self._data.tobytes(), level=1)


class Skill(NamedTuple):
    name: str
    numbers: tuple[int, ...]  # one point or two


Action = int | Skill | str  # an index into the task's listed actions, a skill, or an action's text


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
    """A state's ground truth. Rewards, metrics and the warm start read it; prompts never do."""

    state: Hashable
    places: Mapping[str, Any]  # by kind of object, in the form that its `measure` names
    facts: tuple[str, ...]  # what is where, never what to do
    moves_left: int | None  # None: lost, or beyond the solver's reach
    known: bool = True  # false if there is no solver, or it gave up

    @property
    def description(self) -> str:
        return ", ".join(self.facts)


@dataclass(frozen=True)
class Observation:
    """What the policy is shown on one turn."""

    images: tuple[Picture, ...]
    text: str
    briefing: str = ""  # the part of the text that belongs to this level

    @property
    def key(self) -> tuple[str, ...]:
        """Equal for observations that show the same, on whichever turn."""
        return self.briefing, *(picture.digest for picture in self.images)


class Prompt(NamedTuple):
    """Tokens for the model to read, and the images that stand among them."""

    ids: list[int]
    images: Sequence[Picture] = ()

    @property
    def key(self) -> tuple[int | str, ...]:
        """Equal for prompts that read the same."""
        return *self.ids, *(picture.digest for picture in self.images)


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
    extra: Mapping[str, str] = field(default_factory=dict)  # a run's own fields


class Unscored(StrEnum):
    """Why a turn has no SCR, which is not the same as an SCR of zero."""

    LAST_TURN = "last_turn"
    NO_ACTION = "no_action"
    NO_BELIEF = "no_belief"
    NO_RIVALS = "no_rivals"  # the whole rollout took one and the same unlisted action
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
    candidates: Sequence[str] = ()  # what was scored, where actions are not listed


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
    reply: Reply
    trace: Trace
    before: Truth
    after: Truth
    rewards: dict[str, float]
    opens_window: bool = False  # the context starts anew, and `prompt_ids` repeat the last turn
    attribution: Attribution | Unscored | None = None
    imagined: Imagined | None = None

    @property
    def scr(self) -> float:
        return self.attribution.scr if isinstance(self.attribution, Attribution) else 0.0


@dataclass
class Episode:
    task: str
    prefix_ids: list[int] = field(default_factory=list)  # the same for all of a task's episodes
    level: str = ""
    turns: list[Turn] = field(default_factory=list)
    success: bool = False
    last_images: tuple[Picture, ...] = ()  # what the last action led to
    seed: int = 0  # of the environment's reset
    crashes: int = 0  # earlier attempts that a simulator's crash ended
    retry: bool = False  # it replays a level that the last iteration failed


def turns_of(episodes: Iterable[Episode]) -> list[Turn]:
    return [turn for episode in episodes for turn in episode.turns]


def by_task(episodes: Iterable[Episode]) -> dict[str, list[Episode]]:
    groups: dict[str, list[Episode]] = {}
    for episode in episodes:
        groups.setdefault(episode.task, []).append(episode)
    return groups


def for_each_task(
    episodes: Sequence[Episode], measure: Callable[[str, Sequence[Episode]], Mapping[str, float]]
) -> dict[str, float]:
    return combined({name: measure(name, own) for name, own in by_task(episodes).items()})


def combined(metrics: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
    """From metrics by task to each one's mean over tasks and, in a mix, `task/metric` for each."""
    names = dict.fromkeys(name for own in metrics.values() for name in own)
    means = {k: fmean(own[k] for own in metrics.values() if k in own) for k in names}
    each = {f"{task}/{k}": x for task, own in metrics.items() for k, x in own.items()}
    return means | each if len(metrics) > 1 else means

"""A task: the language around an environment, its truth, and the scores that frame a result."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from rwm_lit.config import EnvConfig
from rwm_lit.episode import Truth

Split = Literal["train", "val", "test"]


@dataclass(frozen=True)
class Kind:
    """A kind of thing that beliefs make claims about."""

    name: str
    synonyms: tuple[str, ...]
    weight: float  # its share of the judge's score
    count: int | None  # how many a level has; None for hazards, which come in any number


FACT = Kind("fact", (), weight=1, count=None)  # a phrase of a description, taken as a whole


def facts_in(text: str) -> frozenset[str]:
    """A description's phrases, whatever their order, case and spacing."""
    phrases = text.casefold().replace(";", ",").replace("\n", ",").split(",")
    return frozenset(filter(None, (" ".join(p.split()).strip(" .") for p in phrases)))


class Task(ABC):
    """Its environments observe frames, report `info["success"]`, and name their `level` as text."""

    action_names: Sequence[str]
    instruction: str
    belief_hint: str
    kinds: tuple[Kind, ...]  # empty if there are no true descriptions to judge by
    alpha, turn_gamma = 0.05, 0.95

    def __init__(self, config: EnvConfig, size: int) -> None:
        self.config, self.size, self.max_turns = config, config.size or size, config.turn_limit
        self.cells = self.size  # a side of each frame; by default each gets one image token

    def rules(self, split: Split) -> dict[str, Any]:
        """The settings that decide scores on a split's levels, with defaults filled in."""
        config = self.config
        filled = {"size": self.size, "max_turns": self.max_turns}
        rules = asdict(config) | filled | {"max_moves": config.longest_solution}
        irrelevant = "tile_pixels", "levels", "val_levels", "test_levels"
        return {k: x for k, x in rules.items() if k not in irrelevant and x is not None}

    @abstractmethod
    def make_env(self, split: Split) -> Any: ...

    def put_back(self, env: Any) -> None:  # noqa: B027
        """Its episode is over."""

    @abstractmethod
    def truth(self, env: Any) -> Truth: ...

    @abstractmethod
    def solver_actions(self, env: Any) -> Sequence[int]:
        """The solver's next action, or all actions if it sees no way."""

    @abstractmethod
    def distinct_levels(self, split: Split, count: int) -> list[str]:
        """The same levels for every run with these settings, none of them twice."""

    @abstractmethod
    def yardstick_scores(self, levels: Sequence[str]) -> dict[str, float]:
        """What scripted policies score on these levels."""

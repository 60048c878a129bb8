"""A task: the language around an environment, its truth, and the scores that frame a result."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

from rwm_lit.config import EnvConfig
from rwm_lit.envs.board import (
    ACTION_NAMES,
    Board,
    Cell,
    Policy,
    neighbour,
    random_policy,
    solve,
    solver_policy,
    success_chance,
)
from rwm_lit.envs.grid import GridEnv, Split
from rwm_lit.episode import Place, Truth
from rwm_lit.errors import UserError

MAX_REPEATS = 1000  # draws in a row that bring no new level


@dataclass(frozen=True)
class Kind:
    """A kind of object that beliefs place."""

    name: str
    synonyms: tuple[str, ...]
    weight: float  # its share of the judge's score
    count: int | None  # how many a level has; None for hazards, which come in any number


class Task(ABC):
    action_names: Sequence[str] = ACTION_NAMES
    instruction: str
    kinds: tuple[Kind, ...]
    alpha: float
    turn_gamma: float

    def __init__(self, config: EnvConfig, size: int) -> None:
        self.config, self.size, self.max_turns = config, config.size or size, config.max_turns
        self.yardsticks: dict[str, Policy] = {
            "solver_ceiling": solver_policy,
            "random_floor": random_policy,
        }

    @property
    def rules(self) -> dict[str, Any]:
        """The settings that decide levels and scores, with defaults filled in."""
        rules = asdict(self.config) | {"size": self.size, "max_moves": self.config.longest_solution}
        del rules["tile_pixels"]
        return rules

    @abstractmethod
    def make_env(self, split: Split) -> GridEnv[Any]: ...

    @abstractmethod
    def _objects(self, board: Any) -> Mapping[str, Collection[Cell]]:
        """The cells of each kind's objects."""

    @abstractmethod
    def _blocks(self, board: Any, cell: Cell) -> bool: ...

    def truth(self, env: GridEnv[Any]) -> Truth:
        board, objects = env.board, self._objects(env.board)
        places = {
            kind.name: frozenset(_place(board.player, cell) for cell in objects[kind.name])
            for kind in self.kinds
        }
        placed = [f"{name} {p.row} {p.column}" for name in places for p in sorted(places[name])]
        blocked = [
            f"blocked {name.lower()}"
            for action, name in enumerate(ACTION_NAMES)
            if self._blocks(board, neighbour(board.player, action))
        ]
        # Deeper searches cost dearly, and would only show that the level cannot be solved in time.
        solution = solve(board, self.config.longest_solution + self.max_turns)
        return Truth(
            state=board,
            places=places,
            facts=(*placed, *blocked),
            moves_left=None if solution is None else len(solution),
        )

    def distinct_levels(self, split: Split, count: int) -> list[Board]:
        """The same levels for every run with these settings, none of them twice."""
        env, repeats = self.make_env(split), 0
        boards: dict[Board, None] = {}
        env.reset(seed=0)
        while len(boards) < count:
            repeats = repeats + 1 if env.board in boards else 0
            if repeats == MAX_REPEATS:
                raise UserError(
                    f"data.env gives only about {len(boards)} distinct {split} levels, "
                    f"and {count} were asked for"
                )
            boards[env.board] = None
            env.reset()
        return list(boards)

    def yardstick_scores(self, boards: Sequence[Board]) -> dict[str, float]:
        """What scripted policies score on these levels. One too costly to work out is left out."""
        scores = {}
        for name, policy in self.yardsticks.items():
            chances = []
            for board in boards:
                if (chance := success_chance(board, policy, self.max_turns)) is None:
                    break
                chances.append(chance)
            else:
                scores[name] = fmean(chances)
        return scores


def _place(player: Cell, cell: Cell) -> Place:
    down, right = cell[0] - player[0], cell[1] - player[1]
    return Place(
        "above" if down < 0 else "below" if down > 0 else "same",
        "left" if right < 0 else "right" if right > 0 else "same",
    )

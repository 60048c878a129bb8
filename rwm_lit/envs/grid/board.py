"""What the grid worlds share: moves, a board as an immutable value, and a solver."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import NamedTuple, Protocol, Self

Cell = tuple[int, int]  # row, column

ACTION_NAMES = ("Up", "Down", "Left", "Right")
STEPS = ((-1, 0), (1, 0), (0, -1), (0, 1))
ACTIONS = range(len(STEPS))
NODE_BUDGET = 20_000


class Board(Hashable, Protocol):
    @property
    def player(self) -> Cell: ...

    @property
    def shape(self) -> Cell: ...

    @property
    def text(self) -> str:
        """The level in its usual notation."""

    @property
    def map(self) -> str:
        """The level without the player or anything that it can move."""

    @property
    def solved(self) -> bool: ...

    @property
    def lost(self) -> bool: ...

    def moved(self, action: int) -> Self:
        """The board after a move that goes as meant."""

    def outcomes(self, action: int) -> Sequence[Self]:
        """The equally likely boards after a move."""


Choices = Callable[[Board], Sequence[Sequence[int]]]  # a policy that picks evenly among these


def neighbour(cell: Cell, action: int, distance: int = 1) -> Cell:
    down, right = STEPS[action]
    return cell[0] + down * distance, cell[1] + right * distance


class Search(NamedTuple):
    solution: tuple[int, ...] | None  # a shortest one
    certain: bool  # false if the node budget ran out first


@lru_cache(maxsize=4096)
def search(board: Board, max_moves: int | None = None, nodes: int = NODE_BUDGET) -> Search:
    paths: dict[Board, tuple[int, ...]] = {board: ()}
    queue = [board]
    for current in queue:
        if current.solved:
            return Search(paths[current], certain=True)
        if current.lost or len(paths[current]) == max_moves or len(paths) > nodes:
            continue
        for action in ACTIONS:
            following = current.moved(action)
            if following not in paths:
                paths[following] = (*paths[current], action)
                queue.append(following)
    return Search(None, certain=len(paths) <= nodes)


def solve(board: Board, max_moves: int | None = None) -> tuple[int, ...] | None:
    return search(board, max_moves).solution


def solvable(board: Board, turns: int) -> float | None:
    """1 if the board can be solved in time, 0 if not, and None past the node budget."""
    solution, certain = search(board, turns)
    return float(solution is not None) if certain else None


def outcomes_of(board: Board, moves: Sequence[int]) -> dict[Board, float]:
    """The chance of each board after a turn's moves, which stop where the episode ends."""
    chances = {board: 1.0}
    for move in moves:
        following: defaultdict[Board, float] = defaultdict(float)
        for current, chance in chances.items():
            outcomes = [current] if current.solved or current.lost else current.outcomes(move)
            for after in outcomes:
                following[after] += chance / len(outcomes)
        chances = following
    return chances


def success_chance(board: Board, policy: Choices, turns: int) -> float | None:
    """The exact chance that a policy solves a board in time, or None past the node budget."""
    chances, success, nodes = {board: 1.0}, 0.0, 0
    for _ in range(turns):
        nodes += len(chances)
        if nodes > NODE_BUDGET:
            return None
        following: defaultdict[Board, float] = defaultdict(float)
        for current, chance in chances.items():
            for moves in (choices := policy(current)):
                for after, share in outcomes_of(current, moves).items():
                    if after.solved:
                        success += chance * share / len(choices)
                    elif not after.lost:
                        following[after] += chance * share / len(choices)
        chances = following
    return success

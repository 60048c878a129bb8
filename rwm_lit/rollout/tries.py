"""Moving games on together, and playing again those that a simulator lost."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from rwm_lit.errors import SimulatorCrash, UserError
from rwm_lit.rollout.game import TextGame

GameT = TypeVar("GameT", bound=TextGame)

MAX_TRIES = 5


def advance(games: Sequence[GameT], move: Callable[..., object], *given: Sequence[Any]) -> None:
    """`move(game, ...)` for each game, side by side in simulators. A crash ends only that try."""

    def guarded(game: GameT, *arguments: Any) -> None:
        try:
            move(game, *arguments)
        except SimulatorCrash as crash:
            game.abandon(crash)

    calls = list(zip(games, *given, strict=True))
    with ThreadPoolExecutor(max([1, *(game.task.threads for game in games)])) as pool:
        remote = [pool.submit(guarded, *call) for call in calls if call[0].task.threads]
        for call in calls:
            if not call[0].task.threads:  # an environment in this process may not be thread-safe
                guarded(*call)
        try:
            for future in remote:
                future.result()
        finally:
            pool.shutdown(cancel_futures=True)


def tries(games: Sequence[GameT]) -> Iterator[Sequence[GameT]]:
    """The games to start and play out: all of them, and then those that crashed."""
    for _ in range(MAX_TRIES):
        yield games
        if not (games := [game for game in games if game.crash]):
            return
    raise UserError(f"{len(games)} episodes were lost {MAX_TRIES} times over; {games[0].crash}")


def started(games: Sequence[GameT]) -> Sequence[GameT]:
    advance(games, lambda game: game.start())
    return games


def unfinished(games: Sequence[GameT]) -> list[GameT]:
    return [game for game in games if not game.over]


def play_out(games: Sequence[GameT], turn: Callable[[GameT], object]) -> None:
    """For a player that needs no batch. Each game holds an environment only while it is played."""

    def whole(game: GameT) -> None:
        game.start()
        while not game.over:
            turn(game)

    for pending in tries(games):
        advance(pending, whole)

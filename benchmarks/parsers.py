"""Each parser's time on long and awkward text, at two lengths. Linear time gives a ratio of 10."""

import contextlib
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from rwm_lit.config import EnvConfig
from rwm_lit.envs.actions import Moves
from rwm_lit.envs.grid.level_files import read_lakes, read_rooms
from rwm_lit.envs.mix import make_task
from rwm_lit.envs.task import facts_in
from rwm_lit.episode import Sighting, Truth
from rwm_lit.errors import UserError
from rwm_lit.rewards.judge.bearings import score_bearing
from rwm_lit.rewards.judge.claims import read_claims
from rwm_lit.rewards.judge.positions import score_positions
from rwm_lit.trace.formats import FORMATS
from rwm_lit.trace.parser import parse, parse_scores

SHORT, LONG, MOST = 20_000, 200_000, 30  # characters, and the ratio that fails
TASK = make_task(EnvConfig("frozenlake"))
NAMES = TASK.actions.names
THREE, STACK = Moves(NAMES, 3), make_task(EnvConfig("maniskill_stack"))
TRUTH = Truth(0, {kind.name: (0, 0, 0) for kind in STACK.kinds}, (), None)
REPEATED = [
    *("<answer>", "<answer>Up</answer>", "<retrospection> ", "<", " ", "9", "1.", "-", "a"),
    *("goal ", "goal above left, ", "not ", "above ", "hole and ", "the player is above the "),
    *("left ", "it ", "red cube ", "1, ", "Up, "),
    *("#", "# ", "#\n", "#####\n#@$.#\n#####\n\n", "SG\n\n", "F\n"),
]


def from_file(read: Callable[[Path], object], text: str) -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(UserError):
        (path := Path(folder, "levels.txt")).write_text(text)
        read(path)


PARSERS: dict[str, Callable[[str], object]] = {
    "trace": lambda text: parse(text, FORMATS["rwm"], TASK.actions, first_turn=True),
    "action": THREE.parse,
    "skill": lambda text: STACK.actions.parse(f"pick({text}"),
    "bearing": lambda text: score_bearing(f"target, {text}", Sighting("bed", 0, True)),
    "positions": lambda text: score_positions(f"red {text}", TRUTH, STACK.kinds[:-1]),
    "scores": lambda text: parse_scores(text, NAMES),
    "claims": lambda text: read_claims(text, TASK.kinds),
    "facts": facts_in,
    "rooms": lambda text: from_file(read_rooms, text),
    "lakes": lambda text: from_file(lambda path: read_lakes(path, False), text),
}


def seconds(parser: Callable[[str], object], unit: str, length: int) -> float:
    text, start = unit * (length // len(unit)), time.process_time()
    parser(text)
    return time.process_time() - start


def main() -> None:
    for name, parser in PARSERS.items():
        slowest, unit = max((seconds(parser, unit, LONG), unit) for unit in REPEATED)
        ratio = slowest / min(seconds(parser, unit, SHORT) for _ in range(3))
        print(f"{name:8}{slowest * 1000:7.1f} ms, {ratio:4.1f} times the shorter, on {unit!r}")
        assert ratio < MOST, "this is not linear"


if __name__ == "__main__":
    main()

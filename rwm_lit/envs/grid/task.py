"""The grid worlds' tasks: their levels, true descriptions, and exact baselines."""

import hashlib
from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, cast, get_args

from rwm_lit.config import EnvConfig
from rwm_lit.envs.actions import Moves
from rwm_lit.envs.grid.board import (
    ACTION_NAMES,
    NODE_BUDGET,
    Board,
    Cell,
    neighbour,
    outcomes_of,
    search,
    solvable,
    success_chance,
)
from rwm_lit.envs.grid.env import GridEnv
from rwm_lit.envs.grid.frozenlake import FrozenLakeEnv, Lake, blind_policy
from rwm_lit.envs.grid.level_files import read_lakes, read_rooms
from rwm_lit.envs.grid.sokoban import Room, SokobanEnv
from rwm_lit.envs.task import Kind, Split, Task
from rwm_lit.envs.workers import Workers
from rwm_lit.episode import Place, Truth
from rwm_lit.errors import UserError, log

MAX_REPEATS = 1000  # draws in a row that bring no new level
NODES_PER_TURN = 500  # on your own levels, where a full search at every turn would take seconds


class GridTask(Task):
    actions: Moves
    _held_out: Collection[str] = ()

    def __init__(self, config: EnvConfig, size: int) -> None:
        super().__init__(config, size)
        self.actions = Moves(ACTION_NAMES, config.actions_per_turn)
        self.max_moves = self.max_turns * config.actions_per_turn
        named = config.levels, config.val_levels or config.levels, config.test_levels
        splits = zip(get_args(Split), named, strict=True)
        self._files = {split: Path(name).expanduser() for split, name in splits if name}
        read = {path: self._read(path) for path in dict.fromkeys(self._files.values())}
        self._own: dict[str, list[Any]] = {split: read[path] for split, path in self._files.items()}
        self.own_boards = [board for boards in read.values() for board in boards]
        sides = [side for board in self.own_boards for side in board.shape]
        self.cells = max([*sides, config.size or 0] if config.levels else [*sides, self.size])
        # Each gives a level's chance of success, or None if that is too costly.
        self.baselines: dict[str, Callable[[Board], float | None]] = {
            "solver_ceiling": lambda board: solvable(board, self.max_moves),
            "random_floor": lambda board: success_chance(
                board, lambda _: self.actions.sequences, self.max_turns
            ),
        }

    def protocol(self, split: Split) -> dict[str, Any]:
        file = self._files.get(split)
        return super().protocol(split) | ({"name": f"{self.name}:{file.stem}"} if file else {})

    def open(self, workers: Workers, legacy: bool) -> None:
        """Without a file for validation, a tenth of the training file's maps are held out."""
        config, self.legacy = self.config, legacy
        if self._own and not legacy:
            self.cell_pixels = self._make_env("val").tile_pixels
        maps = sorted({board.map for board in self._own.get("train", ())}, key=_shuffled)
        if not (legacy or config.val_levels) and (held_out := set(maps[: len(maps) // 10])):
            self._own["val"] = [board for board in self._own["train"] if board.map in held_out]
            self._own["train"] = [
                board for board in self._own["train"] if board.map not in held_out
            ]
        self._held_out = {board.map for board in self.own_boards if not legacy}

    def own_levels(self, split: Split) -> Sequence[str]:
        return [board.text for board in self._own.get(split, ())]

    def level_key(self, level: str) -> str:
        board: Board = self._make_env("val").parse(level)
        return board.text if self.legacy else board.map

    def make_env(self, split: Split) -> GridEnv[Any]:
        env = self._make_env(split)
        env.split_by_start, env.held_out = self.legacy, self._held_out
        if self._own:
            env.use_levels(self._own.get(split, ()), self.cells * self.legacy)
        if self.config.levels and split not in self._own:
            raise UserError("a run on your own levels needs data.env.test_levels, or --split val")
        return env

    @abstractmethod
    def _make_env(self, split: Split) -> GridEnv[Any]: ...

    @abstractmethod
    def _read(self, path: Path) -> list[Any]: ...

    @abstractmethod
    def _objects(self, board: Any) -> Mapping[str, Collection[Cell]]:
        """The cells of each kind's objects."""

    @abstractmethod
    def _blocks(self, board: Any, cell: Cell) -> bool: ...

    def solver_actions(self, env: GridEnv[Any]) -> Sequence[int]:
        solution, certain = search(env.board, self.max_moves)
        if not certain:
            raise UserError(f"a level needs more than the solver's {NODE_BUDGET:,} states")
        if not solution:
            return range(len(self.actions.names))
        return [self.actions.indices[solution[: self.actions.per_turn]]]

    def causes(self, before: Truth, after: Truth) -> Collection[int]:
        board, sequences = cast(Board, before.state), enumerate(self.actions.sequences)
        return [action for action, moves in sequences if after.state in outcomes_of(board, moves)]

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
        depth = self.config.longest_solution + self.max_moves
        nodes = NODES_PER_TURN if env.split in self._own else NODE_BUDGET
        solution, certain = search(board, depth, nodes)
        return Truth(
            state=board,
            places=places,
            facts=(*placed, *blocked),
            moves_left=None if solution is None else len(solution),
            known=certain,
        )

    def distinct_levels(self, split: Split, count: int) -> list[str]:
        """With a level file, these are its first levels."""
        env, repeats = self.make_env(split), 0
        if split in self._own:
            levels = list(dict.fromkeys(board.text for board in self._own[split]))
            if len(levels) > count:
                file = self._files[split]
                log.warning("playing the first %d of %d levels in %s", count, len(levels), file)
            return levels[:count]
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
        return [board.text for board in boards]

    def exact_baselines(self, levels: Sequence[str]) -> dict[str, float]:
        """A baseline that is too costly to compute is left out."""
        scores, boards = {}, list(map(self._make_env("val").parse, levels))
        for name, chance_on in self.baselines.items():
            chances = []
            for board in boards:
                if (chance := chance_on(board)) is None:
                    break
                chances.append(chance)
            else:
                scores[name] = fmean(chances)
        return scores


def _shuffled(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()


def _place(player: Cell, cell: Cell) -> Place:
    down, right = cell[0] - player[0], cell[1] - player[1]
    return Place(
        "above" if down < 0 else "below" if down > 0 else "same",
        "left" if right < 0 else "right" if right > 0 else "same",
    )


class FrozenLake(GridTask):
    family, alpha, turn_gamma = "frozenlake", 0.05, 1.0
    kinds = (
        Kind("goal", ("goals", "flag", "target", "g"), weight=0.7, count=1),
        Kind("hole", ("holes", "blue square", "blue squares"), weight=0.3, count=None),
    )

    def __init__(self, config: EnvConfig) -> None:
        super().__init__(config, size=4)
        self.baselines["blind_floor"] = lambda lake: success_chance(
            lake, blind_policy, self.max_moves
        )
        if config.slippery:  # where a shortest solution is not the best that can be done
            del self.baselines["solver_ceiling"]

    def _make_env(self, split: Split) -> FrozenLakeEnv:
        config, pixels = self.config, self.config.tile_pixels or 64
        moves, ice = (config.min_moves, config.longest_solution), config.slippery
        return FrozenLakeEnv(split, self.size, *moves, config.hole_probability, ice, pixels)

    def _read(self, path: Path) -> list[Lake]:
        return read_lakes(path, self.config.slippery)

    def _objects(self, board: Lake) -> Mapping[str, Collection[Cell]]:
        return {"goal": board.cells("G"), "hole": board.cells("H")}

    def _blocks(self, board: Lake, cell: Cell) -> bool:
        return cell in board.cells("H")


class Sokoban(GridTask):
    family, alpha, turn_gamma = "sokoban", 0.1, 0.95

    def __init__(self, config: EnvConfig) -> None:
        super().__init__(config, size=8 if config.name == "sokoban_hard" else 6)
        boxes = max([config.boxes, *(len(room.boxes) for room in self.own_boards)])
        self.kinds = (
            Kind("box", ("boxes", "crate", "crates"), weight=0.5, count=boxes),
            Kind("target", ("targets", "goal", "goals", "red square"), weight=0.5, count=boxes),
        )

    def _make_env(self, split: Split) -> SokobanEnv:
        config, moves = self.config, (self.config.min_moves, self.config.longest_solution)
        return SokobanEnv(split, self.size, *moves, config.boxes, config.tile_pixels or 16)

    def _read(self, path: Path) -> list[Room]:
        return read_rooms(path)

    def _objects(self, board: Room) -> Mapping[str, Collection[Cell]]:
        return {"box": board.boxes, "target": board.targets}

    def _blocks(self, board: Room, cell: Cell) -> bool:
        return cell not in board.floor

"""The built-in tasks, and the choice of a task."""

import pkgutil
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from rwm_lit.config import BUILT_IN_SETTINGS, EnvConfig, SimulatorConfig
from rwm_lit.envs.board import Cell, success_chance
from rwm_lit.envs.frozenlake import FrozenLakeEnv, Lake, blind_policy
from rwm_lit.envs.grid_task import GridTask
from rwm_lit.envs.gym_task import GymTask
from rwm_lit.envs.level_files import read_lakes, read_rooms
from rwm_lit.envs.manipulation.task import Manipulation
from rwm_lit.envs.navigation.task import Rooms, Thor
from rwm_lit.envs.sokoban import Room, SokobanEnv
from rwm_lit.envs.task import Kind, Split, Task
from rwm_lit.envs.workers import Workers
from rwm_lit.errors import UserError

SIMULATED: dict[str, Callable[[EnvConfig, Workers], Task]] = {
    "rooms": Rooms,
    "thor": Thor,
    "maniskill": Manipulation,
}


class FrozenLake(GridTask):
    family, alpha, turn_gamma = "frozenlake", 0.05, 1.0
    kinds = (
        Kind("goal", ("goals", "flag", "target", "g"), weight=0.7, count=1),
        Kind("hole", ("holes", "blue square", "blue squares"), weight=0.3, count=None),
    )

    def __init__(self, config: EnvConfig) -> None:
        super().__init__(config, size=4)
        self.yardsticks["blind_floor"] = lambda lake: success_chance(
            lake, blind_policy, self.max_moves
        )
        if config.slippery:  # where a shortest solution is not the best that can be done
            del self.yardsticks["solver_ceiling"]

    def _make_env(self, split: Split) -> FrozenLakeEnv:
        config = self.config
        return FrozenLakeEnv(
            split,
            self.size,
            config.min_moves,
            config.longest_solution,
            config.hole_probability,
            config.slippery,
            config.tile_pixels or 64,
        )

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
        config = self.config
        return SokobanEnv(
            split,
            self.size,
            config.min_moves,
            config.longest_solution,
            config.boxes,
            config.tile_pixels or 16,
        )

    def _read(self, path: Path) -> list[Room]:
        return read_rooms(path)

    def _objects(self, board: Room) -> Mapping[str, Collection[Cell]]:
        return {"box": board.boxes, "target": board.targets}

    def _blocks(self, board: Room, cell: Cell) -> bool:
        return cell not in board.floor


def make_task(config: EnvConfig, workers: Workers | None = None) -> Task:
    if config.name in BUILT_IN_SETTINGS:
        family = config.name.partition("_")[0]
        if simulated := SIMULATED.get(family):
            return simulated(config, workers or Workers(SimulatorConfig()))
        return FrozenLake(config) if family == "frozenlake" else Sokoban(config)
    try:
        kind = pkgutil.resolve_name(config.task) if config.task else GymTask
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"cannot import data.env.task {config.task}: {error}") from error
    if not (isinstance(kind, type) and issubclass(kind, GymTask)):
        raise UserError(f"data.env.task {config.task} is not a subclass of GymTask")
    return kind(config)

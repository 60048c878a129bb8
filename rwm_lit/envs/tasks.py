"""The built-in tasks."""

from collections.abc import Collection, Mapping

from rwm_lit.config import EnvConfig
from rwm_lit.envs.board import Cell
from rwm_lit.envs.frozenlake import FrozenLakeEnv, Lake, blind_policy
from rwm_lit.envs.grid import Split
from rwm_lit.envs.sokoban import Room, SokobanEnv
from rwm_lit.envs.task import Kind, Task


class FrozenLake(Task):
    alpha, turn_gamma = 0.05, 1.0
    kinds = (
        Kind("goal", ("goals", "flag", "target", "g"), weight=0.7, count=1),
        Kind("hole", ("holes", "blue square", "blue squares"), weight=0.3, count=None),
    )

    def __init__(self, config: EnvConfig) -> None:
        super().__init__(config, size=4)
        self.yardsticks["blind_floor"] = blind_policy
        if config.slippery:  # where a shortest solution is not the best that can be done
            del self.yardsticks["solver_ceiling"]
        self.instruction = (
            "You are the grey figure on a frozen lake. Reach the goal, a red flag marked G. "
            "Dark blue squares are holes, which end the game. S marks your start."
        ) + (" The ice is slippery: a move may go sideways." if config.slippery else "")

    def make_env(self, split: Split) -> FrozenLakeEnv:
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

    def _objects(self, board: Lake) -> Mapping[str, Collection[Cell]]:
        return {"goal": board.cells("G"), "hole": board.cells("H")}

    def _blocks(self, board: Lake, cell: Cell) -> bool:
        return cell in board.cells("H")


class Sokoban(Task):
    alpha, turn_gamma = 0.1, 0.95
    instruction = (
        "You are the green figure in a room. Push each yellow box onto a target, a red square "
        "with a dot. Walking into a box pushes it. Grey walls stop you and the boxes."
    )

    def __init__(self, config: EnvConfig) -> None:
        super().__init__(config, size=8 if config.name == "sokoban_hard" else 6)
        self.kinds = (
            Kind("box", ("boxes", "crate", "crates"), weight=0.5, count=config.boxes),
            Kind(
                "target", ("targets", "goal", "goals", "red square"), weight=0.5, count=config.boxes
            ),
        )

    def make_env(self, split: Split) -> SokobanEnv:
        config = self.config
        return SokobanEnv(
            split,
            self.size,
            config.min_moves,
            config.longest_solution,
            config.boxes,
            config.tile_pixels or 16,
        )

    def _objects(self, board: Room) -> Mapping[str, Collection[Cell]]:
        return {"box": board.boxes, "target": board.targets}

    def _blocks(self, board: Room, cell: Cell) -> bool:
        return cell not in board.floor


def make_task(config: EnvConfig) -> Task:
    return FrozenLake(config) if config.name == "frozenlake" else Sokoban(config)

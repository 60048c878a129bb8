"""What scripted policies score on a set of floors, worked out exactly."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from rwm_lit.envs.navigation.floor import ACTION_NAMES, STEPS, Floor

MAX_SEQUENCES, MAX_STATES = 4**8, 2**25


def scripted_scores(floors: Sequence[Floor], turns: int) -> dict[str, float]:
    """A navigator can step four ways however it faces, so turning and looking change no score."""
    firsts = list(accumulate((len(floor.neighbours) for floor in floors), initial=0))
    following, done = np.zeros((len(STEPS), firsts[-1]), np.int32), np.zeros(firsts[-1], bool)
    for floor, first in zip(floors, firsts, strict=False):
        numbers = {cell: number for number, cell in enumerate(floor.neighbours, first)}
        for cell, number in numbers.items():
            done[number] = floor.moves_left.get(cell) == 0
            ways = {} if done[number] else floor.neighbours[cell]
            following[:, number] = [numbers[ways.get(way, cell)] for way in STEPS]
    starts, chance, moving = firsts[:-1], done.astype(float), len(STEPS) / len(ACTION_NAMES)
    for _ in range(turns):
        chance = moving * chance[following].mean(0) + (1 - moving) * chance
    solvable = [floor.moves_left.get((0, 0), turns + 1) <= turns for floor in floors]
    scores = {"solver_ceiling": np.mean(solvable), "random_floor": chance[starts].mean()}
    if (sequences := len(STEPS) ** turns) <= MAX_SEQUENCES:
        wins, size = np.zeros(sequences), MAX_STATES // sequences
        for i in range(0, len(starts), size):
            cells = np.array([starts[i : i + size]], np.int32)  # [sequences, levels]
            for _ in range(turns):
                cells = following[:, cells].reshape(-1, cells.shape[1])
            wins += done[cells].sum(1)
        scores["blind_floor"] = wins.max() / len(floors)
    return {name: float(score) for name, score in scores.items()}

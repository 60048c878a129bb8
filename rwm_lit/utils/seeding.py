"""Random streams that depend only on where they are used, so checkpoints need no RNG state."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    """What a stream is for. The numbers decide results: add to them, never change them."""

    TRAINING = 0
    VALIDATION = 1
    WARM_START = 2
    MINI_BATCHES = 3
    ATTRIBUTION = 4
    EVALUATION = 5
    GROUPS = 6
    RIVALS = 7
    GROUNDING = 8


def generator(seed: int, stream: Stream, iteration: int, episode: int = 0) -> np.random.Generator:
    return np.random.default_rng([seed, stream, iteration, episode])


def level_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**63))

"""A simulator of a few lines, for testing the workers. Levels say how it should misbehave."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np

from rwm_lit.envs.actions import Moves
from rwm_lit.envs.simulated import SimulatedEnv, SimulatedTask, optional
from rwm_lit.episode import Truth


class Corridor(SimulatedEnv):
    """A level such as `hang FILE` does so at its first step, unless FILE exists, and makes FILE."""

    def __init__(self, split, pixels):
        super().__init__(split, pixels, None)
        self.action_space = gymnasium.spaces.Discrete(2)

    def _draw_level(self):
        return str(self.np_random.integers(10**9))

    def _load(self, level):
        self.place, self.success = 0, False
        if level == "missing":
            optional("no_such_simulator", "toy")

    def _act(self, action):
        fault, _, file = self.level.partition(" ")
        if fault in ("hang", "raise", "exit") and not (file and Path(file).exists()):
            if file:
                Path(file).touch()
            {"hang": lambda: time.sleep(600), "raise": lambda: 1 / 0, "exit": lambda: os._exit(1)}[
                fault
            ]()
        self.place += action
        self.success = self.place == 3
        return 0.0

    def _frame(self):
        return np.full((self.pixels, self.pixels, 3), 50 * self.place, np.uint8)

    def _state(self):
        return State(self.place, self.success)


class State:
    def __init__(self, place, success):
        self.place, self.success = place, success


class Toy(SimulatedTask):
    env_id, actions = "tests.toy_simulator:Corridor-v0", Moves(["Stay", "Go"])
    instruction, belief_hint, kinds, sample_turns = "Go three times.", "", (), 4

    def __init__(self, config, workers):
        super().__init__(config, workers, pixels=16)

    def truth(self, env):
        return Truth(place := env.info["state"].place, {}, (f"at {place}",), 3 - place)

    def solver_actions(self, env):
        return [1]

    def _arguments(self, split):
        return {}

    def _draw_level(self, split, rng):
        return str(rng.integers(10**9))


gymnasium.register("Corridor-v0", Corridor)

"""A task for any Gymnasium environment. A subclass can add true descriptions and a solver."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rwm_lit.config import EnvConfig
from rwm_lit.envs.actions import Moves
from rwm_lit.envs.gym_wrapper import TRAINING_SEEDS, FrameWrapper
from rwm_lit.envs.task import FACT, Split, Task, facts_in
from rwm_lit.episode import Truth
from rwm_lit.errors import UserError

FIRST_SEEDS = {"train": 0, "val": TRAINING_SEEDS, "test": TRAINING_SEEDS + 2**30}


class GymTask(Task):
    _observed = True  # scripted policies need neither frames nor descriptions
    belief_hint = "Describe the picture in a few short phrases, with commas between them."

    def __init__(self, config: EnvConfig) -> None:
        super().__init__(config, size=8)
        self.instruction, self.actions = config.instruction or "", Moves(config.actions or ())
        self.kinds = (FACT,) if type(self).describe is not GymTask.describe else ()
        self._has_solver = type(self).solve is not GymTask.solve
        self._idle = [FrameWrapper(config)]  # made now, so that a wrong id fails now

    def describe(self, env: Any) -> Sequence[str]:
        """Short phrases, without commas, that describe the state and never say what to do.

        The judge uses a subclass's phrases. These only teach the format in a warm start.
        """
        state = env.observation
        return [f"state {state}" if isinstance(state, int | np.integer) else "a picture"]

    def solve(self, env: Any) -> Sequence[int] | None:
        """The actions of a shortest solution from here, or None if there is none."""
        return None

    def make_env(self, split: Split) -> FrameWrapper:
        env = self._idle.pop() if self._idle else FrameWrapper(self.config)
        env.draws = self._observed
        return env

    def release(self, env: FrameWrapper) -> None:
        self._idle.append(env)  # many load their pictures anew for each instance

    def truth(self, env: FrameWrapper) -> Truth:
        if not self._observed:
            return Truth(None, {}, (), None)
        facts, solution = self.describe(env), self.solve(env)
        if isinstance(facts, str) or not facts:
            raise UserError(f"{type(self).__name__}.describe must return a list of phrases")
        return Truth(
            state=hash(env.frame.tobytes()),
            places={FACT.name: facts_in(", ".join(facts))},
            facts=tuple(facts),
            moves_left=None if solution is None else len(solution),
        )

    def solver_actions(self, env: FrameWrapper) -> Sequence[int]:
        if not self._has_solver:
            raise UserError(f"{self.config.name} has no solver; a class in data.env.task adds one")
        return (self.solve(env) or [])[:1] or range(len(self.actions.names))

    def distinct_levels(self, split: Split, count: int) -> list[str]:
        return [str(FIRST_SEEDS[split] + i) for i in range(count)]

    def sampled_baselines(self) -> Mapping[str, Task]:
        blind = copy.copy(self)
        blind._observed = False
        return dict.fromkeys(["random", "solver"] if self._has_solver else ["random"], blind)

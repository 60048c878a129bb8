"""A task for any Gymnasium environment. A subclass can add true descriptions and a solver."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from rwm_lit.config import EnvConfig
from rwm_lit.envs.actions import Moves
from rwm_lit.envs.pictured import TRAINING_SEEDS, Pictured
from rwm_lit.envs.task import FACT, Split, Task, facts_in
from rwm_lit.episode import Truth
from rwm_lit.errors import UserError

FIRST_SEEDS = {"train": 0, "val": TRAINING_SEEDS, "test": TRAINING_SEEDS + 2**30}
RANDOM_EPISODES = 512  # at least, for the floor


class GymTask(Task):
    actions: Moves
    belief_hint = "Describe the picture in a few short phrases, with commas between them."

    def __init__(self, config: EnvConfig) -> None:
        super().__init__(config, size=8)
        self.instruction, self.actions = config.instruction or "", Moves(config.actions or ())
        self.kinds = (FACT,) if type(self).describe is not GymTask.describe else ()
        self._has_solver = type(self).solve is not GymTask.solve
        self._idle = [Pictured(config)]  # made now, so that a wrong id fails now

    def describe(self, env: Any) -> Sequence[str]:
        """Short phrases, without commas, that say what is so and never what to do.

        The judge goes by a subclass's. These serve only to teach the format in a warm start.
        """
        state = env.observation
        return [f"state {state}" if isinstance(state, int | np.integer) else "a picture"]

    def solve(self, env: Any) -> Sequence[int] | None:
        """The actions of a shortest solution from here, or None if there is none."""
        return None

    def make_env(self, split: Split) -> Pictured:
        return self._idle.pop() if self._idle else Pictured(self.config)

    def put_back(self, env: Pictured) -> None:
        self._idle.append(env)  # many load their pictures anew for each instance

    def truth(self, env: Pictured) -> Truth:
        facts, solution = self.describe(env), self.solve(env)
        if isinstance(facts, str) or not facts:
            raise UserError(f"{type(self).__name__}.describe must return a list of phrases")
        return Truth(
            state=hash(env.frame.tobytes()),
            places={FACT.name: facts_in(", ".join(facts))},
            facts=tuple(facts),
            moves_left=None if solution is None else len(solution),
        )

    def solver_actions(self, env: Pictured) -> Sequence[int]:
        if not self._has_solver:
            raise UserError(f"{self.config.name} has no solver; a class in data.env.task adds one")
        return (self.solve(env) or [])[:1] or range(len(self.actions.names))

    def distinct_levels(self, split: Split, count: int) -> list[str]:
        return [str(FIRST_SEEDS[split] + i) for i in range(count)]

    def yardstick_scores(self, levels: Sequence[str]) -> dict[str, float]:
        """Sampled, where the built-in tasks' are exact."""
        env, rng = self.make_env("val"), np.random.default_rng(0)

        def wins(level: str, policy: Callable[[Pictured], Sequence[int]]) -> bool:
            env.reset(options={"level": level})
            for _ in range(self.max_turns):
                *_, ended, cut, info = env.step(int(rng.choice(policy(env))))
                if ended or cut:
                    break
            return bool(info["success"])

        env.draws, actions = False, range(len(self.actions.names))
        repeated = [*levels] * -(-RANDOM_EPISODES // len(levels))
        scores = {"random_floor": fmean(wins(level, lambda _: actions) for level in repeated)}
        if self._has_solver:
            scores["solver_ceiling"] = fmean(wins(level, self.solver_actions) for level in levels)
        env.draws = True
        self.put_back(env)
        return scores

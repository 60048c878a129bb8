"""A task for any Gymnasium environment. A subclass can add true descriptions and a solver."""

import copy
import pickle
import re
from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, cast

import cloudpickle
import gymnasium
import numpy as np

from rwm_lit.config import EnvConfig
from rwm_lit.envs.gym_wrapper import CheckedEnv
from rwm_lit.envs.spaces import actions_from
from rwm_lit.envs.success import check_endings
from rwm_lit.envs.task import FACT, Split, Task, facts_in
from rwm_lit.envs.workers import MAX_LANES, THREADS_PER_WORKER, RemoteEnv, Workers
from rwm_lit.episode import Action, Frame, Picture, Truth
from rwm_lit.errors import UserError

# Seeds fit a C int. Those of format 1 did not.
FIRST_SEEDS = {"train": 0, "val": 2**30, "test": 2**30 + 2**29}
FORMAT_1_FIRST_SEEDS = {"train": 0, "val": 2**31, "test": 2**31 + 2**30}
OPENENV = "rwm_lit/OpenEnv-v0"
SLOW_WAIT = 0.01  # seconds in a call; an environment that waits longer steps in many threads
FLOOR_EPISODES, SLOW_FLOOR_EPISODES = 512, 32
PROBED_STEPS = 32
PROBED_STARTS = 256  # of training, to find out whether held-out seeds give the same ones


class GymTask(Task):
    belief_hint = "Describe the picture in a few short phrases, with commas between them."
    _blind = False  # scripted policies need neither frames nor descriptions

    def __init__(self, config: EnvConfig) -> None:
        super().__init__(config, size=8)
        self.instruction = config.instruction or ""
        self.kinds = (FACT,) if type(self).describe is not GymTask.describe else ()
        self._has_solver = type(self).solve is not GymTask.solve
        self._final_rewards = list[float]()  # the least and the greatest, over all workers

    def describe(self, env: Any) -> Sequence[str]:
        """Short phrases, without commas, that describe the state and never say what to do.

        The judge uses a subclass's phrases. These only teach the format in a warm start.
        """
        state = env.observation
        return [f"state {state}" if isinstance(state, int | np.integer) else "a picture"]

    def solve(self, env: Any) -> Sequence[int | str] | None:
        """A shortest solution from here, or None. Unlisted actions are written as answers are."""
        return None

    def open(self, workers: Workers, legacy: bool) -> None:
        """Start the environment and try it, so that its faults show before a run starts."""
        if self.name == OPENENV:  # its servers default to one session, and it cannot render
            pictures = (self.config.arguments or {}).get("pictures", ())
            images = list(pictures) if self.config.images is None else self.config.images
            self.config = replace(self.config, images=images, instances=self.config.instances or 1)
        config, self.legacy, self._workers = self.config, legacy, workers
        self.reward_weight, self.slow = 0.0 if legacy else 1.0, False
        self.unseen_text = self.parallel_samples = not legacy
        # A script may have registered the id, and a worker would not know it.
        recipe = gymnasium.registry.get(config.name, config.name)
        make = partial(CheckedEnv, config, recipe, copy.copy(self)._detached()._truth_of, legacy)
        try:
            self._factory = cloudpickle.dumps(make)
        except (pickle.PicklingError, TypeError) as error:
            raise UserError(f"{config.name} cannot be sent to a worker: {error}") from error
        trials = [self._trial(seed, fresh=seed == 0) for seed in (0, 1, 0, 1)]
        starts = [trial[0] for trial in trials]
        if config.repeatable and starts[:2] != starts[2:]:
            raise UserError(
                f"{config.name} gives another start for the same seed, so no level can be held "
                "out; draw from self.np_random, or set data.env.repeatable to false"
            )
        self.slow = max(min(x[1] for x in trials), min(x[2] for x in trials)) > SLOW_WAIT
        at_once = config.instances or (
            MAX_LANES if self.slow else THREADS_PER_WORKER * workers.count
        )
        self.threads = min(at_once, MAX_LANES) if workers.count else 0
        self.always_pictured = config.images is None or "render" in config.images
        if self.actions.hint:
            self.family = "unlisted"
        if config.images == [] and self.belief_hint == GymTask.belief_hint:
            self.belief_hint = self.belief_hint.replace("picture", "situation")

    def make_env(self, split: Split) -> Any:
        lanes = MAX_LANES if self.slow else 1
        most = 1 if self.config.instances else None  # workers would each keep idle instances
        env = self._workers.acquire(self.name, self._factory, lanes, most)
        env.level_of, env.options = self._training_level, {"blind": self._blind}
        return env

    def release(self, env: RemoteEnv) -> None:
        self._workers.release(env)

    def frames(self, observation: Any) -> Sequence[Frame]:
        return list(observation)

    def briefing(self, env: RemoteEnv) -> str:
        return str(env.info["text"])

    def truth(self, env: RemoteEnv) -> Truth:
        final = env.info.get("final_reward")
        if final is not None and self.config.success == "terminated":
            seen = [*self._final_rewards, final]
            self._final_rewards[:] = min(seen), max(seen)
            check_endings(self.name, seen)
        return cast(Truth, env.info["truth"])

    def random_action(self, env: RemoteEnv, rng: np.random.Generator) -> Action:
        return self.actions.sample(rng, re.findall(r"\w+", env.info["text"]))

    def solver_actions(self, env: RemoteEnv) -> Sequence[Action]:
        if not self._has_solver:
            raise UserError(f"{self.name} has no solver; a class in data.env.task adds one")
        if (step := self.truth(env).places["next"]) is None:
            return range(len(self.actions.names)) or [self.actions.sample(np.random.default_rng(0))]
        action = self.actions.parse(step) if isinstance(step, str) else step
        if action is None or (self.actions.names and action not in range(len(self.actions.names))):
            raise UserError(f"{type(self).__name__}.solve gave {step!r}, which is no action")
        return [action]

    def distinct_levels(self, split: Split, count: int) -> list[str]:
        return [str(self._first_seeds[split] + i) for i in range(count)]

    def level_key(self, level: str) -> str:
        if not (level.isascii() and level.isdigit()):
            raise UserError(f"a level of {self.name} is a seed, and not {level!r}")
        return f"{self.name} {level}"

    def repeats_training(self, levels: Sequence[str]) -> bool:
        """An environment with few starts gives its training starts for held-out seeds too.

        Levels that are partly hidden may look alike at first. A few such are told apart by playing.
        """
        if not self.config.repeatable:
            return True
        count = SLOW_FLOOR_EPISODES if self.slow else PROBED_STARTS
        sides: Sequence[list[int]] = [int(level) for level in levels[:count]], list(range(count))
        with ThreadPoolExecutor(max(1, self.threads)) as pool:
            each = pool.map if self.threads else map
            for steps in 0, PROBED_STEPS:
                own, trained = (list(each(partial(self._course, steps), seeds)) for seeds in sides)
                alike = set(own) & set(trained)
                if 2 * sum(course in alike for course in own) > len(own):
                    return True
                sides = tuple(
                    [seed for seed, course in zip(*side, strict=True) if course in alike]
                    for side in zip(sides, (own, trained), strict=True)
                )
        return bool(alike)

    def sampled_baselines(self) -> Mapping[str, tuple[Task, int]]:
        blind, episodes = copy.copy(self), SLOW_FLOOR_EPISODES if self.slow else FLOOR_EPISODES
        blind._blind = bool(self.actions.names)  # random text is drawn from what the agent reads
        return {"random": (blind, episodes)} | ({"solver": (self, 0)} if self._has_solver else {})

    @property
    def _first_seeds(self) -> Mapping[str, int]:
        return FORMAT_1_FIRST_SEEDS if self.legacy else FIRST_SEEDS

    def _training_level(self, seed: int) -> str:
        return str(seed % self._first_seeds["val"])

    def _course(self, steps: int, seed: int) -> Hashable:
        """What a level shows under one fixed sequence of actions."""
        env, rng = self.make_env("train"), np.random.default_rng(0)
        try:
            seen = [env.reset(seed=seed, options={"level": str(seed)})[1]["truth"].state]
            while len(seen) <= steps:
                *_, ended, cut, info = env.step(self.actions.steps(self.random_action(env, rng))[0])
                seen.append(info["truth"].state)
                if ended or cut:
                    break
            return tuple(seen)
        finally:
            self.release(env)

    def _trial(self, seed: int, fresh: bool) -> tuple[Hashable, float, float]:
        """A seed's start, and the seconds that a reset and a step waited."""
        env = self.make_env("train")
        try:
            frames, first = env.reset(seed=seed, options={"level": str(seed)}, fresh=fresh)
            if not hasattr(self, "actions"):
                self.actions = actions_from(first["actions"])
            if not frames and not first["text"] and self.config.images == []:
                raise UserError(f"{self.name} shows no text; name keys of it in data.env.text")
            if not self.legacy and {frame.max() for frame in frames} == {1}:
                raise UserError(f"{self.name} shows only bytes of 0 and 1; use 0 to 255")
            env.step(self.actions.steps(self.random_action(env, np.random.default_rng(seed)))[0])
            return first["truth"].state, first["waited"], env.info["waited"]
        finally:
            self.release(env)

    def _detached(self) -> GymTask:
        del self._workers
        return self

    def _truth_of(self, env: CheckedEnv) -> Truth:
        """This runs in the worker, beside the environment."""
        facts, solution = self.describe(env), self.solve(env)
        if isinstance(facts, str) or not facts or not all(isinstance(x, str) for x in facts):
            raise UserError(f"{type(self).__name__}.describe must return a list of phrases")
        return Truth(
            state=(env.text, *(Picture(frame).digest for frame in env.frames)),
            places={
                FACT.name: facts_in(", ".join(facts)),
                "next": solution[0] if solution else None,
            },
            facts=tuple(facts),
            moves_left=None if solution is None else len(solution),
            known=self._has_solver,
        )

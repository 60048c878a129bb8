"""The ManiSkill tasks: their prompts, ground truth and solver."""

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import permutations
from typing import Any

import numpy as np

from rwm_lit.config import EnvConfig
from rwm_lit.envs.actions import written
from rwm_lit.envs.manipulation.env import draw_level
from rwm_lit.envs.manipulation.goals import CUBE, GOALS, SKILLS, Step, Table
from rwm_lit.envs.simulated import SimulatedTask
from rwm_lit.envs.task import HELD, Kind, Split
from rwm_lit.envs.workers import RemoteEnv, Workers
from rwm_lit.episode import Action, Point, Skill, Truth

RUN_UP = 45  # millimetres before a landmark, where a push begins
DROP = 2  # millimetres, so that nothing is pressed down


class Manipulation(SimulatedTask):
    env_id, actions = "rwm_lit/ManiSkill-v0", SKILLS
    family, reply_tokens = "maniskill", 400  # Qwen spends a token on each digit
    sample_turns = 8

    def __init__(self, config: EnvConfig, workers: Workers) -> None:
        super().__init__(config, workers, pixels=300)
        self._goal_name = config.name.removeprefix("maniskill_")
        self._goal = goal = GOALS[self._goal_name]
        share = (1 - HELD.weight) / len(goal.objects)
        objects = (Kind(name, (name.split()[0],), share, 1, "position") for name in goal.objects)
        self.kinds = (*objects, HELD)

    def briefing(self, env: RemoteEnv) -> str:
        points = list(self._goal.landmarks(env.info["state"]).values())
        rng = np.random.default_rng(zlib.crc32(repr((env.level, points)).encode()))
        return "\n".join(
            ["Positions:", *(written(points[i]) for i in rng.permutation(len(points)))]
        )

    def truth(self, env: RemoteEnv) -> Truth:
        table: Table = env.info["state"]
        facts = [f"holding {table.held or 'nothing'}"]
        facts += [f"{name} at {written(point)}" for name, point in table.objects.items()]
        if "drawer" in (landmarks := self._goal.landmarks(table)):
            facts.append(f"drawer {'open' if table.opening > 20 else 'shut'}")
        state = table.held, tuple(landmarks.values())
        return Truth(
            state, {**landmarks, HELD.name: table.held}, tuple(facts), self._goal.moves_left(table)
        )

    def solver_actions(self, env: RemoteEnv) -> Sequence[Action]:
        table = env.info["state"]
        return [self._aimed(self._goal.plan(table)[0], self._goal.landmarks(table))]

    def random_action(self, env: RemoteEnv, rng: np.random.Generator) -> Action:
        """Any skill at any of the listed points. Coordinates drawn blindly would touch nothing."""
        landmarks, skill = self._goal.landmarks(env.info["state"]), rng.choice([*SKILLS.POINTS])
        steps = [step for step in _steps(landmarks) if step[0] == skill]
        return self._aimed(steps[rng.integers(len(steps))], landmarks)

    def intent(self, action: Action, truth: Truth) -> str:
        landmarks = {name: point for name, point in truth.places.items() if name != HELD.name}
        steps = (step for step in _steps(landmarks) if self._aimed(step, landmarks) == action)
        return " ".join(next(steps, self.actions.moves_in(action)))

    def phrases(self) -> Iterable[str]:
        names = self._goal.landmarks(Table(dict.fromkeys(self._goal.objects, (0, 0, 0)), None))
        yield from (f"{step[0]}, try {' '.join(step)}" for step in _steps(names))
        yield from (f"holding {name}" for name in self._goal.objects)
        yield from ("), drawer open", "), drawer shut")

    def _aimed(self, step: Step, landmarks: Mapping[str, Point]) -> Skill:
        skill, *names = step
        start, end = (np.array(landmarks[name], float) for name in (names[0], names[-1]))
        if skill == "place":  # on top of it; an object's point is its centre
            rise = CUBE if names[0] in self._goal.objects else CUBE / 2
            return SKILLS.skill(skill, [*start[:2], start[2] + rise + DROP])
        if skill == "pick":
            return SKILLS.skill(skill, start.tolist())
        along = (end - start)[:2] / max(1.0, float(np.linalg.norm((end - start)[:2])))
        return SKILLS.skill(skill, [*start[:2] - RUN_UP * along, start[2], *end[:2], start[2]])

    def _arguments(self, split: Split) -> dict[str, Any]:
        return {"goal": self._goal_name}

    def _draw_level(self, split: Split, rng: np.random.Generator) -> str:
        return draw_level(self._goal_name, split, rng)


def _steps(landmarks: Iterable[str]) -> Iterator[Step]:
    for skill, points in SKILLS.POINTS.items():
        yield from ((skill, *names) for names in permutations(landmarks, points))

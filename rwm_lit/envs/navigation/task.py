"""The navigation tasks, on either simulator."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rwm_lit.config import EnvConfig
from rwm_lit.envs.actions import Moves
from rwm_lit.envs.navigation.baselines import scripted_scores
from rwm_lit.envs.navigation.env import Situation
from rwm_lit.envs.navigation.floor import ACTION_NAMES, STEP, Pose, Spot
from rwm_lit.envs.navigation.layout import Layout, draw_layout
from rwm_lit.envs.navigation.needs import NEEDS, naming, needing
from rwm_lit.envs.navigation.thor_files import SCENES, ThorTask, read_tasks
from rwm_lit.envs.simulated import SimulatedTask
from rwm_lit.envs.task import Kind, Split, split_of
from rwm_lit.envs.workers import RemoteEnv, Workers
from rwm_lit.episode import Sighting, Truth
from rwm_lit.errors import UserError

AHEAD = 15  # degrees to either side
SIDES = "ahead left", "ahead", "ahead right"
TURNS = 8


class Navigation(SimulatedTask):
    actions = Moves(ACTION_NAMES)
    family, reply_tokens = "navigation", 256
    kinds = (Kind("target", (), weight=1, count=1, measure="bearing"),)
    sample_turns = 64

    def __init__(self, config: EnvConfig, workers: Workers) -> None:
        super().__init__(config, workers, pixels=255)
        self._common_sense = config.name.endswith("common_sense")

    def briefing(self, env: RemoteEnv) -> str:
        return str(env.info["state"].instruction)

    def truth(self, env: RemoteEnv) -> Truth:
        now: Situation = env.info["state"]
        pose, spot = now.pose, now.things[now.target]
        in_view = sorted(
            (pose.bearing(at), f"{name} {_side(pose, at)}")
            for name, at in now.things.items()
            if pose.sees(at)
        )
        facts = [fact for _, fact in in_view] + ["blocked ahead"] * (0 in now.idle_actions)
        facts += [f"looking {'down' if pose.pitch > 0 else 'up'}"] * (abs(pose.pitch) > 1)
        if pose.sees(spot):
            facts += [
                f"{round(pose.distance(spot) / STEP)} steps away",
                f"target {_side(pose, spot)}",
            ]
        else:
            facts.append("target out of view")
        sighting = Sighting(now.target, pose.bearing(spot), pose.sees(spot))
        places = {"target": sighting, "idle": now.idle_actions}
        return Truth(pose, places, tuple(facts), now.moves_left)

    def causes(self, before: Truth, after: Truth) -> Sequence[int]:
        """Only the actions that change nothing lead to the same state."""
        return before.places["idle"] if after.state == before.state else ()

    def solver_actions(self, env: RemoteEnv) -> Sequence[int]:
        return env.info["state"].best_moves or range(len(ACTION_NAMES))

    def phrases(self) -> Iterable[str]:
        facts = [f"{name} {side}" for name in [*NEEDS, "target"] for side in SIDES]
        facts += [f"{steps} steps away" for steps in range(2 * TURNS)]
        facts += ["blocked ahead", "looking up", "looking down", "target out of view"]
        yield from (f"{fact}, {fact}" for fact in facts)
        yield from (f"{name}, try {name}" for name in ACTION_NAMES)
        yield from map(naming, NEEDS)
        if self._common_sense:
            yield from (needing(wording) for need in NEEDS.values() for wording in need[:-2])


class Rooms(Navigation):
    env_id = "rwm_lit/Rooms-v0"

    def exact_baselines(self, levels: Sequence[str]) -> dict[str, float]:
        return scripted_scores([Layout.parse(level).floor() for level in levels], self.max_turns)

    def _arguments(self, split: Split) -> dict[str, Any]:
        return {"common_sense": self._common_sense, "furniture": self._workers.config.furniture}

    def _draw_level(self, split: Split, rng: np.random.Generator) -> str:
        return draw_layout(split, self._common_sense, rng).text


class Thor(Navigation):
    env_id = "rwm_lit/Thor-v0"

    def __init__(self, config: EnvConfig, workers: Workers) -> None:
        super().__init__(config, workers)
        named = {"train": config.levels, "val": config.val_levels, "test": config.test_levels}
        self._files = {split: name for split, name in named.items() if name}
        self._tasks = {split: read_tasks(name) for split, name in self._files.items()}

    def protocol(self, split: Split) -> dict[str, Any]:
        file = self._files.get(split)
        return super().protocol(split) | (
            {"name": f"{self.name}:{Path(file).stem}"} if file else {}
        )

    def distinct_levels(self, split: Split, count: int) -> list[str]:
        if split not in self._tasks:
            return super().distinct_levels(split, count)
        return list(dict.fromkeys(task.model_dump_json() for task in self._tasks[split]))[:count]

    def own_levels(self, split: Split) -> Sequence[str]:
        return [task.model_dump_json() for task in self._tasks.get(split, ())]

    def level_key(self, level: str) -> str:
        return min(_scenes([ThorTask.model_validate_json(level)]))

    def check_unseen(self, split: Split, trained: Mapping[str, Any]) -> None:
        if split not in self._tasks or "thor" not in trained["data.env.name"]:
            return
        if trained["data.env.levels"]:  # then the run has recorded its scenes
            return
        files = (trained[f"data.env.{name}"] for name in ("val_levels", "test_levels"))
        held_out = (_scenes(read_tasks(name)) for name in files if name)
        seen = {scene for scene in SCENES if split_of(scene) == "train"}.difference(*held_out)
        if scenes := seen & _scenes(self._tasks[split]):
            raise UserError(
                f"the run may have trained in {len(scenes)} of these scenes, such as "
                f"{min(scenes)}; fit holds them out if it is given the file as test_levels"
            )

    def _arguments(self, split: Split) -> dict[str, Any]:
        in_files = sorted(_scenes(task for own in self._tasks.values() for task in own))
        tasks = self._files.get(split)
        return {"common_sense": self._common_sense, "tasks": tasks, "held_out": in_files}

    def _draw_level(self, split: Split, rng: np.random.Generator) -> str:
        env = self.make_env(split)
        env.reset(seed=int(rng.integers(2**63)))
        self.release(env)
        return env.level


def _scenes(tasks: Iterable[ThorTask]) -> set[str]:
    return {task.scene.removesuffix("_physics") for task in tasks}


def _side(pose: Pose, spot: Spot) -> str:
    bearing = pose.bearing(spot)
    return SIDES[(bearing >= -AHEAD) + (bearing > AHEAD)]

"""The floors and the ceiling: what scripted policies score on a set of levels."""

import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from rwm_lit.config import RewardConfig
from rwm_lit.envs.gym_task import SLOW_FLOOR_EPISODES
from rwm_lit.envs.mix import Level, Mix
from rwm_lit.envs.task import Task
from rwm_lit.episode import combined
from rwm_lit.rollout.loop import play
from rwm_lit.rollout.players import ScriptedPlayer
from rwm_lit.rollout.runner import TextRunner
from rwm_lit.trace.formats import FORMATS
from rwm_lit.trace.prompts import Prompts

SAMPLED = {"random": "random_floor", "solver": "solver_ceiling"}


def baselines(mix: Mix, levels: Sequence[Level]) -> dict[str, float]:
    texts = {name: [text for task, text in levels if task == name] for name in mix.tasks}
    scores = {name: _of_task(mix.tasks[name], own) for name, own in texts.items() if own}
    everywhere = set.intersection(*map(set, scores.values()))
    return {k: x for k, x in combined(scores).items() if "/" in k or k in everywhere}


def _of_task(task: Task, levels: list[str]) -> dict[str, float]:
    scores = task.exact_baselines(levels)
    for policy, (played, least) in task.sampled_baselines().items():
        count = min(len(levels), SLOW_FLOOR_EPISODES) if task.slow else len(levels)
        repeated = levels[:count] * max(
            1, least // count if task.slow else math.ceil(least / count)
        )
        prompts = Prompts(played, FORMATS["answer"], False)
        runners = [
            TextRunner(prompts, RewardConfig(), np.random.default_rng(i), "val", level)
            for i, level in enumerate(repeated)
        ]
        scores[SAMPLED[policy]] = fmean(e.success for e in play(runners, ScriptedPlayer(policy)))
    return scores

"""The floors and the ceiling: what scripted policies score on a set of levels."""

import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from rwm_lit.config import RewardConfig
from rwm_lit.envs.mix import Level, Mix
from rwm_lit.envs.task import Task
from rwm_lit.episode import combined
from rwm_lit.rollout.loop import play
from rwm_lit.rollout.players import ScriptedPlayer
from rwm_lit.rollout.runner import TextRunner
from rwm_lit.trace.formats import FORMATS
from rwm_lit.trace.prompts import Prompts

SAMPLED = {"random": ("random_floor", 512), "solver": ("solver_ceiling", 1)}  # the least episodes


def baselines(mix: Mix, levels: Sequence[Level]) -> dict[str, float]:
    texts = {name: [text for task, text in levels if task == name] for name in mix.tasks}
    scores = {name: _of_task(mix.tasks[name], own) for name, own in texts.items() if own}
    everywhere = set.intersection(*map(set, scores.values()))
    return {k: x for k, x in combined(scores).items() if "/" in k or k in everywhere}


def _of_task(task: Task, levels: list[str]) -> dict[str, float]:
    scores, rng = task.exact_baselines(levels), np.random.default_rng(0)
    for policy, cheap_task in task.sampled_baselines().items():
        (name, least), prompts = SAMPLED[policy], Prompts(cheap_task, FORMATS["answer"], False)
        repeated = levels * math.ceil(least / len(levels))
        runners = [TextRunner(prompts, RewardConfig(), rng, "val", level) for level in repeated]
        scores[name] = fmean(e.success for e in play(runners, ScriptedPlayer(policy, rng)))
    return scores

"""True replies for given actions: the text that the warm start teaches."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rwm_lit.episode import Action, Frame, Truth
from rwm_lit.trace.formats import Format
from rwm_lit.trace.prompts import Prompts, true_retrospection


def true_reply(
    prompts: Prompts, before: Truth, action: Action, after: Truth, last_action: Action | None
) -> str:
    task, reasoning = prompts.task, prompts.reasoning(action, before)
    looking_back = "none" if last_action is None else true_retrospection(last_action, task.actions)
    return prompts.form.render(
        {
            "think": reasoning,
            "observation": before.description,
            "retrospection": looking_back,
            "reasoning": reasoning,
            "prediction": after.description,
            "answer": task.actions.text(action),
        }
    )


class Specimens(NamedTuple):
    """What a run reads and sees."""

    texts: list[str]  # the last is a reply
    frames: list[Frame]
    briefing: str  # the longest


def specimens(prompts: Prompts, forms: Iterable[Format], levels: int) -> Specimens:
    """The prompts, and replies and frames from some random play."""
    task, rng = prompts.task, np.random.default_rng(0)
    env = task.make_env("train")
    each = [replace(prompts, form=form) for form in forms]
    texts = [prompts.scorer_opening(), prompts.scorer("", ""), prompts.scorer("", "", "generated")]
    texts += [p.opening for p in each]
    texts += [*task.phrases(), *(p.turn(index) for p in each for index in range(task.max_turns))]
    frames, briefings, replies = [], [], []
    for seed in range(levels):
        frames.append(env.reset(seed=seed)[0])
        briefings.append(task.briefing(env))
        last_action = None
        for _ in range(task.max_turns):
            before, action = task.truth(env), task.random_action(env, rng)
            ended = any(any(env.step(step)[2:4]) for step in task.actions.steps(action))
            replies += [true_reply(p, before, action, task.truth(env), last_action) for p in each]
            last_action = action
            if ended:
                break
    task.put_back(env)
    return Specimens(texts + briefings + replies, frames, max(briefings, key=len))

"""True replies for given actions: the text that the warm start teaches."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from rwm_lit.algo.scr import HIGHEST, LOWEST
from rwm_lit.episode import Frame, Truth
from rwm_lit.trace.formats import Format
from rwm_lit.trace.prompts import Prompts


def true_scores(action: int, names: Sequence[str]) -> str:
    return ", ".join(str(HIGHEST if cause == action else LOWEST) for cause in range(len(names)))


def true_reply(
    prompts: Prompts, before: Truth, action: int, after: Truth, last_action: int | None
) -> str:
    names = prompts.task.action_names
    # Restating the first fact puts it next to the choice, where a small model finds it.
    reasoning = f"{before.facts[0]}, try {names[action]}"
    return prompts.form.render(
        {
            "think": reasoning,
            "observation": before.description,
            "retrospection": "none" if last_action is None else true_scores(last_action, names),
            "reasoning": reasoning,
            "prediction": after.description,
            "answer": names[action],
        }
    )


def specimens(
    prompts: Prompts, forms: Iterable[Format], levels: int
) -> tuple[list[str], list[Frame]]:
    """What a run reads and sees: its prompts, and replies and frames from some random play."""
    task, rng = prompts.task, np.random.default_rng(0)
    env = task.make_env("train")
    each = [replace(prompts, form=form) for form in forms]
    texts = [prompts.scorer_opening(), prompts.scorer("", ""), *(p.opening for p in each)]
    texts += [p.turn(index) for p in each for index in range(task.max_turns)]
    frames = []
    for seed in range(levels):
        frames.append(env.reset(seed=seed)[0])
        last_action = None
        for action in rng.integers(len(task.action_names), size=task.max_turns).tolist():
            before = task.truth(env)
            ended = any(env.step(action)[2:4])
            after = task.truth(env)
            texts += [true_reply(p, before, action, after, last_action) for p in each]
            last_action = action
            if ended:
                break
    task.put_back(env)
    return texts, frames

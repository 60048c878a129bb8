"""What the agent's actions achieve."""

import torch
from torchmetrics import MeanMetric

from rwm_lit.callbacks.base import RolloutCallback
from rwm_lit.episode import Rollout, Turn
from rwm_lit.module import Agent


def is_valid(turn: Turn) -> bool:
    return turn.trace.action is not None


def is_effective(turn: Turn) -> bool:
    return turn.after.state != turn.before.state


def makes_progress(turn: Turn) -> bool:
    before, after = turn.before.moves_left, turn.after.moves_left
    return before is not None and after is not None and after < before


TESTS = {
    "action/valid": is_valid,
    "action/effective": is_effective,
    "action/progress": makes_progress,
}


class ActionMetrics(RolloutCallback):
    def __init__(self) -> None:
        # Every rank holds the whole rollout already.
        self._shares = {name: MeanMetric(sync_on_compute=False) for name in TESTS}

    def after_update(self, agent: Agent, rollout: Rollout) -> None:
        for name, share in self._shares.items():
            share.reset()
            share.update(torch.tensor([float(TESTS[name](turn)) for turn in rollout.turns()]))
        agent.report({name: s.compute().item() for name, s in self._shares.items()})

"""What the agent's actions achieve."""

import torch
from torchmetrics import MeanMetric

from rwm_lit.callbacks.base import RolloutCallback
from rwm_lit.episode import Rollout
from rwm_lit.metrics import ACTION_TESTS
from rwm_lit.module import Agent


class ActionMetrics(RolloutCallback):
    def __init__(self) -> None:
        # Every rank holds the whole rollout already.
        self._shares = {name: MeanMetric(sync_on_compute=False) for name in ACTION_TESTS}

    def after_update(self, agent: Agent, rollout: Rollout) -> None:
        for name, share in self._shares.items():
            share.reset()
            share.update(
                torch.tensor([float(ACTION_TESTS[name](turn)) for turn in rollout.turns()])
            )
        agent.report({f"action/{name}": s.compute().item() for name, s in self._shares.items()})

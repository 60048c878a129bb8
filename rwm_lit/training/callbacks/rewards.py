"""Adds the dense rewards, such as SCR, to each rollout."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from lightning import Trainer

from rwm_lit.episode import Attribution
from rwm_lit.rewards.base import Reward, apply_rewards
from rwm_lit.rollout.batching import Rollout
from rwm_lit.training.callbacks.base import RolloutCallback, agent_of, data_of
from rwm_lit.training.callbacks.stopping import Stopping
from rwm_lit.training.module import Agent


class Rewards(RolloutCallback):
    def __init__(self, rewards: Sequence[Reward], stopping: Stopping) -> None:
        self.rewards, self._stopping = rewards, stopping

    def on_train_batch_start(self, trainer: Trainer, _: Any, rollout: Rollout, __: int) -> None:
        apply_rewards(self.rewards, rollout, data_of(trainer).mix.tasks, agent_of(trainer).policy())
        self._stopping.failure = next((r.failure for r in self.rewards if r.failure), None)

    def after_update(self, agent: Agent, rollout: Rollout) -> None:
        agent.report({f"{r.name}/{k}": x for r in self.rewards for k, x in r.metrics.items()})
        if values := [t.scr for t in rollout.turns() if isinstance(t.attribution, Attribution)]:
            agent.tensorboard.add_histogram("scr/histogram", np.array(values), agent.iteration, 40)

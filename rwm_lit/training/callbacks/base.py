"""What the callbacks share: typed hooks, and typed access to what a trainer holds."""

from typing import Any, cast

from lightning import Callback, Trainer

from rwm_lit.rollout.batching import Rollout
from rwm_lit.training.datamodule import Rollouts
from rwm_lit.training.module import Agent


class RolloutCallback(Callback):
    def after_update(self, agent: Agent, rollout: Rollout) -> None:
        """Called with each rollout, once the networks have trained on it."""

    def on_train_batch_end(
        self, trainer: Trainer, _: Any, __: Any, batch: Rollout, ___: int
    ) -> None:
        self.after_update(agent_of(trainer), batch)


def agent_of(trainer: Trainer) -> Agent:
    return cast(Agent, trainer.lightning_module)


def data_of(trainer: Trainer) -> Rollouts:
    return cast(Rollouts, trainer.datamodule)  # type: ignore[attr-defined]


def is_due(trainer: Trainer, every: int | None) -> bool:
    """Whether the iteration that has just ended is a multiple of `every`, or the run's last."""
    iteration = agent_of(trainer).iteration
    last = iteration == trainer.max_epochs or trainer.should_stop
    return last or (every is not None and iteration % every == 0)

"""What the callbacks share: typed hooks, and typed access to what a trainer holds."""

from typing import Any, cast

from lightning import Callback, Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from rwm_lit.datamodule import Rollouts
from rwm_lit.episode import Rollout
from rwm_lit.module import Agent


class RolloutCallback(Callback):
    def before_update(self, agent: Agent, rollout: Rollout) -> None:
        """The place to add rewards."""

    def after_update(self, agent: Agent, rollout: Rollout) -> None:
        """The place to log."""

    def on_train_batch_start(self, trainer: Trainer, _: Any, batch: Rollout, __: int) -> None:
        self.before_update(agent_of(trainer), batch)

    def on_train_batch_end(
        self, trainer: Trainer, _: Any, __: Any, batch: Rollout, ___: int
    ) -> None:
        self.after_update(agent_of(trainer), batch)


def agent_of(trainer: Trainer) -> Agent:
    return cast(Agent, trainer.lightning_module)


def data_of(trainer: Trainer) -> Rollouts:
    return cast(Rollouts, trainer.datamodule)  # type: ignore[attr-defined]


def tensorboard_of(trainer: Trainer) -> Any:
    return next(lg for lg in trainer.loggers if isinstance(lg, TensorBoardLogger)).experiment


def is_due(trainer: Trainer, every: int | None) -> bool:
    """Whether the iteration that has just ended is a multiple of `every`, or the run's last."""
    iteration = agent_of(trainer).iteration
    last = iteration == trainer.max_epochs or trainer.should_stop
    return last or (every is not None and iteration % every == 0)

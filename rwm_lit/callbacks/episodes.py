"""Success, rewards and time for each iteration."""

import time

from lightning import LightningModule, Trainer

from rwm_lit.callbacks.base import RolloutCallback, tensorboard_of
from rwm_lit.episode import Rollout
from rwm_lit.metrics import episode_metrics
from rwm_lit.module import Agent

PANELS = {
    "Watch": {
        "SCR saturation beside success": ["Multiline", ["scr/saturation", "(train|val)/success$"]],
        "Success between floor and ceiling": [
            "Multiline",
            ["val/success$", "val/.*_(floor|ceiling)"],
        ],
        "Beliefs beside success": ["Multiline", ["val/.*_accuracy", "val/success$"]],
    }
}


class EpisodeMetrics(RolloutCallback):
    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        tensorboard_of(trainer).add_custom_scalars(PANELS)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._start = time.perf_counter()

    def after_update(self, agent: Agent, rollout: Rollout) -> None:
        rewards = {
            name: sum(turn.rewards[name] for turn in rollout.turns()) / len(rollout.episodes)
            for name in rollout.episodes[0].turns[0].rewards
        }
        groups = {
            "train": episode_metrics(rollout.episodes),
            "reward": rewards | {"total": sum(rewards.values())},
            "time": rollout.stopwatch.seconds | {"iteration": time.perf_counter() - self._start},
        }
        agent.report(
            {
                f"{group}/{name}": x
                for group, metrics in groups.items()
                for name, x in metrics.items()
            }
        )

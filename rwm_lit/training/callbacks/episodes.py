"""Logs success, rewards, actions and time for each iteration."""

import time
from collections.abc import Sequence

from lightning import LightningModule, Trainer

from rwm_lit.episode import Episode, for_each_task, turns_of
from rwm_lit.metrics.episodes import action_metrics, episode_metrics
from rwm_lit.rollout.batching import Rollout
from rwm_lit.training.callbacks.base import RolloutCallback, agent_of, data_of
from rwm_lit.training.module import Agent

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
        agent_of(trainer).tensorboard.add_custom_scalars(PANELS)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._start = time.perf_counter()

    def after_update(self, agent: Agent, rollout: Rollout) -> None:
        fresh = [episode for episode in rollout.episodes if not episode.retry]
        tasks = data_of(agent.trainer).mix.tasks
        groups = {
            "train": for_each_task(fresh, lambda name, own: episode_metrics(own, tasks[name])),
            "reward": for_each_task(fresh, lambda _, own: _rewards(own)),
            "action": for_each_task(rollout.episodes, lambda _, own: action_metrics(own)),
            "time": rollout.timer.seconds | {"iteration": time.perf_counter() - self._start},
        }
        agent.report({f"{group}/{k}": x for group, own in groups.items() for k, x in own.items()})


def _rewards(episodes: Sequence[Episode]) -> dict[str, float]:
    turns = turns_of(episodes)
    names = dict.fromkeys(name for turn in turns for name in turn.rewards)
    sums = {k: sum(turn.rewards.get(k, 0) for turn in turns) / len(episodes) for k in names}
    return sums | {"total": sum(sums.values())}

"""Success, rewards and time for each iteration."""

import time
from collections.abc import Sequence
from statistics import fmean

from lightning import LightningModule, Trainer

from rwm_lit.callbacks.base import RolloutCallback, tensorboard_of
from rwm_lit.episode import Episode, Rollout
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


def episode_metrics(episodes: Sequence[Episode]) -> dict[str, float]:
    turns = [turn for episode in episodes for turn in episode.turns]
    metrics = {
        "success": fmean(episode.success for episode in episodes),
        "turns": len(turns) / len(episodes),
        "reply_tokens": fmean(len(turn.reply.ids) for turn in turns),
        "format_rate": fmean(turn.trace.well_formed for turn in turns),
        "truncation_rate": fmean(turn.reply.truncated for turn in turns),
    }
    extra = [
        len(episode.turns) - shortest
        for episode in episodes
        if episode.success and (shortest := episode.turns[0].before.moves_left)
    ]
    return metrics | ({"extra_turns": fmean(extra)} if extra else {})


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

"""Success on unseen levels: before the first update, every so often, and at the end."""

import csv
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer

from rwm_lit.episode import Episode, for_each_task
from rwm_lit.metrics.audit import audit_scr, audit_texts
from rwm_lit.metrics.episodes import action_metrics, episode_metrics
from rwm_lit.training.callbacks.base import agent_of, data_of, is_due
from rwm_lit.training.callbacks.samples import keep_samples, show_samples
from rwm_lit.training.callbacks.stopping import stopping_of
from rwm_lit.utils.distributed import SharedError
from rwm_lit.utils.files import replacing


class Validation(Callback):
    """Replaces Lightning's validation loop, which logs no result at a run's start or end."""

    def __init__(self, new_folder: bool) -> None:
        self.new_folder = new_folder  # a new run, or a branch
        self.history: list[dict[str, float]] = []
        self._started = time.monotonic()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.new_folder:
            self.history = []
            self._validate(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if is_due(trainer, trainer.check_val_every_n_epoch):
            try:
                self._validate(trainer)
            except SharedError as error:  # the iteration is saved all the same
                stopping_of(trainer).failure = error

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history, "seconds": time.monotonic() - self._started}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = state_dict["history"]
        self._started -= state_dict["seconds"]

    def _validate(self, trainer: Trainer) -> None:
        agent, data, start = agent_of(trainer), data_of(trainer), time.monotonic()
        episodes = data.validation_episodes()

        def measure(name: str, own: Sequence[Episode]) -> dict[str, float]:
            task = data.mix.tasks[name]
            audit = audit_texts(own, task)
            audit |= audit_scr(own, agent.spec.contexts[name], agent.policy().engine)
            valid = {"valid_actions": action_metrics(own)["valid"]}
            return episode_metrics(own, task) | audit | valid

        metrics = for_each_task(episodes, measure) | data.val_baselines
        now = time.monotonic()
        agent.report(
            {f"val/{name}": x for name, x in metrics.items()} | {"time/validation": now - start}
        )
        self.history.append(
            {"iteration": agent.iteration, "seconds": now - self._started} | metrics
        )
        keep_samples(trainer, episodes, "val")
        show_samples(trainer, episodes)
        if trainer.is_global_zero:
            self._write_history(Path(trainer.default_root_dir, "validation.csv"))

    def _write_history(self, path: Path) -> None:
        columns = list(dict.fromkeys(name for row in self.history for name in row))
        with replacing(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, columns, lineterminator="\n")
            writer.writeheader()
            writer.writerows({k: round(x, 4) for k, x in row.items()} for row in self.history)

"""Runs the warm start, once in a run's life."""

import logging
import signal
import time
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

from filelock import FileLock
from lightning import Callback, LightningModule, Trainer
from torch import nn
from tqdm.auto import tqdm

from rwm_lit import ranks
from rwm_lit.callbacks.base import agent_of
from rwm_lit.callbacks.stopping import Stopped, stopping_of
from rwm_lit.config import ScorerConfig, WarmStartConfig
from rwm_lit.models.tiny import TINY
from rwm_lit.warm_start.file import WarmStartFile
from rwm_lit.warm_start.syllabus import Syllabus
from rwm_lit.warm_start.training import Course

log = logging.getLogger(__name__)

REPORTS, SECONDS_BETWEEN_SAVES = 10, 60
UNFINISHED = "warm_start.pt"


class WarmStart(Callback):
    def __init__(
        self, config: WarmStartConfig, scorer: ScorerConfig, settings: Mapping[str, Any]
    ) -> None:
        self.config, self._scorer, self._settings = config, scorer, settings

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """Before sharding. Each rank trains alike, so their number changes nothing."""
        agent = agent_of(trainer)
        turns = max(rules.prompts.task.max_turns for rules in agent.rulebook.values())
        if agent.window and agent.window >= turns:  # it then changes nothing
            self._settings = {**self._settings, "model.window": None}
        # `tiny` has had no pretraining, so here it also trains the weights that PPO leaves frozen.
        frozen = [p for p in agent.actor.parameters() if not p.requires_grad]
        thawed = frozen if agent.backbone.name == TINY else []
        for parameter in thawed:
            parameter.requires_grad_(True)
        agent.team.place_actor()
        trained = {name: p for name, p in agent.actor.named_parameters() if p.requires_grad}
        if self.config.shared:
            self._train_or_read(trainer, trained, Path(self.config.shared).expanduser())
        else:
            self._train(trainer, trained, Syllabus.of_run(agent.rulebook, self._scorer))
        for parameter in thawed:
            parameter.requires_grad_(False)
        for parameter in trained.values():
            ranks.copy_from_first(parameter.data)  # devices may round differently

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """By now a checkpoint holds the result."""
        Path(trainer.default_root_dir, UNFINISHED).unlink(missing_ok=True)

    on_train_end = on_train_epoch_start  # for a run of no iterations

    def _train_or_read(
        self, trainer: Trainer, weights: Mapping[str, nn.Parameter], path: Path
    ) -> None:
        file = WarmStartFile(path, weights, self._settings, "give warm_start.shared another path")
        with FileLock(f"{path}.lock"):  # runs that start side by side wait for the first
            if path.exists():
                file.read()
            else:
                self._train(trainer, weights, Syllabus.of_all_methods(agent_of(trainer).rulebook))
                file.write()

    def _train(
        self, trainer: Trainer, weights: Mapping[str, nn.Parameter], syllabus: Syllabus
    ) -> None:
        agent, steps, first_rank = agent_of(trainer), self.config.steps, trainer.is_global_zero
        course = Course(agent.actor, syllabus, self.config, agent.seed, agent.plan.token_budget)
        path = Path(trainer.default_root_dir, UNFINISHED)
        file = WarmStartFile(path, weights, self._settings, "set it back, or delete that file")
        if path.exists():
            course.load_state_dict(file.read())
        quiet = None if trainer.progress_bar_callback and first_rank else True
        losses, saved = [], time.monotonic()
        for loss in tqdm(course, "warm start", steps, False, initial=course.step, disable=quiet):
            losses.append(loss)
            if course.step % max(1, steps // REPORTS) == 0:
                log.info("warm start %d/%d: loss %.3f", course.step, steps, fmean(losses))
                losses.clear()
            stop = stopping_of(trainer).signal
            if first_rank and (stop or time.monotonic() > saved + SECONDS_BETWEEN_SAVES):
                file.write(course.state_dict())
                saved = time.monotonic()
            if stop and first_rank:
                if trainer.strategy.launcher:  # the ranks that it started have nothing to save
                    trainer.strategy.launcher.kill(signal.SIGKILL)
                raise Stopped(stop)

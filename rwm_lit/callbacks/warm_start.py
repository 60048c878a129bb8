"""Runs the warm start, once in a run's life."""

import logging
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

from lightning import Callback, LightningModule, Trainer
from tqdm.auto import tqdm

from rwm_lit import ranks
from rwm_lit.callbacks.base import agent_of
from rwm_lit.config import ScorerConfig, WarmStartConfig
from rwm_lit.models.tiny import TINY
from rwm_lit.warm_start.sharing import train_or_read
from rwm_lit.warm_start.syllabus import Syllabus
from rwm_lit.warm_start.training import warm_start

log = logging.getLogger(__name__)

REPORTS = 10


class WarmStart(Callback):
    def __init__(
        self, config: WarmStartConfig, scorer: ScorerConfig, settings: Mapping[str, Any]
    ) -> None:
        self.config, self._scorer, self._settings = config, scorer, settings

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """Before sharding. Each rank trains alike, so their number changes nothing."""
        agent = agent_of(trainer)
        # `tiny` has had no pretraining, so here it also trains the weights that PPO leaves frozen.
        frozen = [p for p in agent.actor.parameters() if not p.requires_grad]
        thawed = frozen if agent.backbone.name == TINY else []
        for parameter in thawed:
            parameter.requires_grad_(True)
        agent.team.place_actor()
        trained = {name: p for name, p in agent.actor.named_parameters() if p.requires_grad}
        if self.config.shared:
            train_or_read(
                Path(self.config.shared).expanduser(),
                trained,
                self._settings,
                lambda: self._train(trainer, Syllabus.of_all_methods(agent.rules)),
            )
        else:
            self._train(trainer, Syllabus.of_run(agent.rules, self._scorer))
        for parameter in thawed:
            parameter.requires_grad_(False)
        for parameter in trained.values():
            ranks.copy_from_first(parameter.data)  # devices may round differently

    def _train(self, trainer: Trainer, syllabus: Syllabus) -> None:
        agent, steps = agent_of(trainer), self.config.steps
        lessons = warm_start(
            agent.actor, syllabus, self.config, agent.seed, agent.plan.token_budget
        )
        quiet = None if trainer.progress_bar_callback and trainer.is_global_zero else True
        losses = []
        for step, loss in enumerate(
            tqdm(lessons, "warm start", steps, leave=False, disable=quiet), 1
        ):
            losses.append(loss)
            if step % max(1, steps // REPORTS) == 0:
                log.info("warm start %d/%d: loss %.3f", step, steps, fmean(losses))
                losses.clear()

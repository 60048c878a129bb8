"""Runs the warm start, once in a run's life."""

import logging
from statistics import fmean

from lightning import Callback, LightningModule, Trainer
from tqdm.auto import tqdm

from rwm_lit.callbacks.base import agent_of
from rwm_lit.config import WarmStartConfig
from rwm_lit.models.tiny import TINY
from rwm_lit.warm_start.training import warm_start

log = logging.getLogger(__name__)

REPORTS = 10


class WarmStart(Callback):
    def __init__(self, config: WarmStartConfig) -> None:
        self.config = config

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.ckpt_path or not self.config.steps:  # every checkpoint comes after it
            return
        agent, steps = agent_of(trainer), self.config.steps
        # `tiny` has had no pretraining, so here it also trains the weights that PPO leaves frozen.
        frozen = [p for p in agent.actor.parameters() if not p.requires_grad]
        thawed = frozen if agent.backbone.name == TINY else []
        for parameter in thawed:
            parameter.requires_grad_(True)
        lessons = warm_start(
            agent.actor, agent.rules, self.config, agent.seed, agent.backbone.token_budget
        )
        quiet = None if trainer.progress_bar_callback else True
        losses = []
        for step, loss in enumerate(
            tqdm(lessons, "warm start", steps, leave=False, disable=quiet), 1
        ):
            losses.append(loss)
            if step % max(1, steps // REPORTS) == 0:
                log.info("warm start %d/%d: loss %.3f", step, steps, fmean(losses))
                losses.clear()
        for parameter in thawed:
            parameter.requires_grad_(False)
        agent.start_from_actor()

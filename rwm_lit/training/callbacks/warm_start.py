"""Runs the warm start, once in a run's life."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from filelock import FileLock, Timeout
from lightning import Callback, LightningModule, Trainer
from tqdm.auto import tqdm

from rwm_lit.config import WarmStartConfig
from rwm_lit.errors import log
from rwm_lit.models.conventions import Conventions
from rwm_lit.models.sources import source_of
from rwm_lit.training.callbacks.base import agent_of
from rwm_lit.training.callbacks.stopping import Stopped, stopping_of
from rwm_lit.training.warm_start.dataset import Mixture
from rwm_lit.training.warm_start.demonstrations import Demonstration
from rwm_lit.training.warm_start.file import WarmStartFile, Weights
from rwm_lit.training.warm_start.trainer import SupervisedTrainer
from rwm_lit.utils import distributed
from rwm_lit.utils.allocator import release_freed_memory

REPORTS, SECONDS_BETWEEN_SAVES = 10, 60
UNFINISHED = "warm_start.pt"


class WarmStart(Callback):
    demonstrations: Sequence[Demonstration] = ()

    def __init__(self, config: WarmStartConfig, unfinished: WarmStartFile) -> None:
        self.config, self._unfinished, self._shared = config, unfinished, None
        if config.shared:
            advice = "give warm_start.shared another path"
            self._shared = replace(unfinished, path=Path(config.shared).expanduser(), advice=advice)

    def stored_conventions(self) -> Conventions | None:
        """The conventions of the stored weights that the warm start will read, if any."""
        files = (file for file in (self._shared, self._unfinished) if file and file.path.exists())
        return next((file.conventions() for file in files), None)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """This runs before sharding. The number of ranks changes the result only by rounding."""
        agent = agent_of(trainer)
        frozen = [p for p in agent.actor.parameters() if not p.requires_grad]
        thawed = frozen if source_of(agent.backbone).from_scratch else []
        for parameter in thawed:
            parameter.requires_grad_(True)
        agent.networks.place_actor()
        agent.spec.verify(agent.actor, agent.backbone)  # now, and not only hours later
        trained = {name: p for name, p in agent.actor.named_parameters() if p.requires_grad}
        if self._shared:
            self._train_or_read(trainer, trained, self._shared)
        else:
            self._train(trainer, trained, Mixture.of_run(agent.spec.contexts, agent.scorer))
        for parameter in thawed:
            parameter.requires_grad_(False)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Delete the warm start's own file, since a checkpoint now holds its result."""
        self._unfinished.path.unlink(missing_ok=True)

    on_train_end = on_train_epoch_start  # for a run of no iterations

    def _train_or_read(self, trainer: Trainer, weights: Weights, file: WarmStartFile) -> None:
        """Runs that start side by side wait for the one whose first rank has the lock."""
        agent, first_rank, lock = (
            agent_of(trainer),
            trainer.is_global_zero,
            FileLock(f"{file.path}.lock"),
        )
        while not distributed.on_any_rank(lock.is_locked):
            if stop := max(distributed.all_gather(stopping_of(trainer).signal)):
                raise Stopped(stop, first_rank)
            with suppress(Timeout):
                if first_rank:
                    lock.acquire(timeout=1)
        try:
            if distributed.on_any_rank(file.path.exists()):
                file.read(weights)
            else:
                self._train(trainer, weights, Mixture.of_all_methods(agent.spec.contexts))
                if first_rank:
                    file.write(weights, agent.spec.conventions)
        finally:
            lock.release()

    def _train(self, trainer: Trainer, weights: Weights, mixture: Mixture) -> None:
        agent, first_rank = agent_of(trainer), trainer.is_global_zero
        sft = SupervisedTrainer(
            agent.actor,
            mixture,
            self.config,
            agent.seed,
            agent.spec.plan,
            self.demonstrations,
        )
        steps = sft.steps
        if self._unfinished.path.exists():
            sft.load_state_dict(self._unfinished.read(weights))
        quiet = None if trainer.progress_bar_callback and first_rank else True
        losses, saved = list[float](), time.monotonic()
        for loss in tqdm(sft, "warm start", steps, False, initial=sft.step, disable=quiet):
            losses.append(loss)
            due = time.monotonic() > saved + SECONDS_BETWEEN_SAVES
            if due or sft.step % max(1, steps // REPORTS) == 0:
                log.info("warm start %d/%d: loss %.3f", sft.step, steps, fmean(losses))
                losses.clear()
            stop = max(distributed.all_gather(stopping_of(trainer).signal))
            if first_rank and (stop or due):
                self._unfinished.write(weights, agent.spec.conventions, sft.state_dict())
            if due:
                release_freed_memory()
                saved = time.monotonic()
            if stop:
                distributed.on_any_rank(True)  # no rank exits before the first has saved
                raise Stopped(stop, first_rank)

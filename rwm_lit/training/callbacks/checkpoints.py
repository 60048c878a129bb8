"""Keeps the last and the best checkpoint."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from rwm_lit.errors import UserError
from rwm_lit.runs.checkpoint import BEST, FORMAT_VERSION, LAST, Provenance
from rwm_lit.training.callbacks.base import agent_of, data_of, is_due
from rwm_lit.training.callbacks.stopping import Stopped, Stopping
from rwm_lit.training.callbacks.validation import Validation
from rwm_lit.utils import distributed
from rwm_lit.utils.allocator import release_freed_memory


class Checkpoints(Checkpoint):
    """Unlike `ModelCheckpoint`, it counts PPO iterations and never writes a `last-v1.ckpt`."""

    def __init__(
        self,
        every: int,
        validation: Validation,
        stopping: Stopping,
        provenance: Callable[[], Provenance],
    ) -> None:
        self._every, self._provenance = every, provenance
        self._validation, self._stopping = validation, stopping
        # Where the run stood after an iteration that is unsaved, until the next update begins.
        self._unsaved: dict[str, Any] | None = None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if len(set(distributed.all_gather(self._validation.new_folder))) > 1:
            raise UserError("only some ranks see a checkpoint; all nodes must share the run folder")

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for logger in trainer.loggers:
            logger.log_hyperparams(self._provenance().settings)
        if self._validation.new_folder:
            self._save(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Read once: a signal that comes after this waits for the next iteration.
        signal = max(distributed.all_gather(self._stopping.signal))
        failure = self._stopping.failure
        if signal or failure or is_due(trainer, self._every) or self._is_best(trainer):
            self._save(trainer)
        else:
            loops, data = {"fit_loop": trainer.fit_loop.state_dict()}, data_of(trainer)
            self._unsaved = deepcopy({"loops": loops, type(data).__qualname__: data.state_dict()})
        if failure:
            raise failure
        if signal and not is_due(trainer, None):
            raise Stopped(signal, trainer.is_global_zero)

    def on_before_backward(self, trainer: Trainer, pl_module: LightningModule, loss: Any) -> None:
        self._unsaved = None

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        """An environment or a reward that fails costs no finished iteration."""
        if self._unsaved and isinstance(exception, distributed.SharedError):
            self._save(trainer)

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint.update(format_version=FORMAT_VERSION, **asdict(self._provenance()))
        for key, state in (self._unsaved or {}).items():
            checkpoint[key] |= state

    def _is_best(self, trainer: Trainer) -> bool:
        best = max(self._validation.history, key=lambda result: result["success"])
        return best["iteration"] == agent_of(trainer).iteration

    def _save(self, trainer: Trainer) -> None:
        agent_of(trainer).tensorboard.flush()  # a resume will not log these iterations again
        folder = Path(trainer.default_root_dir)
        best = folder / BEST if self._is_best(trainer) else None
        trainer.save_checkpoint(folder / LAST, weights_only=False, storage_options=best)
        release_freed_memory()

"""Progress, success and time left, in the terminal."""

import time

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from tqdm.auto import tqdm

from rwm_lit.errors import log
from rwm_lit.training.callbacks.base import agent_of
from rwm_lit.training.callbacks.validation import Validation


class Progress(ProgressBar):
    """A bar on a terminal, and everywhere a line for each validation."""

    def __init__(self, validation: Validation) -> None:
        super().__init__()
        self._validation = validation
        self._quiet: bool | None = None  # None: unless there is a terminal

    def disable(self) -> None:
        self._quiet = True

    def enable(self) -> None:
        self._quiet = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._first, self._started = agent_of(trainer).iteration, time.monotonic()
        self._total = trainer.max_epochs or 0
        self._bar = tqdm(
            desc="PPO", total=self._total, initial=self._first, leave=False, disable=self._quiet
        )
        latest = self._validation.history[-1]
        for name, score in latest.items():
            if name.endswith(("floor", "ceiling")):
                log.info("%s on the validation levels: %.3f", name.replace("_", " "), score)
        self._announce(latest)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        latest = self._validation.history[-1]
        success = trainer.callback_metrics["train/success"]
        self._bar.set_postfix_str(
            f"success: train {success:.2f}, val {latest['success']:.2f}", False
        )
        self._bar.update()
        if latest["iteration"] == agent_of(trainer).iteration:
            self._announce(latest)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if hasattr(self, "_bar"):
            self._bar.close()

    def _announce(self, result: dict[str, float]) -> None:
        iteration = int(result["iteration"])
        line = f"iteration {iteration}/{self._total}: val/success {result['success']:.3f}, "
        if "belief_accuracy" in result:
            line += f"beliefs right {result['belief_accuracy']:.2f}, "
        line += f"{tqdm.format_interval(result['seconds'])} spent"
        if self._first < iteration < self._total:
            pace = (time.monotonic() - self._started) / (iteration - self._first)
            line += f", {tqdm.format_interval(pace * (self._total - iteration))} left"
        log.info(line)

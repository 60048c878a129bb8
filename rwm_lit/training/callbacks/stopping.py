"""Stopping between iterations when a signal or a lasting failure asks for it."""

import os
import shutil
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from lightning import Callback, LightningModule, Trainer

from rwm_lit.errors import UserError, log

# SIGUSR1 is how a SLURM job asks for a warning ahead of its time limit. Windows has none.
SIGNALS = [getattr(signal, n) for n in ("SIGTERM", "SIGINT", "SIGUSR1") if hasattr(signal, n)]


class Stopped(SystemExit):
    """The run has saved and can be resumed. The exit status is 128 plus the signal."""

    def __init__(self, number: int, first_rank: bool = True) -> None:
        # The first rank's launcher would take another rank's status for a crash, and kill it.
        super().__init__(128 + number if first_rank else 0)
        self.signal = number


def requeue_after(stop: Stopped) -> None:
    """SLURM's warning of its time limit asks for the job to be queued again."""
    job, array = os.environ.get("SLURM_JOB_ID"), os.environ.get("SLURM_ARRAY_JOB_ID")
    if job and stop.signal == signal.SIGUSR1:
        job = f"{array}_{os.environ['SLURM_ARRAY_TASK_ID']}" if array else job
        if shutil.which("scontrol") and subprocess.call(["scontrol", "requeue", job]) == 0:
            log.info("requeued SLURM job %s", job)
        else:
            log.warning("scontrol could not requeue job %s; submit it again", job)


class Stopping(Callback):
    """Replaces Lightning's handlers, which can exit without saving, and then with status 0."""

    def __init__(self, iterations: int) -> None:
        self.signal, self._iterations = 0, iterations
        self.failure: UserError | None = None  # raised once this iteration has been saved

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._listen()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Told of zero epochs any earlier, Lightning would skip the first validation and save.
        trainer.fit_loop.max_epochs = self._iterations
        self._listen()  # again, since Lightning has put its own in

    def _listen(self) -> None:
        for number in SIGNALS:
            signal.signal(number, self._note)

    def _note(self, number: int, _: FrameType | None) -> None:
        self.signal = number
        if number == signal.SIGINT:
            signal.signal(number, signal.default_int_handler)
            log.info(
                "stopping as soon as the run can save; press Ctrl-C again to stop without saving"
            )


@contextmanager
def restoring_handlers() -> Iterator[None]:
    earlier = {number: signal.getsignal(number) for number in SIGNALS}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def stopping_of(trainer: Trainer) -> Stopping:
    return next(c for c in trainer.callbacks if isinstance(c, Stopping))  # type: ignore[attr-defined]

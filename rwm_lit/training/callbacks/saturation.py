"""A warning for the paper's failure: SCR saturates while success stalls."""

from statistics import fmean
from typing import Any

from lightning import Callback, LightningModule, Trainer

from rwm_lit.errors import log
from rwm_lit.training.callbacks.base import agent_of

WINDOW = 10  # iterations
HIGH, RISE = 0.5, 0.2  # of saturation; a warm-started scorer may begin high, so it has to rise too
GAIN, SOLVED = 0.01, 0.9  # of success; a solved task has not stalled


def saturates_while_stalling(saturation: list[float], success: list[float]) -> bool:
    if len(success) < 3 * WINDOW:
        return False
    first, now = fmean(saturation[:WINDOW]), fmean(saturation[-WINDOW:])
    earlier, lately = fmean(success[-3 * WINDOW : -2 * WINDOW]), fmean(success[-WINDOW:])
    return now >= max(HIGH, first + RISE) and lately < min(SOLVED, earlier + GAIN)


class SaturationWarning(Callback):
    def __init__(self) -> None:
        self.saturation, self.success, self.warned = list[float](), list[float](), False

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        metrics = trainer.callback_metrics
        if self.warned or not metrics.get("scr/scored"):
            return
        self.saturation.append(float(metrics["scr/saturation"]))
        self.success.append(float(metrics["train/success"]))
        if saturates_while_stalling(self.saturation, self.success):
            self.warned = True
            message = (
                f"SCR saturation has risen to {fmean(self.saturation[-WINDOW:]):.2f} while success "
                f"stalls at {fmean(self.success[-WINDOW:]):.2f}. The agent may prefer moves that "
                "are easy to explain: try a lower scr.alpha."
            )
            log.warning(message)
            agent_of(trainer).tensorboard.add_text("warning", message, agent_of(trainer).iteration)

    def state_dict(self) -> dict[str, Any]:
        return {"saturation": self.saturation, "success": self.success, "warned": self.warned}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)

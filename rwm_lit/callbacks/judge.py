"""The judge's reward, as a callback."""

from typing import Any

from lightning import Callback, LightningModule, Trainer

from rwm_lit.callbacks.base import agent_of, data_of
from rwm_lit.config import NonNegative
from rwm_lit.episode import Rollout
from rwm_lit.rewards.judge import judge_turn, summarize


class Judge(Callback):
    def __init__(
        self,
        enabled: bool = True,
        belief_weight: NonNegative = 0.5,
        prediction_weight: NonNegative = 0.5,
    ) -> None:
        """Rewards a well-formed turn for a true belief and a true prediction.

        Args:
            enabled: Whether to reward. Accuracy is logged either way.
            belief_weight: Paid for a wholly true belief.
            prediction_weight: Paid for a wholly true prediction.
        """
        self.enabled = enabled
        self.belief_weight, self.prediction_weight = belief_weight, prediction_weight
        self._summary: dict[str, float] = {}

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Rollout, batch_idx: int
    ) -> None:
        with batch.stopwatch("judge"):
            verdicts = [judge_turn(turn, data_of(trainer).task.kinds) for turn in batch.turns()]
        self._summary = summarize(verdicts)
        if self.enabled:
            for turn, (belief, prediction) in zip(batch.turns(), verdicts, strict=True):
                score = (
                    self.belief_weight * belief.score + self.prediction_weight * prediction.score
                )
                turn.rewards["judge"] = score * turn.trace.well_formed

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        agent_of(trainer).report({f"judge/{name}": mean for name, mean in self._summary.items()})

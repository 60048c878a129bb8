"""The judge's reward, as a callback."""

from rwm_lit.callbacks.base import RolloutCallback
from rwm_lit.config import NonNegative
from rwm_lit.episode import Rollout
from rwm_lit.module import Agent
from rwm_lit.rewards.judge import judge_turn, summarize


class Judge(RolloutCallback):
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

    def before_update(self, agent: Agent, rollout: Rollout) -> None:
        with rollout.stopwatch("judge"):
            verdicts = [
                judge_turn(turn, agent.rules.prompts.task.kinds) for turn in rollout.turns()
            ]
        self._summary = summarize(verdicts)
        if self.enabled:
            for turn, (belief, prediction) in zip(rollout.turns(), verdicts, strict=True):
                score = (
                    self.belief_weight * belief.score + self.prediction_weight * prediction.score
                )
                turn.rewards["judge"] = score * turn.trace.well_formed

    def after_update(self, agent: Agent, rollout: Rollout) -> None:
        agent.report({f"judge/{name}": mean for name, mean in self._summary.items()})

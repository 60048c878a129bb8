"""The self-consistency reward, as a callback."""

from itertools import pairwise
from statistics import fmean

import torch
from torch import Tensor

from rwm_lit.algo import scr
from rwm_lit.callbacks.base import RolloutCallback, tensorboard_of
from rwm_lit.config import NonNegative, ScrVariant
from rwm_lit.episode import Attribution, Rollout, Turn, Unscored
from rwm_lit.module import Agent
from rwm_lit.rewards.scorer import BeliefPair, Scorer
from rwm_lit.rollout.sampler import draw
from rwm_lit.seeding import Stream, generator


class SelfConsistency(RolloutCallback):
    def __init__(
        self, enabled: bool = True, alpha: NonNegative | None = None, variant: ScrVariant = "margin"
    ) -> None:
        """Rewards a turn when the change in the agent's beliefs explains its action.

        Args:
            enabled: Whether to score and reward.
            alpha: The reward's weight. Null is the task's own: 0.1 on Sokoban, else 0.05.
            variant: The formula.
        """
        self.enabled, self.alpha, self.variant = enabled, alpha, variant

    def before_update(self, agent: Agent, rollout: Rollout) -> None:
        if self.enabled:
            with rollout.stopwatch("scr"):
                self.reward(agent, rollout)

    def reward(self, agent: Agent, rollout: Rollout) -> None:
        """Credit each change of belief to the earlier turn, whose action caused it."""
        turns: list[Turn] = []
        pairs: list[BeliefPair] = []
        uniforms: list[float] = []
        for index, episode in enumerate(rollout.episodes):
            rng = generator(agent.seed, Stream.ATTRIBUTION, agent.iteration, index)
            episode.turns[-1].attribution = Unscored.LAST_TURN
            for turn, following in pairwise(episode.turns):
                if turn.trace.action is None:
                    turn.attribution = Unscored.NO_ACTION
                elif turn.trace.belief is None or following.trace.belief is None:
                    turn.attribution = Unscored.NO_BELIEF
                else:
                    turns.append(turn)
                    pairs.append((turn.trace.belief, following.trace.belief))
                    uniforms.append(rng.random())
        for turn in rollout.turns():
            turn.rewards["scr"] = 0.0
        if not turns:
            return
        log_probs = Scorer(agent.rules).log_probs(agent.actor, pairs, agent.backbone.token_budget)
        scores = scr.scores_from_log_probs(log_probs)
        executed = torch.tensor([turn.trace.action for turn in turns])
        values = self._formula(log_probs, scores, executed, uniforms)
        alpha = agent.rules.prompts.task.alpha if self.alpha is None else self.alpha
        correct = scr.margin(scores, executed) > 0
        results = zip(scores.tolist(), values.tolist(), correct.tolist(), strict=True)
        for turn, pair, (vector, value, right) in zip(turns, pairs, results, strict=True):
            turn.attribution = Attribution(vector, value, right, same_beliefs=pair[0] == pair[1])
            turn.rewards["scr"] = alpha * value

    def after_update(self, agent: Agent, rollout: Rollout) -> None:
        if not self.enabled:
            return
        everything = [turn.attribution for turn in rollout.turns()]
        scored = [a for a in everything if isinstance(a, Attribution)]
        metrics = {
            f"scr/unscored_{why}": everything.count(why) / len(everything) for why in Unscored
        }
        metrics["scr/scored"] = len(scored) / len(everything)
        if scored:
            threshold = scr.saturation_threshold(self.variant, len(scored[0].scores))
            metrics["scr/mean"] = fmean(a.scr for a in scored)
            metrics["scr/saturation"] = fmean(a.scr >= threshold for a in scored)
            metrics["scr/accuracy"] = fmean(a.correct for a in scored)
            metrics["scr/identical_beliefs"] = fmean(a.same_beliefs for a in scored)
            values = torch.tensor([a.scr for a in scored])
            if values.isfinite().all():
                tensorboard_of(agent.trainer).add_histogram(
                    "scr/histogram", values, agent.iteration, bins=40
                )
        agent.report(metrics)

    def _formula(
        self, log_probs: Tensor, scores: Tensor, executed: Tensor, uniforms: list[float]
    ) -> Tensor:
        if self.variant == "token_match":
            attributed = draw(
                log_probs.log_softmax(-1), torch.tensor(uniforms, dtype=torch.float64)
            )
            return scr.token_match(attributed, executed)
        return (scr.margin if self.variant == "margin" else scr.log_likelihood)(scores, executed)

"""The self-consistency reward, as a callback."""

from collections.abc import Iterator
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from rwm_lit import ranks
from rwm_lit.algo import scr
from rwm_lit.callbacks.base import RolloutCallback, tensorboard_of
from rwm_lit.config import ScorerConfig, ScrVariant
from rwm_lit.episode import Attribution, Rollout, Turn, Unscored
from rwm_lit.errors import UserError
from rwm_lit.limits import NonNegative
from rwm_lit.models.networks import Actor
from rwm_lit.module import Agent
from rwm_lit.rewards.questions import Transition
from rwm_lit.rewards.scorer import Scorer
from rwm_lit.rollout.sampler import draw
from rwm_lit.seeding import Stream, generator


class Case(NamedTuple):
    """A turn that can be scored."""

    turn: Turn
    following: Turn
    transition: Transition
    uniform: float  # for token match


class SelfConsistency(RolloutCallback):
    def __init__(
        self,
        enabled: bool = True,
        alpha: NonNegative | None = None,
        variant: ScrVariant = "margin",
        scorer: ScorerConfig = ScorerConfig(),
    ) -> None:
        """Rewards a turn when the change in the agent's beliefs explains its action.

        Args:
            enabled: Whether to score and reward.
            alpha: The reward's weight. Null is the task's own: 0.1 on Sokoban, else 0.05.
            variant: The formula.
        """
        if variant == "token_match" and scorer.source == "generated":
            raise UserError("scr.variant token_match uses no scores; leave scr.scorer.source alone")
        self.enabled, self.alpha, self.variant, self.scorer = enabled, alpha, variant, scorer
        self.reads_the_trace = (scorer.source, scorer.history) == ("generated", "free")

    def before_update(self, agent: Agent, rollout: Rollout) -> None:
        if self.enabled:
            with rollout.stopwatch("scr"):
                self.reward(agent, rollout)

    def reward(self, agent: Agent, rollout: Rollout, actor: Actor | None = None) -> None:
        """Credit each change of belief to the earlier turn, whose action caused it."""
        for turn in rollout.turns():
            turn.rewards["scr"] = 0.0
        scorer = Scorer(agent.rules, self.scorer)
        if not (cases := list(_cases(agent, rollout, scorer))):
            return
        if self.reads_the_trace:
            written = [case.following.trace.retrospection for case in cases]
            scores = torch.stack([scorer.written_scores(text) for text in written])
        else:
            actor, transitions = actor or agent.team.sampler(), [case.transition for case in cases]
            rows = ranks.spread(
                lambda own: scorer.scores(actor, own, agent.plan).tolist(), transitions
            )
            scores = torch.tensor(rows)
        executed = torch.tensor([case.turn.trace.action for case in cases])
        values = self._formula(scores, executed, [case.uniform for case in cases])
        alpha = agent.rules.prompts.task.alpha if self.alpha is None else self.alpha
        correct, usable = scr.margin(scores, executed) > 0, scores.isfinite().all(-1)
        for i, (turn, _, transition, _) in enumerate(cases):
            turn.attribution = Unscored.NO_SCORES
            if usable[i]:
                value, same = float(values[i]), transition.before == transition.after
                turn.attribution = Attribution(scores[i].tolist(), value, bool(correct[i]), same)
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
            board = tensorboard_of(agent.trainer)
            board.add_histogram("scr/histogram", values, agent.iteration, bins=40)
        agent.report(metrics)

    def _formula(self, scores: Tensor, executed: Tensor, uniforms: list[float]) -> Tensor:
        if self.variant == "token_match":
            log_chances = (scores - scr.LOWEST).log()  # `draw` needs them only in proportion
            attributed = draw(log_chances, torch.tensor(uniforms, dtype=torch.float64))
            return scr.token_match(attributed, executed)
        return (scr.margin if self.variant == "margin" else scr.log_likelihood)(scores, executed)


def _cases(agent: Agent, rollout: Rollout, scorer: Scorer) -> Iterator[Case]:
    """Each other turn is marked with the reason why it cannot be scored."""
    for index, episode in enumerate(rollout.episodes):
        rng = generator(agent.seed, Stream.ATTRIBUTION, agent.iteration, index)
        episode.turns[-1].attribution = Unscored.LAST_TURN
        for count, (turn, following) in enumerate(pairwise(episode.turns), 1):
            before, after = turn.trace.belief, following.trace.belief
            if turn.trace.action is None:
                turn.attribution = Unscored.NO_ACTION
            elif before is None or after is None:
                turn.attribution = Unscored.NO_BELIEF
            else:
                transition = scorer.questions.transition(before, after, episode.turns[:count], rng)
                yield Case(turn, following, transition, rng.random())

"""The self-consistency reward, as a callback."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

import torch

from rwm_lit import ranks
from rwm_lit.algo import scr
from rwm_lit.callbacks.base import RolloutCallback, tensorboard_of
from rwm_lit.config import ScorerConfig, ScrVariant
from rwm_lit.episode import Attribution, Episode, Rollout, Turn, Unscored, by_task
from rwm_lit.errors import UserError
from rwm_lit.limits import NonNegative
from rwm_lit.metrics import for_each_task
from rwm_lit.models.networks import Actor
from rwm_lit.module import Agent
from rwm_lit.rewards.questions import Questions
from rwm_lit.rewards.retrospection import Case, Retrospection, own_cases, why_unscored
from rwm_lit.rollout.game import Rules
from rwm_lit.seeding import Stream, generator


class SelfConsistency(RolloutCallback):
    def __init__(
        self,
        enabled: bool = True,
        alpha: NonNegative | None = None,
        variant: ScrVariant = "margin",
        set_based: bool = False,
        scorer: ScorerConfig = ScorerConfig(),
    ) -> None:
        """Rewards a turn when the change in the agent's beliefs explains its action.

        Args:
            enabled: Whether to score and reward.
            alpha: The reward's weight. Null is the task's own: 0.1 on Sokoban, else 0.05.
            variant: The formula, for named actions.
            set_based: Actions that can lead to the same next state are not each other's rivals.
        """
        if variant == "token_match" and scorer.source == "generated":
            raise UserError("scr.variant token_match uses no scores; leave scr.scorer.source alone")
        self.enabled, self.alpha, self.variant = enabled, alpha, variant
        self.set_based, self.scorer = set_based, scorer

    def most(self, rules: Rules) -> float:
        """That a turn can be paid."""
        return self._alpha(rules) * self._retrospection(rules).range[1] if self.enabled else 0

    def before_update(self, agent: Agent, rollout: Rollout) -> None:
        if self.enabled:
            with rollout.stopwatch("scr"):
                self.reward(agent, rollout)

    def reward(self, agent: Agent, rollout: Rollout, actor: Actor | None = None) -> None:
        """Credit each change of belief to the earlier turn, whose action caused it."""
        for episode in rollout.episodes:
            for turn, why in why_unscored(episode):
                turn.attribution, turn.rewards["scr"] = why, 0.0
        for name in by_task(rollout.episodes):
            self._reward_task(agent, rollout, agent.rulebook[name], actor or agent.team.sampler())

    def after_update(self, agent: Agent, rollout: Rollout) -> None:
        if not self.enabled:
            return
        metrics = for_each_task(
            rollout.episodes, lambda k, own: self._summary(agent.rulebook[k], own)
        )
        agent.report({f"scr/{name}": x for name, x in metrics.items()})
        if values := [
            a.scr for t in rollout.turns() if isinstance(a := t.attribution, Attribution)
        ]:
            board = tensorboard_of(agent.trainer)
            board.add_histogram("scr/histogram", torch.tensor(values), agent.iteration, bins=40)

    def _reward_task(self, agent: Agent, rollout: Rollout, rules: Rules, actor: Actor) -> None:
        retrospection = self._retrospection(rules)
        asked = list(self._cases(agent, rollout, rules, retrospection.scorer.questions))
        attributions = ranks.spread(
            lambda own: retrospection.attribute(actor, own, agent.plan), [case for _, case in asked]
        )
        for (turn, _), attribution in zip(asked, attributions, strict=True):
            turn.attribution = attribution
            if isinstance(attribution, Attribution):
                turn.rewards["scr"] = self._alpha(rules) * attribution.scr

    def _cases(
        self, agent: Agent, rollout: Rollout, rules: Rules, questions: Questions
    ) -> Iterator[tuple[Turn, Case]]:
        task = rules.prompts.task
        for index, episode in enumerate(rollout.episodes):
            rng = generator(agent.seed, Stream.ATTRIBUTION, agent.iteration, index)
            for i, case in own_cases(episode) if episode.task == task.name else ():
                turn = episode.turns[i]
                transition = questions.with_history(case.transition, episode.turns[: i + 1], rng)
                equals = task.causes(turn.before, turn.after) if self.set_based else ()
                yield (
                    turn,
                    replace(case, transition=transition, equals=equals, uniform=rng.random()),
                )

    def _summary(self, rules: Rules, episodes: Sequence[Episode]) -> Mapping[str, float]:
        everything = [turn.attribution for episode in episodes for turn in episode.turns]
        scored = [a for a in everything if isinstance(a, Attribution)]
        metrics = {f"unscored_{why}": everything.count(why) / len(everything) for why in Unscored}
        metrics["scored"] = len(scored) / len(everything)
        if scored:
            threshold = scr.saturation_threshold(*self._retrospection(rules).range)
            metrics["mean"] = fmean(a.scr for a in scored)
            metrics["saturation"] = fmean(a.scr >= threshold for a in scored)
            metrics["accuracy"] = fmean(a.correct for a in scored)
            metrics["identical_beliefs"] = fmean(a.same_beliefs for a in scored)
        if totals := [p for a in scored if (p := a.candidate_probability) is not None]:
            metrics["candidate_probability"] = fmean(totals)
        return metrics

    def _retrospection(self, rules: Rules) -> Retrospection:
        return Retrospection(rules, self.variant, self.scorer)

    def _alpha(self, rules: Rules) -> float:
        return rules.prompts.task.alpha if self.alpha is None else self.alpha

"""The self-consistency reward."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean

from rwm_lit.algo import scr
from rwm_lit.config import NonNegative, ScorerConfig, ScrVariant
from rwm_lit.envs.task import Task
from rwm_lit.episode import Attribution, Episode, Unscored, by_task, for_each_task, turns_of
from rwm_lit.errors import UserError
from rwm_lit.rewards.base import Payments, Reward, Tasks
from rwm_lit.rewards.scr.attribution import RIVALS, Attributor, own_cases, why_unscored, with_rivals
from rwm_lit.rollout.policy import Policy
from rwm_lit.rollout.runner import TaskContext
from rwm_lit.utils import distributed
from rwm_lit.utils.seeding import Stream


class SelfConsistency(Reward):
    name = "scr"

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

    def maximum(self, task: Task) -> float:
        return self._alpha(task) * self._range(task)[1]

    def pay(self, episodes: Sequence[Episode], tasks: Tasks, policy: Policy) -> Payments:
        """Each change of belief is credited to the earlier turn, whose action caused it."""
        for episode in episodes:
            for turn, why in why_unscored(episode):
                turn.attribution = why
        for name in by_task(episodes):
            self._attribute(episodes, policy.contexts[name], policy)
        self.metrics = for_each_task(episodes, lambda name, own: self._summary(own, tasks[name]))
        return [[self._alpha(tasks[e.task]) * turn.scr for turn in e.turns] for e in episodes]

    def _attribute(self, episodes: Sequence[Episode], context: TaskContext, policy: Policy) -> None:
        task, attributor = context.prompts.task, Attributor(context, self.variant, self.scorer)
        turns, cases = [], []
        for index, episode in enumerate(episodes):
            rng = policy.rng(Stream.ATTRIBUTION, index)
            for i, case in own_cases(episode) if episode.task == task.name else ():
                turns.append(turn := episode.turns[i])
                seen = attributor.scorer.with_history(case.transition, episode.turns[: i + 1], rng)
                equals = task.causes(turn.before, turn.after) if self.set_based else ()
                cases.append(replace(case, transition=seen, equals=equals, uniform=rng.random()))
        cases = with_rivals(cases, task.actions, policy.rng(Stream.RIVALS, 0))
        found = distributed.map_parts(partial(attributor.attribute, policy.engine), cases)
        for turn, attribution in zip(turns, found, strict=True):
            turn.attribution = attribution

    def _summary(self, episodes: Sequence[Episode], task: Task) -> Mapping[str, float]:
        everything = [turn.attribution for turn in turns_of(episodes)]
        scored = [a for a in everything if isinstance(a, Attribution)]
        metrics = {f"unscored_{why}": everything.count(why) / len(everything) for why in Unscored}
        metrics["scored"] = len(scored) / len(everything)
        if scored:
            threshold = scr.saturation_threshold(*self._range(task))
            metrics["mean"] = fmean(a.scr for a in scored)
            metrics["saturation"] = fmean(a.scr >= threshold for a in scored)
            metrics["accuracy"] = fmean(a.correct for a in scored)
            metrics["identical_beliefs"] = fmean(a.same_beliefs for a in scored)
        if totals := [p for a in scored if (p := a.candidate_probability) is not None]:
            metrics["candidate_probability"] = fmean(totals)
        return metrics

    def _range(self, task: Task) -> tuple[float, float]:
        actions = task.actions
        return (
            (0, 1)
            if actions.has_distance
            else scr.range_of(self.variant, len(actions.names) or RIVALS + 1)
        )

    def _alpha(self, task: Task) -> float:
        return task.alpha if self.alpha is None else self.alpha

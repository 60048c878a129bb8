"""From the scorer's answers to each transition's SCR."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch import Tensor

from rwm_lit.algo import scr
from rwm_lit.config import ScorerConfig, ScrVariant
from rwm_lit.envs.actions import Skills
from rwm_lit.episode import Action, Attribution, Episode, Skill, Turn, Unscored
from rwm_lit.models.networks import Actor
from rwm_lit.models.plan import Plan
from rwm_lit.rewards.questions import Transition
from rwm_lit.rewards.scorer import Scorer
from rwm_lit.rollout.game import Rules
from rwm_lit.rollout.sampler import draw


@dataclass(frozen=True)
class Case:
    """A change of belief, and the action that it should explain."""

    transition: Transition
    action: Action
    equals: Collection[int] = ()  # actions that are no rivals of it
    uniform: float = 0.5  # for token match
    written: str | None = None  # the next turn's own retrospection


def why_unscored(episode: Episode) -> Iterator[tuple[Turn, Unscored | None]]:
    for turn, following in pairwise(episode.turns):
        if turn.trace.action is None:
            yield turn, Unscored.NO_ACTION
        else:
            believed = turn.trace.belief and following.trace.belief
            yield turn, None if believed else Unscored.NO_BELIEF
    yield episode.turns[-1], Unscored.LAST_TURN


def own_cases(episode: Episode) -> Iterator[tuple[int, Case]]:
    """Each turn that can be scored, by its index, with its own belief and the next turn's."""
    for i, (turn, why) in enumerate(why_unscored(episode)):
        if why is None:
            ours, next_turns = turn.trace, episode.turns[i + 1].trace
            assert ours.action is not None
            transition = Transition(ours.belief or "", next_turns.belief or "")
            yield i, Case(transition, ours.action, written=next_turns.retrospection)


class Retrospection:
    def __init__(
        self, rules: Rules, variant: ScrVariant = "margin", scorer: ScorerConfig = ScorerConfig()
    ) -> None:
        self.scorer, self._variant = Scorer(rules, scorer), variant
        self._actions, self._generated = rules.prompts.task.actions, scorer.source == "generated"
        self._reads_the_trace = self._generated and scorer.history == "free"

    @property
    def range(self) -> tuple[float, float]:
        if isinstance(self._actions, Skills):
            return 0.0, 1.0
        return scr.range_of(self._variant, len(self._actions.names))

    def attribute(
        self, actor: Actor, cases: Sequence[Case], plan: Plan
    ) -> list[Attribution | Unscored]:
        transitions, written = [c.transition for c in cases], [c.written or "" for c in cases]
        if not cases:
            return []
        if self._generated or isinstance(self._actions, Skills):
            texts = (
                written if self._reads_the_trace else self.scorer.write(actor, transitions, plan)
            )
            if isinstance(self._actions, Skills):
                return [_compare(self._actions, *pair) for pair in zip(cases, texts, strict=True)]
            return self._rank(cases, torch.stack(list(map(self.scorer.written_scores, texts))))
        log_probs = self.scorer.log_probs(actor, transitions, plan)
        found = self._rank(cases, scr.scores_from_log_probs(log_probs))
        return [
            replace(a, candidate_probability=total) if isinstance(a, Attribution) else a
            for a, total in zip(found, log_probs.exp().sum(1).tolist(), strict=True)
        ]

    def _rank(self, cases: Sequence[Case], scores: Tensor) -> list[Attribution | Unscored]:
        executed, merged = torch.tensor([case.action for case in cases]), scores
        if any(case.equals for case in cases):
            equal = torch.tensor([[a in c.equals for a in range(scores.shape[1])] for c in cases])
            merged = scr.merge_equals(scores, executed, equal, as_chances=not self._generated)
        if self._variant == "token_match":
            log_chances = (merged - scr.LOWEST).log()  # `draw` needs them only in proportion
            uniforms = torch.tensor([case.uniform for case in cases], dtype=torch.float64)
            values = scr.token_match(draw(log_chances, uniforms), executed)
        else:
            formula = scr.margin if self._variant == "margin" else scr.log_likelihood
            values = formula(merged, executed)
        correct, usable = scr.margin(merged, executed) > 0, scores.isfinite().all(-1)
        columns = (x.tolist() for x in (scores, values, correct, usable))
        return [
            Attribution(row, value, right, case.transition.unchanged) if ok else Unscored.NO_SCORES
            for case, row, value, right, ok in zip(cases, *columns, strict=True)
        ]


def _compare(skills: Skills, case: Case, text: str) -> Attribution | Unscored:
    if (inferred := skills.parse(text)) is None:
        return Unscored.NO_SCORES
    assert isinstance(case.action, Skill)
    value = scr.closeness(inferred, case.action, skills.diagonal)
    correct = inferred.name == case.action.name
    return Attribution([], value, correct, case.transition.unchanged, skills.text(inferred))

"""From the scorer's answers to each transition's SCR."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise

import numpy as np
import torch
from torch import Tensor

from rwm_lit.algo import scr
from rwm_lit.config import ScorerConfig, ScrVariant
from rwm_lit.envs.actions import Actions
from rwm_lit.episode import MIN_SCORE, Action, Attribution, Episode, Turn, Unscored
from rwm_lit.inference.engine import Engine
from rwm_lit.inference.sampler import draw
from rwm_lit.rewards.scr.scorer import Scorer, Transition
from rwm_lit.rollout.runner import TaskContext
from rwm_lit.trace.parser import parse_scores

RIVALS = 3


@dataclass(frozen=True)
class Case:
    """A change of belief, and the action that it should explain."""

    transition: Transition
    action: Action
    equals: Collection[int] = ()  # other actions that lead to the same state
    uniform: float = 0.5  # for token match
    written: str | None = None  # the next turn's own retrospection


def with_rivals(cases: Sequence[Case], actions: Actions, rng: np.random.Generator) -> list[Case]:
    """Where actions are not listed, each case gets a few of the others' actions as its rivals."""
    taken = list(dict.fromkeys(case.action for case in cases))
    if actions.names or actions.has_distance or len(taken) < 2:
        return list(cases)

    def rivalled(case: Case) -> Case:
        drawn = (taken[i] for i in rng.permutation(len(taken)) if taken[i] != case.action)
        candidates = case.action, *islice(drawn, RIVALS)
        return replace(case, transition=replace(case.transition, candidates=candidates))

    return list(map(rivalled, cases))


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


class Attributor:
    """Scores an action against its rivals, or a skill by how near the scorer's guess is."""

    def __init__(
        self,
        context: TaskContext,
        variant: ScrVariant = "margin",
        scorer: ScorerConfig = ScorerConfig(),
    ) -> None:
        self.scorer, self._variant = Scorer(context, scorer), variant
        self._actions, self._generated = context.prompts.task.actions, scorer.source == "generated"
        self._reads_the_trace = self._generated and scorer.history == "free"

    def attribute(self, engine: Engine, cases: Sequence[Case]) -> list[Attribution | Unscored]:
        transitions, names = [case.transition for case in cases], self._actions.names
        if not cases:
            return []
        if not (names or self._actions.has_distance or transitions[0].candidates):
            return [Unscored.NO_RIVALS] * len(cases)
        if not (self._generated or self._actions.has_distance):
            log_probs = self.scorer.log_probs(engine, transitions)
            found = self._rank(cases, scr.scores_from_log_probs(log_probs))
            return [
                replace(a, candidate_probability=total) if isinstance(a, Attribution) else a
                for a, total in zip(found, log_probs.exp().sum(1).tolist(), strict=True)
            ]
        written = [case.written or "" for case in cases]
        texts = written if self._reads_the_trace else self.scorer.write(engine, transitions)
        if not names:
            return list(map(self._compare, cases, texts, strict=True))
        unusable = [math.nan] * len(names)
        scores = [parse_scores(text, names) or unusable for text in texts]
        return self._rank(cases, torch.tensor(scores, dtype=torch.float32))

    def _compare(self, case: Case, text: str) -> Attribution | Unscored:
        actions = self._actions
        if (inferred := actions.parse(text)) is None:
            return Unscored.NO_SCORES
        value = actions.closeness(inferred, case.action)
        correct = actions.moves_in(inferred) == actions.moves_in(case.action)
        return Attribution([], value, correct, case.transition.unchanged, actions.text(inferred))

    def _rank(self, cases: Sequence[Case], scores: Tensor) -> list[Attribution | Unscored]:
        executed, merged = (
            torch.tensor([0 if c.transition.candidates else c.action for c in cases]),
            scores,
        )
        if any(case.equals for case in cases):
            equal = torch.tensor([[a in c.equals for a in range(scores.shape[1])] for c in cases])
            merged = scr.merge_equals(scores, executed, equal, as_chances=not self._generated)
        if self._variant == "token_match":
            log_chances = (merged - MIN_SCORE).log()  # `draw` needs them only in proportion
            uniforms = torch.tensor([case.uniform for case in cases], dtype=torch.float64)
            values = scr.token_match(draw(log_chances, uniforms), executed)
        else:
            formula = scr.margin if self._variant == "margin" else scr.log_likelihood
            values = formula(merged, executed)
        correct, usable = scr.margin(merged, executed) > 0, scores.isfinite().all(-1)
        columns = (x.tolist() for x in (scores, values, correct, usable))
        return [
            Attribution(
                row,
                value,
                right,
                case.transition.unchanged,
                candidates=list(map(str, case.transition.candidates)),
            )
            if ok
            else Unscored.NO_SCORES
            for case, row, value, right, ok in zip(cases, *columns, strict=True)
        ]

"""Scoring a belief or a prediction against the ground truth."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from functools import lru_cache
from statistics import fmean

from rwm_lit.envs.task import FACT, Kind, facts_in
from rwm_lit.episode import Place, Truth, Turn
from rwm_lit.rewards.judge.bearings import score_bearing
from rwm_lit.rewards.judge.claims import read_claims
from rwm_lit.rewards.judge.positions import score_grip, score_positions

Claims = Mapping[str, Set[Place | str]]  # by kind of object


@dataclass(frozen=True)
class Verdict:
    score: float  # from 0 to 1
    exact: bool  # every place is right, and none is missing
    parsed: bool  # some claim could be read


def judge(text: str | None, truth: Truth, kinds: Sequence[Kind]) -> Verdict:
    text, kinds = text or "", tuple(kinds)
    if kinds[0].measure == "bearing":
        return _weighed([score_bearing(text, truth.places[kinds[0].name])], kinds)
    if kinds[0].measure == "position":
        return _weighed(
            [*score_positions(text, truth, kinds[:-1]), score_grip(text, truth, kinds[:-1])], kinds
        )
    return verdict_on(_claims_in(text, kinds), truth, kinds)


def verdict_on(claims: Claims, truth: Truth, kinds: Sequence[Kind]) -> Verdict:
    scores = [_f1(claims.get(kind.name, set()), truth.places[kind.name], kind) for kind in kinds]
    return _weighed(scores if claims else [None] * len(kinds), kinds)


def judge_turn(turn: Turn, kinds: Sequence[Kind]) -> tuple[Verdict, Verdict]:
    """The belief against the state, and the prediction against the next state."""
    trace = turn.trace
    return judge(trace.belief, turn.before, kinds), judge(trace.prediction, turn.after, kinds)


def summarize(verdicts: Sequence[tuple[Verdict | None, Verdict | None]]) -> dict[str, float]:
    """Means over the texts that were judged. None is one that a failed call left unread."""
    beliefs, predictions = (list(filter(None, side)) for side in zip(*verdicts, strict=True))
    numbers: dict[str, list[float]] = {
        "belief_accuracy": [verdict.exact for verdict in beliefs],
        "belief_score": [verdict.score for verdict in beliefs],
        "prediction_accuracy": [verdict.exact for verdict in predictions],
        "prediction_score": [verdict.score for verdict in predictions],
        "parse_rate": [verdict.parsed for verdict in beliefs + predictions],
    }
    return {name: fmean(found) for name, found in numbers.items() if found}


@lru_cache(maxsize=1024)
def _claims_in(text: str, kinds: tuple[Kind, ...]) -> Claims:
    if FACT in kinds:
        return {FACT.name: facts} if (facts := facts_in(text)) else {}
    return read_claims(text, kinds)


def _weighed(scores: Sequence[float | None], kinds: Sequence[Kind]) -> Verdict:
    """Combine the kinds' scores. None stands for a kind of which nothing was claimed."""
    score = sum(kind.weight * (part or 0.0) for kind, part in zip(kinds, scores, strict=True))
    parsed = any(part is not None for part in scores)
    return Verdict(score, exact=all(part == 1 for part in scores), parsed=parsed)


def _f1(claimed: Set[Place | str], true: Set[Place | str], kind: Kind) -> float:
    if claimed == true:
        return 1.0
    right = len(claimed & true)
    # Plain F1 would pay for a hedge or a contradiction.
    hedged = len(claimed) > kind.count if kind.count else len(claimed) >= 2 * right
    return 0.0 if hedged else 2 * right / (len(claimed) + len(true))

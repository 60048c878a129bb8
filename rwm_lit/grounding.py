"""Supervised rows from the episodes just played. Their actions are the agent's own."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from rwm_lit.config import GroundingConfig
from rwm_lit.episode import Episode, Reply, Rollout, Turn
from rwm_lit.rewards.retrospection import own_cases
from rwm_lit.rewards.scorer import Scorer
from rwm_lit.rollout.batching import Batcher, Row, rows_of
from rwm_lit.rollout.game import Rules
from rwm_lit.trace.fields import BELIEF_FIELDS, CHOICE_FIELDS, tokens_in
from rwm_lit.trace.prompts import true_retrospection


class Lesson(NamedTuple):
    name: str
    weight: float
    batcher: Batcher  # with a group of rows for each episode


def lessons_of(
    rollout: Rollout, config: GroundingConfig, rulebook: Mapping[str, Rules], batcher: Batcher
) -> list[Lesson]:
    scorers = {name: Scorer(rules) for name, rules in rulebook.items()}
    makers: dict[str, Callable[[Episode], list[Row]]] = {
        "descriptions": lambda episode: description_rows(episode, rulebook[episode.task]),
        "attribution": lambda episode: attribution_rows(episode, scorers[episode.task]),
    }
    return [
        Lesson(name, weight, batcher.with_rows(list(map(makers[name], rollout.episodes))))
        for name in makers
        if (weight := getattr(config, name))
    ]


def description_rows(episode: Episode, rules: Rules) -> list[Row]:
    """The episode as it would read if every reply were true and well formed.

    The context is corrected too, or the model would learn to follow its own errors. Everything but
    the choice is taught, and only in an episode that got something wrong.
    """
    turns: list[Turn] = []
    for turn in episode.turns:
        last = turns[-1] if turns else None
        prompt_ids = rules.prompt_ids(turn.observation.text, last, turn.opens_window)
        turns.append(replace(turn, prompt_ids=prompt_ids, reply=_corrected(turn, last, rules)))
    wrong = any(a.reply is not b.reply for a, b in zip(turns, episode.turns, strict=True))
    taught = iter(
        wrong and not chosen and turn.trace.action is not None
        for turn in turns
        for chosen in tokens_in(CHOICE_FIELDS, rules.chat.pieces(turn.reply.ids))
    )
    rows = rows_of(replace(episode, turns=turns))
    return [replace(row, generated=[i for i in row.generated if next(taught)]) for row in rows]


def attribution_rows(episode: Episode, scorer: Scorer) -> list[Row]:
    """The scorer's question on the agent's own beliefs, answered with the action between them."""
    return [
        scorer.questions.row(case.transition).append([], scorer.answer(case.action))
        for _, case in own_cases(episode)
    ]


def _corrected(turn: Turn, last: Turn | None, rules: Rules) -> Reply:
    trace, task = turn.trace, rules.prompts.task
    truths = turn.before.description, turn.after.description
    right = trace.well_formed and (trace.belief, trace.prediction) == truths
    if right or trace.action is None or not task.kinds:
        return turn.reply
    earlier = last.trace.action if last else None
    own = {
        "retrospection": "none" if earlier is None else true_retrospection(earlier, task.actions),
        "reasoning": trace.reasoning or "none",
        "answer": task.actions.text(trace.action),
    }
    text = rules.prompts.form.render(own | dict(zip(BELIEF_FIELDS, truths, strict=True)))
    return Reply(rules.chat.reply(text), [], text)

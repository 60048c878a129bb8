"""Supervised losses on the episodes just played. Their actions are the agent's own."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rwm_lit.config import GroundingConfig, ScorerConfig
from rwm_lit.episode import Episode, Reply, Turn
from rwm_lit.rewards.scr.attribution import own_cases
from rwm_lit.rewards.scr.scorer import Scorer
from rwm_lit.rollout.batching import Batcher, Rollout, TokenSequence, sequences_of
from rwm_lit.rollout.runner import TaskContext
from rwm_lit.trace.parser import BELIEF_FIELDS, tokens_in


class AuxiliaryLoss(NamedTuple):
    name: str
    weight: float
    batcher: Batcher  # with a group of sequences for each episode


def auxiliary_losses(
    rollout: Rollout,
    config: GroundingConfig,
    scorer: ScorerConfig,
    contexts: Mapping[str, TaskContext],
    batcher: Batcher,
    rng: np.random.Generator,
) -> list[AuxiliaryLoss]:
    scorers = {name: Scorer(context, scorer) for name, context in contexts.items()}
    makers: dict[str, Callable[[Episode], list[TokenSequence]]] = {
        "descriptions": lambda episode: description_sequences(episode, contexts[episode.task]),
        "attribution": lambda episode: attribution_sequences(episode, scorers[episode.task], rng),
    }
    return [
        AuxiliaryLoss(name, weight, batcher.with_groups(list(map(makers[name], rollout.episodes))))
        for name in makers
        if (weight := getattr(config, name))
    ]


def description_sequences(episode: Episode, context: TaskContext) -> list[TokenSequence]:
    """The episode as it would read if every reply were true and well formed.

    The context is corrected too, or the model would learn to follow its own errors. Everything but
    the choice is trained on, and only in an episode that got something wrong.
    """
    turns, form = list[Turn](), context.prompts.form
    for turn in episode.turns:
        last = turns[-1] if turns else None
        prompt_ids = context.prompt_ids(turn.observation, last, turn.opens_window)
        turns.append(replace(turn, prompt_ids=prompt_ids, reply=_corrected(turn, last, context)))
    wrong = any(a.reply is not b.reply for a, b in zip(turns, episode.turns, strict=True))
    trained = iter(
        wrong and not chosen and turn.trace.action is not None
        for turn in turns
        for chosen in tokens_in(form.choice_fields, context.chat.pieces(turn.reply.ids), form)
    )
    sequences = sequences_of(replace(episode, turns=turns))
    return [
        replace(sequence, generated=[i for i in sequence.generated if next(trained)])
        for sequence in sequences
    ]


def attribution_sequences(
    episode: Episode, scorer: Scorer, rng: np.random.Generator
) -> list[TokenSequence]:
    """The scorer's question on the agent's own beliefs, answered with the action between them."""
    return [
        scorer.example(
            scorer.with_history(case.transition, episode.turns[: i + 1], rng), case.action
        )
        for i, case in own_cases(episode)
    ]


def _corrected(turn: Turn, last: Turn | None, context: TaskContext) -> Reply:
    trace, task, form = turn.trace, context.prompts.task, context.prompts.form
    truths = turn.before.description, turn.after.description
    written = zip(BELIEF_FIELDS, (trace.belief, trace.prediction), truths, strict=True)
    right = trace.well_formed and all(x == truth for k, x, truth in written if k in form.fields)
    if right or trace.action is None or not task.kinds:
        return turn.reply
    earlier = last.trace.action if last else None
    own = {
        "retrospection": "none" if earlier is None else task.actions.retrospection(earlier),
        **dict.fromkeys(("think", "reasoning"), trace.reasoning or "none"),
        **{name: trace.extra.get(name, "none") for name in form.own_fields},
        "answer": task.actions.text(trace.action),
    }
    text = form.render(own | dict(zip(BELIEF_FIELDS, truths, strict=True)))
    return Reply(context.chat.reply(text), [], text)

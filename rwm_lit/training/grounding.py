"""Supervised losses on the episodes just played. Their actions are the agent's own."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from rwm_lit.config import GroundingConfig
from rwm_lit.episode import Episode, Reply, Turn
from rwm_lit.rewards.scr.attribution import own_cases
from rwm_lit.rewards.scr.scorer import Scorer
from rwm_lit.rollout.batching import Batcher, Rollout, TokenSequence, sequences_of
from rwm_lit.rollout.runner import TaskContext
from rwm_lit.trace.parser import BELIEF_FIELDS, CHOICE_FIELDS, tokens_in


class AuxiliaryLoss(NamedTuple):
    name: str
    weight: float
    batcher: Batcher  # with a group of sequences for each episode


def auxiliary_losses(
    rollout: Rollout, config: GroundingConfig, contexts: Mapping[str, TaskContext], batcher: Batcher
) -> list[AuxiliaryLoss]:
    scorers = {name: Scorer(context) for name, context in contexts.items()}
    makers: dict[str, Callable[[Episode], list[TokenSequence]]] = {
        "descriptions": lambda episode: description_sequences(episode, contexts[episode.task]),
        "attribution": lambda episode: attribution_sequences(episode, scorers[episode.task]),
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
    turns: list[Turn] = []
    for turn in episode.turns:
        last = turns[-1] if turns else None
        prompt_ids = context.prompt_ids(turn.observation.text, last, turn.opens_window)
        turns.append(replace(turn, prompt_ids=prompt_ids, reply=_corrected(turn, last, context)))
    wrong = any(a.reply is not b.reply for a, b in zip(turns, episode.turns, strict=True))
    trained = iter(
        wrong and not chosen and turn.trace.action is not None
        for turn in turns
        for chosen in tokens_in(CHOICE_FIELDS, context.chat.pieces(turn.reply.ids))
    )
    sequences = sequences_of(replace(episode, turns=turns))
    return [
        replace(sequence, generated=[i for i in sequence.generated if next(trained)])
        for sequence in sequences
    ]


def attribution_sequences(episode: Episode, scorer: Scorer) -> list[TokenSequence]:
    """The scorer's question on the agent's own beliefs, answered with the action between them."""
    return [scorer.example(case.transition, case.action) for _, case in own_cases(episode)]


def _corrected(turn: Turn, last: Turn | None, context: TaskContext) -> Reply:
    trace, task = turn.trace, context.prompts.task
    truths = turn.before.description, turn.after.description
    right = trace.well_formed and (trace.belief, trace.prediction) == truths
    if right or trace.action is None or not task.kinds:
        return turn.reply
    earlier = last.trace.action if last else None
    own = {
        "retrospection": "none" if earlier is None else task.actions.retrospection(earlier),
        "reasoning": trace.reasoning or "none",
        "answer": task.actions.text(trace.action),
    }
    text = context.prompts.form.render(own | dict(zip(BELIEF_FIELDS, truths, strict=True)))
    return Reply(context.chat.reply(text), [], text)

"""Lookahead: what the agent would have predicted, had it chosen each of the other actions.

A reply is cut where it first names its action, another name is put in its place, and the model
writes the rest. The environment is never asked.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rwm_lit.envs.actions import Moves
from rwm_lit.episode import Episode, Imagined, Pictures, Turn
from rwm_lit.models.networks import Actor
from rwm_lit.models.plan import Plan
from rwm_lit.rollout.batching import Row, rows_of
from rwm_lit.rollout.context import Context, waves
from rwm_lit.rollout.game import Rules
from rwm_lit.rollout.sampler import sample_greedily
from rwm_lit.trace.fields import tokens_in
from rwm_lit.trace.parser import parse

MOST_ACTIONS = 16  # each costs a pass of decoding
SPARE_TOKENS = 16  # that an imagined reply may have over the longest real one


@dataclass
class _Fork:
    """Where a row's reply first names its action."""

    turn: Turn
    reply_start: int  # in the row's ids
    imagined: Imagined

    @property
    def place(self) -> int:
        return self.reply_start + self.imagined.token


def choice_in(turn: Turn, rules: Rules) -> Imagined | None:
    """None unless the reasoning names just one action, and every name is a single token there."""
    actions, trace, chat = rules.prompts.task.actions, turn.trace, rules.chat
    if not (
        trace.well_formed and isinstance(actions, Moves) and len(actions.names) <= MOST_ACTIONS
    ):
        return None
    pieces = chat.pieces(turn.reply.ids)
    reasoning = zip(pieces, tokens_in(["reasoning"], pieces), strict=True)
    named = {
        i: p for i, (p, inside) in enumerate(reasoning) if inside and p.strip() in actions.names
    }
    taken = actions.text(trace.action)
    if {piece.strip() for piece in named.values()} != {taken}:
        return None
    token = min(named)
    spelled = [chat.encode(named[token].replace(taken, name)) for name in actions.names]
    if any(len(ids) != 1 for ids in spelled):
        return None
    return Imagined(token, [ids[0] for ids in spelled], [trace.prediction or ""] * len(spelled))


@torch.no_grad()
def imagine(
    actor: Actor, episodes: Sequence[Episode], pictures: Pictures, rules: Rules, plan: Plan
) -> None:
    """Sets `imagined` on each turn that has a choice to vary. The episodes are of one task."""
    rows = [pair for episode in episodes for pair in _forked_rows(episode, rules) if pair[1]]
    longest = len(rules.opening_ids) + max((len(row.ids) for row, _ in rows), default=0)
    with actor.autocast():
        for wave in waves(rows, longest + SPARE_TOKENS, plan.parallel_episodes, plan):
            context = Context(actor, rules.opening_ids, len(wave), longest + SPARE_TOKENS, plan)
            read, going = [0] * len(wave), list(range(len(wave)))
            for number in range(max(len(forks) for _, forks in wave)):
                context.activate(going)
                forks = {i: wave[i][1][number] for i in context.active}
                spans = [(wave[i][0], read[i], fork.place) for i, fork in forks.items()]
                images = [_features(actor, *span, pictures) for span in spans]
                context.extend([row.ids[start:end] for row, start, end in spans], images)
                marks = context.marks()
                for shift in range(1, len(forks[going[0]].imagined.ids)):
                    _write_others(actor, context, forks, shift, rules)
                    context.rewind(going, marks)
                for i, fork in forks.items():
                    read[i], fork.turn.imagined = fork.place, fork.imagined
                going = [i for i in going if len(wave[i][1]) > number + 1]


def _forked_rows(episode: Episode, rules: Rules) -> list[tuple[Row, list[_Fork]]]:
    rows, forks, end = rows_of(episode), [list[_Fork]()], 0
    for turn in episode.turns:
        if turn.opens_window:
            forks, end = [*forks, []], 0
        start = end + len(turn.prompt_ids)
        end = start + len(turn.reply.ids)
        if imagined := choice_in(turn, rules):
            forks[-1].append(_Fork(turn, start, imagined))
    return list(zip(rows, forks, strict=True))


def _features(actor: Actor, row: Row, start: int, end: int, pictures: Pictures) -> Tensor:
    """Of the pictures between two places in a row."""
    family = actor.family
    first, last = (
        row.ids[:place].count(family.config.image_token_id) // family.image_side**2
        for place in (start, end)
    )
    shown = torch.stack([pictures.tensors[i] for i in row.pictures[first:last]])
    return shown if pictures.encoded else actor.encode(shown)


def _write_others(
    actor: Actor, context: Context, by_row: dict[int, _Fork], shift: int, rules: Rules
) -> None:
    """Each row goes on with the action that comes `shift` after its own."""
    forks, task = [by_row[row] for row in context.active], rules.prompts.task
    others = [(f.turn.trace.action + shift) % len(f.imagined.ids) for f in forks]  # type: ignore[operator]
    names = [fork.imagined.ids[other] for fork, other in zip(forks, others, strict=True)]
    ids = torch.tensor(names, device=actor.device)
    hidden = context.step(ids, torch.ones_like(ids, dtype=torch.bool))
    limit = SPARE_TOKENS + max(len(f.turn.reply.ids) - f.imagined.token for f in forks)
    rests = sample_greedily(actor, rules.chat, context, hidden, limit)
    for fork, other, name, rest in zip(forks, others, names, rests, strict=True):
        text = rules.chat.decode([*fork.turn.reply.ids[: fork.imagined.token], name, *rest.ids])
        trace = parse(text, rules.prompts.form, task.actions, first_turn=False)
        fork.imagined.predictions[other] = trace.prediction or ""

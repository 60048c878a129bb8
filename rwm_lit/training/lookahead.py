"""Lookahead: what the agent would have predicted, had it chosen each of the other actions.

A reply is cut where it first names its action, another name is put in its place, and the model
writes the rest. The environment is never asked.
"""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate
from statistics import fmean
from typing import NamedTuple, cast

import torch
from torch import Tensor

from rwm_lit.episode import Episode, Imagined, Prompt, Turn, by_task
from rwm_lit.inference.engine import Conversations, Engine
from rwm_lit.inference.images import ImageCache
from rwm_lit.rollout.batching import Rollout, sequences_of
from rwm_lit.rollout.policy import Policy
from rwm_lit.rollout.runner import TaskContext
from rwm_lit.trace.parser import parse, tokens_in
from rwm_lit.utils import distributed
from rwm_lit.utils.timing import Timer

MAX_ACTIONS = 16  # each costs a pass of decoding
SPARE_TOKENS = 16  # that an imagined reply may have over the longest real one
SHARPNESS = 4  # nats of preference, for a typical distance of an action's value from their mean
NOISE_SHARE = 0.02  # of the reward for success: until values differ by more, little is preferred
LEAST_WEIGHT = 0.05  # under this, imagining is not worth its time


class _Fork(NamedTuple):
    """A reply's choice of action, with the prompt that leads up to it from the previous choice."""

    turn: Turn
    imagined: Imagined
    prompt: Prompt


def choice_in(turn: Turn, context: TaskContext) -> Imagined | None:
    """The token where the reasoning names its one action, if every name is one token there."""
    actions, trace, chat = context.prompts.task.actions, turn.trace, context.chat
    if not (trace.well_formed and 0 < len(actions.names) <= MAX_ACTIONS):
        return None
    pieces = chat.pieces(turn.reply.ids)
    reasoning = zip(pieces, tokens_in(["reasoning"], pieces, context.prompts.form), strict=True)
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


def look_ahead(rollout: Rollout, policy: Policy, weight: float) -> dict[str, float]:
    """Imagine the other actions of each turn, unless the weight has faded. Returns metrics."""
    if weight := faded(weight, rollout.episodes):
        # Each rank has the images of its own episodes, so it imagines for those.
        own = {
            i: e for i, e in enumerate(rollout.episodes) if rollout.own is None or i in rollout.own
        }
        with rollout.timer("lookahead"):
            for name, episodes in by_task(own.values()).items():
                inputs = episodes, rollout.images, policy.contexts[name]
                policy.engine.fitting(partial(imagine, policy.engine, *inputs))
        parts = distributed.all_gather({i: [t.imagined for t in e.turns] for i, e in own.items()})
        for i, found in ChainMap(*parts).items():
            for turn, imagined in zip(rollout.episodes[i].turns, found, strict=True):
                turn.imagined = imagined
    share = fmean(turn.imagined is not None for turn in rollout.turns())
    return {"lookahead/share": share, "lookahead/weight": weight}


def imagine(
    engine: Engine, episodes: Sequence[Episode], images: ImageCache, context: TaskContext
) -> None:
    """Set `imagined` on each turn that has a choice to vary. The episodes are of one task."""
    prefix, windows = context.prefix_ids, [w for e in episodes for w in _forks(e, context) if w]
    lengths = (len(sequence.ids) for episode in episodes for sequence in sequences_of(episode))
    longest = len(prefix) + max(lengths) + SPARE_TOKENS
    for batch in engine.batches(windows, longest):
        conversations = engine.conversations(prefix, len(batch), longest, images, Timer())
        for number in range(max(map(len, batch))):
            forks = {
                row: window[number] for row, window in enumerate(batch) if number < len(window)
            }
            conversations.read({row: fork.prompt for row, fork in forks.items()})
            for shift in range(1, len(context.prompts.task.actions.names)):
                _predict_other(conversations, forks, shift, context)
            for fork in forks.values():
                fork.turn.imagined = fork.imagined
        del conversations  # before the next batch's cache is allocated


def _forks(episode: Episode, context: TaskContext) -> Iterator[list[_Fork]]:
    """The forks in each of an episode's windows."""
    forks, unread, last = list[_Fork](), Prompt([]), episode.turns[0]
    for turn in episode.turns:
        if turn.opens_window:
            yield forks
            forks, unread = [], Prompt([], last.observation.images)
        ids, seen = unread.ids + turn.prompt_ids, [*unread.images, *turn.observation.images]
        unread, last = Prompt(ids + turn.reply.ids, seen), turn
        if choice := choice_in(turn, context):
            forks.append(_Fork(turn, choice, Prompt(ids + turn.reply.ids[: choice.token], seen)))
            unread = Prompt(turn.reply.ids[choice.token :])
    yield forks


def _predict_other(
    conversations: Conversations, forks: Mapping[int, _Fork], shift: int, context: TaskContext
) -> None:
    """Continue each reply with the action that comes `shift` places after its own."""
    actions = context.prompts.task.actions
    others = {
        k: (cast(int, f.turn.trace.action) + shift) % len(actions.names) for k, f in forks.items()
    }
    names = {row: fork.imagined.ids[others[row]] for row, fork in forks.items()}
    limit = SPARE_TOKENS + max(len(f.turn.reply.ids) - f.imagined.token for f in forks.values())
    for row, rest in conversations.branch(names, limit).items():
        turn, imagined, _ = forks[row]
        text = context.chat.decode([*turn.reply.ids[: imagined.token], names[row], *rest.ids])
        trace = parse(text, context.prompts.form, actions, first_turn=False)
        imagined.predictions[others[row]] = trace.prediction or ""


def faded(weight: float, episodes: Sequence[Episode]) -> float:
    """The lookahead's weight. It falls as episodes succeed, since beliefs explain less then."""
    weight *= fmean(not episode.success for episode in episodes if not episode.retry) ** 2
    return weight if weight >= LEAST_WEIGHT else 0.0


def preferences(
    rollout: Rollout, values: Sequence[Tensor], weight: float, success_reward: float
) -> tuple[Tensor, Tensor]:
    """`Targets.alternatives` and `Targets.preferences`, from each imagined turn's Q by action."""
    turns, actions = list(rollout.turns()), max(map(len, values), default=0)
    *starts, tokens = accumulate((len(turn.reply.ids) for turn in turns), initial=0)
    ids, shares = torch.zeros(tokens, actions, dtype=torch.long), torch.zeros(tokens, actions)
    if values:
        centred = [own - own.mean() for own in values]
        spread = torch.cat(centred).square().mean() + (NOISE_SHARE * success_reward) ** 2
        scale = SHARPNESS * torch.rsqrt(spread + 1e-8)
        forks = [(s, t.imagined) for s, t in zip(starts, turns, strict=True) if t.imagined]
        for (start, fork), own in zip(forks, centred, strict=True):
            ids[start + fork.token, : len(own)] = torch.tensor(fork.ids)
            shares[start + fork.token, : len(own)] = (scale * own).softmax(0)
    return ids, faded(weight, rollout.episodes) * shares

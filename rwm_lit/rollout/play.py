"""The episode loop."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from rwm_lit.episode import Reply, Rollout
from rwm_lit.models.networks import Actor
from rwm_lit.models.plan import Plan
from rwm_lit.rollout.context import Context, waves
from rwm_lit.rollout.gallery import Gallery
from rwm_lit.rollout.game import Game
from rwm_lit.rollout.sampler import sample
from rwm_lit.rollout.tries import advance, started, tries, unfinished
from rwm_lit.stopwatch import Stopwatch

WHOLE_TURNS = 8

# From the states and games of a context's active rows to their replies.
Writer = Callable[[Tensor, Sequence[Game]], list[Reply]]
Reviewer = Callable[[Writer, Context, Tensor, Sequence[Game]], list[Reply]]


@torch.no_grad()
def play(
    actor: Actor,
    games: Sequence[Game],
    temperature: float,
    max_reply_tokens: int,
    plan: Plan,
    review: Reviewer | None = None,
    whole_frames: int | None = None,
) -> Rollout:
    """Play all games to their ends, as many of a task side by side as the cache holds.

    Past the first `whole_frames` games, or a game's first turns, records keep a frame only as large
    as the model saw it.
    """
    stopwatch, gallery = Stopwatch(), Gallery(actor, plan.token_budget)
    shrinking = set(games) - set(games[:whole_frames])

    def play_window(games: Sequence[Game]) -> None:
        rules, rows = games[0].rules, list(range(len(games)))
        longest = rules.longest_row(max_reply_tokens)
        context = Context(actor, rules.opening_ids, len(games), longest, plan)

        def write(hidden: Tensor, playing: Sequence[Game]) -> list[Reply]:
            noise = np.stack([game.uniforms(max_reply_tokens) for game in playing])
            uniforms = torch.from_numpy(noise).to(actor.device)
            return sample(actor, rules.chat, context, hidden, uniforms, temperature)

        while rows:
            context.activate(rows)
            playing = [games[row] for row in context.active]
            with stopwatch("vision"):
                shown = [look(game) for game in playing]
                features = gallery.features([picture for own in shown for picture in own])
                features = torch.unflatten(features, 0, (len(playing), -1))
            with stopwatch("prefill"):
                hidden = context.extend([game.unread_ids for game in playing], features)
            with stopwatch("decode"):
                replies = (
                    review(write, context, hidden, playing) if review else write(hidden, playing)
                )
            with stopwatch("environments"):
                advance(playing, lambda g, reply, own: g.answer(reply, own[-1]), replies, shown)
            rows = [row for row in rows if not (games[row].over or games[row].opens_window)]

    def look(game: Game) -> list[int]:
        picture = gallery.add(game.frame, game.observation.digest)
        if game in shrinking or len(game.episode.turns) >= WHOLE_TURNS:
            image = min(game.frame, gallery.scaled(picture), key=lambda frame: frame.size)
            game.observation = replace(game.observation, image=image)
        return [game.history[-1].picture, picture] if game.opens_window else [picture]

    with actor.autocast():
        for pending in tries(games):
            for task in dict.fromkeys(game.task for game in pending):
                own = [game for game in pending if game.task is task]
                longest = own[0].rules.longest_row(max_reply_tokens)
                for wave in waves(own, longest, plan.parallel_episodes, plan):
                    with stopwatch("environments"):
                        started(wave)
                    while playing := unfinished(wave):
                        play_window(playing)
    return Rollout([game.episode for game in games], gallery.pictures(), stopwatch)

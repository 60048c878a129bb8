"""The episode loop."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from rwm_lit.episode import Reply, Rollout
from rwm_lit.models.networks import Actor
from rwm_lit.models.plan import Plan
from rwm_lit.rollout.context import Context, waves
from rwm_lit.rollout.gallery import Gallery
from rwm_lit.rollout.game import Game, Rules
from rwm_lit.rollout.sampler import sample
from rwm_lit.stopwatch import Stopwatch

# From the states and games of a context's active rows to their replies.
Writer = Callable[[Tensor, Sequence[Game]], list[Reply]]
Reviewer = Callable[[Writer, Context, Tensor, Sequence[Game]], list[Reply]]


@torch.no_grad()
def play(
    actor: Actor,
    rules: Rules,
    games: Sequence[Game],
    temperature: float,
    max_reply_tokens: int,
    plan: Plan,
    review: Reviewer | None = None,
) -> Rollout:
    """Play all games to their ends, as many side by side as the cache holds."""
    stopwatch, gallery = Stopwatch(), Gallery(actor, plan.token_budget)
    opening, longest = (
        rules.chat.opening(rules.prompts.opening),
        rules.longest_row(max_reply_tokens),
    )

    def play_together(games: Sequence[Game]) -> None:
        context = Context(actor, opening, len(games), longest, plan)

        def write(hidden: Tensor, playing: Sequence[Game]) -> list[Reply]:
            noise = np.stack([game.uniforms(max_reply_tokens) for game in playing])
            uniforms = torch.from_numpy(noise).to(actor.device)
            return sample(actor, rules.chat, context, hidden, uniforms, temperature)

        while unfinished := [row for row, game in enumerate(games) if not game.over]:
            context.activate(unfinished)
            playing = [games[row] for row in context.active]
            with stopwatch("vision"):
                pictures = [gallery.add(game.frame) for game in playing]
                features = gallery.features(pictures)
            with stopwatch("prefill"):
                hidden = context.extend([game.unread_ids for game in playing], features)
            with stopwatch("decode"):
                replies = (
                    review(write, context, hidden, playing) if review else write(hidden, playing)
                )
            with stopwatch("environments"):
                for game, reply, picture in zip(playing, replies, pictures, strict=True):
                    game.answer(reply, picture)

    with actor.autocast():
        for wave in waves(games, longest, plan.parallel_episodes, plan):
            play_together(wave)
    return Rollout(opening, [game.episode for game in games], gallery.pictures(), stopwatch)

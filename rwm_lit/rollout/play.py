"""The episode loop."""

from collections.abc import Sequence

import numpy as np
import torch

from rwm_lit.episode import Rollout
from rwm_lit.models.networks import Actor
from rwm_lit.rollout.context import Context
from rwm_lit.rollout.gallery import Gallery
from rwm_lit.rollout.game import Game, Rules
from rwm_lit.rollout.sampler import sample
from rwm_lit.stopwatch import Stopwatch


@torch.no_grad()
def play(
    actor: Actor,
    rules: Rules,
    games: Sequence[Game],
    temperature: float,
    max_reply_tokens: int,
    token_budget: int,
) -> Rollout:
    """Play all games to their ends, side by side."""
    stopwatch, gallery = Stopwatch(), Gallery(actor, token_budget)
    opening = rules.chat.opening(rules.prompts.opening)
    # One autocast around everything, so that fp32 weights are narrowed once and not every token.
    with actor.autocast():
        context = Context(actor, opening, len(games), token_budget)
        while unfinished := [row for row, game in enumerate(games) if not game.over]:
            context.activate(unfinished)
            playing = [games[row] for row in context.active]
            with stopwatch("vision"):
                pictures = [gallery.add(game.frame) for game in playing]
                features = gallery.features(pictures)
            with stopwatch("prefill"):
                hidden = context.extend([game.unread_ids for game in playing], features)
            with stopwatch("decode"):
                noise = np.stack([game.rng.random(max_reply_tokens) for game in playing])
                uniforms = torch.from_numpy(noise).to(actor.device)
                replies = sample(actor, rules.chat, context, hidden, uniforms, temperature)
            with stopwatch("environments"):
                for game, reply, picture in zip(playing, replies, pictures, strict=True):
                    game.answer(reply, picture)
    return Rollout(opening, [game.episode for game in games], gallery.pictures(), stopwatch)

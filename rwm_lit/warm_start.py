"""The supervised warm start: format, beliefs, predictions and attribution, from random play."""

from collections.abc import Iterator

import torch
from torch import nn

from rwm_lit.config import WarmStartConfig
from rwm_lit.episode import Pictures, Reply, Rollout
from rwm_lit.errors import UserError
from rwm_lit.models.networks import Actor
from rwm_lit.rewards.scorer import Scorer
from rwm_lit.rollout.batching import Batcher, Row
from rwm_lit.rollout.gallery import Gallery
from rwm_lit.rollout.game import Game, Rules
from rwm_lit.seeding import Stream, generator
from rwm_lit.stopwatch import Stopwatch
from rwm_lit.trace.parser import parse
from rwm_lit.trace.scripted import true_reply

RISING_SHARE, FALLING_SHARE = 0.03, 0.4  # of the steps, for the learning rate
EPISODES_A_QUESTION = 4  # attribution is the easier lesson, so it gets fewer rows
ATTRIBUTION_WEIGHT = 0.1


def warm_start(
    actor: Actor, rules: Rules, config: WarmStartConfig, seed: int, token_budget: int
) -> Iterator[float]:
    """Train the weights that require gradients. Yields each step's loss on replies."""
    optimizers, scorer = _optimizers(actor, config), Scorer(rules)
    for step in range(config.steps):
        single = step < config.single_turn_share * config.steps
        games = [
            Game(rules, generator(seed, Stream.WARM_START, step, i), "train")
            for i in range(config.episodes)
        ]
        rollout = random_play(actor, rules, games, single, token_budget)
        replies = Batcher.of(actor, token_budget, rollout)
        rows = _attribution_rows(scorer, rollout)
        questions = Batcher(actor, token_budget, scorer.opening, rows, Pictures([], encoded=False))
        loss = _backward(actor, replies, 1.0)
        _backward(actor, questions, ATTRIBUTION_WEIGHT)
        if not nn.utils.clip_grad_norm_(actor.parameters(), 1.0).isfinite():
            raise UserError(f"the warm start diverged at step {step}; lower model.warm_start.lr")
        rising = (step + 1) / (RISING_SHARE * config.steps)
        falling = (config.steps - step) / (FALLING_SHARE * config.steps)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = config.lr * min(1.0, rising, falling)
            optimizer.step()
            optimizer.zero_grad()
        yield loss


def random_play(
    actor: Actor, rules: Rules, games: list[Game], single_turn: bool, token_budget: int
) -> Rollout:
    """Uniformly random actions, each with a reply that is true in every word."""
    prompts, chat, gallery = rules.prompts, rules.chat, Gallery(actor, token_budget)
    names = prompts.task.action_names
    for game in games:
        last_action = None
        while not game.over:
            picture, before = gallery.add(game.frame), game.truth
            action = int(game.rng.integers(len(names)))
            game.act(action)
            text = true_reply(prompts, before, action, game.truth, last_action)
            trace = parse(text, prompts.form, names, first_turn=last_action is None)
            game.record(Reply(chat.reply(text), [], text), trace, picture)
            last_action = action
            if single_turn:
                break
    episodes = [game.episode for game in games]
    return Rollout(chat.opening(prompts.opening), episodes, gallery.pictures(), Stopwatch())


def _attribution_rows(scorer: Scorer, rollout: Rollout) -> list[Row]:
    turns = [episode.turns[0] for episode in rollout.episodes[::EPISODES_A_QUESTION]]
    return [
        Row().append(
            scorer.question((turn.before.description, turn.after.description)),
            scorer.candidates[turn.trace.action],
        )
        for turn in turns
        if turn.trace.action is not None
    ]


def _backward(actor: Actor, batcher: Batcher, weight: float) -> float:
    total, tokens = 0.0, batcher.generated()
    for batch in batcher.batches():
        loss = -actor(batch, temperature=1.0)[0].sum() / tokens
        (weight * loss).backward()
        total += loss.item()
    return total


def _optimizers(actor: Actor, config: WarmStartConfig) -> list[torch.optim.Optimizer]:
    trained = {name: p for name, p in actor.named_parameters() if p.requires_grad}
    if config.optimizer == "adamw":
        return [torch.optim.AdamW(trained.values(), weight_decay=0, fused=True)]
    # Muon is for hidden matrices; it leaves embeddings, the head and vectors to AdamW.
    matrices = [
        trained.pop(name)
        for name, p in list(trained.items())
        if p.ndim == 2 and "embed" not in name and "lm_head" not in name
    ]
    muon = torch.optim.Muon(matrices, weight_decay=0, adjust_lr_fn="match_rms_adamw")
    others = [torch.optim.AdamW(trained.values(), weight_decay=0, fused=True)] if trained else []
    return [muon, *others]

"""The warm start's loop."""

from collections.abc import Iterator

import torch
from torch import nn

from rwm_lit.config import WarmStartConfig
from rwm_lit.errors import UserError
from rwm_lit.models.networks import Actor
from rwm_lit.rollout.batching import Batcher
from rwm_lit.rollout.gallery import Gallery
from rwm_lit.rollout.game import Game
from rwm_lit.seeding import Stream, generator
from rwm_lit.warm_start.lessons import attribution_rows, random_play
from rwm_lit.warm_start.probe import FactProbe
from rwm_lit.warm_start.syllabus import Syllabus

RISING_SHARE, FALLING_SHARE = 0.03, 0.4  # of the steps, for the learning rate
ATTRIBUTION_WEIGHT = 0.1
EPISODES_A_QUESTION = 4  # attribution is the easier lesson, so it gets fewer rows


def warm_start(
    actor: Actor, syllabus: Syllabus, config: WarmStartConfig, seed: int, token_budget: int
) -> Iterator[float]:
    """Train the weights that require gradients. Yields each step's loss on replies."""
    probe = FactProbe(actor.family.config.text_config.hidden_size).to(actor.device)
    optimizers, formats = _optimizers(actor, probe, config), syllabus.formats
    for step in range(config.steps):
        rngs = [generator(seed, Stream.WARM_START, step, i) for i in range(config.episodes)]
        single_turn = step < config.single_turn_share * config.steps
        gallery, rollouts = Gallery(actor, token_budget), []
        for i, rules in enumerate(formats[: len(rngs)]):
            games = [Game(rules, rng, "train") for rng in rngs[i :: len(formats)]]
            rollouts.append(random_play(rules, games, gallery, single_turn))

        tokens = sum(len(turn.reply.ids) for rollout in rollouts for turn in rollout.turns())
        total = 0.0
        for rollout in rollouts:
            labels = probe.labels(rollout)
            for batch in Batcher.of(actor, token_budget, rollout).batches():
                with actor.autocast():
                    states = actor.states(batch)
                    loss = -actor.score(states, batch.generated_ids, temperature=1.0)[0].sum()
                missed = probe(states, labels[batch.slots])
                ((loss + config.probe_weight * missed) / tokens).backward()
                total += loss.item()

        asked = rollouts[0].episodes[:: max(1, EPISODES_A_QUESTION // len(formats))]
        for scorer in syllabus.scorers(step):
            rows = attribution_rows(scorer, asked, gallery, rngs[0])
            opening = scorer.questions.opening
            questions = Batcher(actor, token_budget, opening, rows, gallery.pictures())
            for batch in questions.batches():
                loss = -actor(batch, temperature=1.0)[0].sum()
                (ATTRIBUTION_WEIGHT * loss / questions.generated()).backward()

        if not nn.utils.clip_grad_norm_(actor.parameters(), 1.0).isfinite():
            raise UserError(f"the warm start diverged at step {step}; lower warm_start.lr")
        rising = (step + 1) / (RISING_SHARE * config.steps)
        falling = (config.steps - step) / (FALLING_SHARE * config.steps)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = config.lr * min(1.0, rising, falling)
            optimizer.step()
            optimizer.zero_grad()
        yield total / tokens


def _optimizers(
    actor: Actor, probe: FactProbe, config: WarmStartConfig
) -> list[torch.optim.Optimizer]:
    matrices: list[nn.Parameter] = []
    others = list(probe.parameters())
    for name, parameter in actor.named_parameters():
        # Muon is for hidden matrices; it leaves embeddings, heads and vectors to AdamW.
        hidden = parameter.ndim == 2 and "embed" not in name and "lm_head" not in name
        if parameter.requires_grad:
            (matrices if hidden and config.optimizer == "muon" else others).append(parameter)
    adamw = torch.optim.AdamW(others, weight_decay=0, fused=True)
    if not matrices:
        return [adamw]
    return [adamw, torch.optim.Muon(matrices, weight_decay=0, adjust_lr_fn="match_rms_adamw")]

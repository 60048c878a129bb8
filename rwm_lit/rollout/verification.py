"""The start-up check that sampler and trainer compute what the stock model does."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from rwm_lit.episode import Picture, Prompt, Reply
from rwm_lit.errors import UserError
from rwm_lit.inference.engine import Engine
from rwm_lit.inference.images import ImageCache
from rwm_lit.models.networks import Actor
from rwm_lit.rollout.batching import Batcher, TokenSequence
from rwm_lit.utils.timing import Timer

TOLERANCES = {torch.float32: 1e-3, torch.bfloat16: 0.25}  # nats a token, on average
SYSTEM, TEXTS, REPLY_TOKENS = "Be brief.", ("What do you see?", "And what now, after that move?"), 4


def verify_against_stock(engine: Engine) -> None:
    """Play two short conversations of unequal length, and compare their log-probabilities."""
    engine = replace(engine, plan=replace(engine.plan, capture=False, compile=False))
    actor, images = engine.actor, engine.image_cache()
    with engine.running(), torch.compiler.set_stance("force_eager"):
        sequences, sampled = _converse(engine, images)
        batcher = Batcher(actor, engine.plan.token_budget, [sequences], images)
        trained = torch.zeros_like(sampled)
        for batch in batcher.batches():
            trained[batch.token_indices.cpu()] = actor(batch, temperature=1.0)[0].cpu()
        stock = torch.cat([stock_log_probs(actor, sequence) for sequence in sequences])
    for name, ours in ("sampler", sampled), ("trainer", trained):
        if not (gap := float((ours - stock).abs().mean())) <= TOLERANCES[actor.dtype]:
            advice = "; set model.engine.path to general" * actor.family.packed
            raise UserError(
                f"the {name}'s log-probabilities are {gap:.2g} off those of the stock model{advice}"
            )


def stock_log_probs(actor: Actor, sequence: TokenSequence) -> Tensor:
    """Of the generated tokens, by one plain forward pass."""
    ids, frames = sequence.prefix + sequence.ids, list(map(actor.family.scaled, sequence.images))
    with _stock_attention(actor):
        logits = actor.model(**actor.stock_inputs([Prompt(ids)], frames), use_cache=False).logits[0]
    places = torch.tensor(sequence.generated) + len(sequence.prefix)
    log_probs = actor.distribution(logits[places - 1], temperature=1.0).cpu()
    return log_probs.gather(1, torch.tensor(ids)[places, None])[:, 0]


def _converse(engine: Engine, images: ImageCache) -> tuple[list[TokenSequence], Tensor]:
    chat, rng = engine.chat, np.random.default_rng(0)
    prefix, rows = chat.prefix(SYSTEM), range(len(TEXTS))
    sequences, replies = [TokenSequence(prefix) for _ in rows], [list[Reply]() for _ in rows]
    conversations = engine.conversations(prefix, len(rows), 0, images, Timer())
    for turn in range(2):
        prompts = {}
        for row in rows:  # only first turns have a picture, which is most of the work
            shown = [Picture(rng.integers(256, size=(48, 64, 3), dtype=np.uint8), 16)] * (1 - turn)
            last = replies[row][-1].ids if turn else []
            prompts[row] = Prompt(last[-1:] + chat.turn(TEXTS[row], last, shown, SYSTEM), shown)
        conversations.read(prompts)
        for row, reply in conversations.generate(
            rows, lambda _: rng.random(REPLY_TOKENS), 1
        ).items():
            sequences[row].append(prompts[row]._replace(ids=prompts[row].ids[turn:]), reply.ids)
            replies[row].append(reply)
    return sequences, torch.tensor([x for own in replies for reply in own for x in reply.log_probs])


@contextmanager
def _stock_attention(actor: Actor) -> Iterator[None]:
    if actor.family.packed:
        actor.model.set_attn_implementation("sdpa")
    try:
        yield
    finally:
        if actor.family.packed:
            actor.model.set_attn_implementation(dict(actor.packed_family.attention))

"""Drawing replies. Only the temperature shapes the distribution, and no reply is steered."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from rwm_lit.episode import Reply
from rwm_lit.inference.session import DecodeSession
from rwm_lit.models.chat import Chat
from rwm_lit.models.networks import Actor

CAPTURED_STEPS_BETWEEN_SYNCS = 8  # looking for finished rows makes the host wait


def draw(log_probs: Tensor, uniforms: Tensor) -> Tensor:
    """Sample one index a row from that row's uniform number, so batching changes nothing."""
    cumulative = log_probs.exp().cumsum(-1, dtype=torch.float64)
    drawn = torch.searchsorted(cumulative, uniforms[:, None] * cumulative[:, -1:], right=True)
    return drawn[:, 0].clamp(max=log_probs.shape[-1] - 1)


def choose(
    actor: Actor, logits: Tensor, uniforms: Tensor, temperature: float
) -> tuple[Tensor, Tensor]:
    """Each row's next token and its log-probability. At temperature 0 that is the likeliest."""
    log_probs = actor.distribution(logits, temperature or 1)
    drawn = draw(log_probs, uniforms) if temperature else log_probs.argmax(1)
    return drawn, log_probs.gather(1, drawn[:, None])[:, 0]


@cache
def _fused_choice() -> Any:
    return torch.compile(choose, dynamic=True)


def sample(
    actor: Actor,
    chat: Chat,
    session: DecodeSession,
    hidden: Tensor,
    uniforms: Tensor,
    temperature: float,
) -> list[Reply]:
    """A reply for each active row, from its state in `hidden`, in the order of the call.

    `uniforms` is [rows, most tokens]. A reply's last token is not yet in the session.
    """
    rows, limit = uniforms.shape
    index_of = {row: i for i, row in enumerate(session.active)}
    ids = torch.zeros(rows, limit, dtype=torch.long, device=actor.device)
    log_probs = torch.zeros(rows, limit, device=actor.device)
    indices = torch.arange(rows, device=actor.device)  # of the active rows
    writing = torch.ones(rows, dtype=torch.bool, device=actor.device)
    sync_every = CAPTURED_STEPS_BETWEEN_SYNCS if session.plan.capture else 1
    chooser = _fused_choice() if session.plan.compile else choose

    for step in range(limit):
        drawn, log_probs[indices, step] = chooser(
            actor, actor.logits(hidden), uniforms[indices, step], temperature
        )
        ids[indices, step] = drawn
        writing &= drawn != chat.end_id
        if step + 1 == limit:
            break
        if (step + 1) % sync_every == 0 and not writing.all():
            left = [row for row, on in zip(session.active, writing.tolist(), strict=True) if on]
            if not left:
                break
            if session.worth_shrinking_to(len(left)):
                session.activate(left)
                indices = indices.new_tensor([index_of[row] for row in session.active])
                drawn, writing = ids[indices, step], writing.new_ones(len(left))
        hidden = session.step(drawn, writing)

    return replies_from(chat, ids[:, : step + 1], log_probs[:, : step + 1])


def sample_greedily(
    actor: Actor, chat: Chat, limit: int, session: DecodeSession, hidden: Tensor
) -> list[Reply]:
    return sample(actor, chat, session, hidden, hidden.new_empty(len(hidden), limit), temperature=0)


def replies_from(chat: Chat, ids: Tensor, log_probs: Tensor) -> list[Reply]:
    """Each row, up to its end marker."""
    return [_reply(chat, *row) for row in zip(ids.tolist(), log_probs.tolist(), strict=True)]


def _reply(chat: Chat, ids: list[int], log_probs: list[float]) -> Reply:
    truncated = chat.end_id not in ids
    length = len(ids) if truncated else ids.index(chat.end_id) + 1
    return Reply(ids[:length], log_probs[:length], chat.decode(ids[:length]), truncated)

"""Credit by field: each part of a reply answers only for the rewards that it can change."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from rwm_lit.rollout.batching import Rollout
from rwm_lit.rollout.runner import TaskContext
from rwm_lit.trace.parser import BELIEF_FIELDS, tokens_in

# A token that was all but certain gets next to no gradient from a centred reward, and drifts under
# the choice's updates until the format breaks. In a flawless reply it is therefore reinforced.
SURE, HOLD = 0.98, 3.0  # a probability, and an advantage


class Credit(NamedTuple):
    """Which tokens get the task's return, and what the others get. Both are [generated tokens]."""

    choice: Tensor  # true where the task's return is the token's to change
    advantages: Tensor  # from all other rewards


def credit_by_field(
    rollout: Rollout, log_probs: Tensor, contexts: Mapping[str, TaskContext]
) -> Credit:
    choices, beliefs = [], []
    for episode in rollout.episodes:
        for turn in episode.turns:
            pieces = contexts[episode.task].chat.pieces(turn.reply.ids)
            form = contexts[episode.task].prompts.form
            # Any token of a reply that gave no action may be what lost the turn.
            lost = turn.trace.action is None
            choices += [inside or lost for inside in tokens_in(form.choice_fields, pieces, form)]
            beliefs += tokens_in(BELIEF_FIELDS, pieces, form)
    turns, belief = list(rollout.turns()), torch.tensor(beliefs)
    lengths = torch.tensor([len(turn.reply.ids) for turn in turns])

    def each_token(by_turn: list[float]) -> Tensor:
        return torch.tensor(by_turn).repeat_interleave(lengths)

    for_format, judge, scr = (
        each_token([turn.rewards.get(name, 0.0) for turn in turns])
        for name in ("format", "judge", "scr")
    )
    advantages = for_format - for_format.mean() + belief * (judge + scr - (judge + scr).mean())
    flawless = each_token([t.trace.well_formed for t in turns]) & (~belief | (judge == judge.max()))
    held = flawless & (log_probs.exp() > SURE)
    return Credit(torch.tensor(choices), advantages + HOLD * held)

"""What teaches a model to see during the warm start: a probe, and a cheap first stage.

The warm start's actions are random, so nothing else makes the state at the choice depend on the
level, and PPO would have no feature to tie an action to. A throwaway head therefore has to read the
true facts from it. For a deep model, a first stage runs only the first text blocks, straight into
the vocabulary head. The later blocks then only have to learn to pass that on.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, layer_norm

from rwm_lit.episode import Episode, Turn
from rwm_lit.models.networks import Actor, Batch
from rwm_lit.rollout.batching import Rollout
from rwm_lit.rollout.runner import TaskContext
from rwm_lit.trace.parser import tokens_in

FACTS_WEIGHT = 0.2
MAX_FACTS = 64  # further ones share columns


def first_beliefs(episodes: Sequence[Episode], context: TaskContext) -> list[Episode]:
    """Each turn as the start of an episode of its own, with its reply cut off after the belief."""

    def alone(turn: Turn) -> Turn:
        seen = replace(turn.observation, text=context.prompts.turn(0, turn.observation.briefing))
        prompt_ids = context.prompt_ids(seen, None, False)
        in_belief = tokens_in(
            ["observation"], context.chat.pieces(turn.reply.ids), context.prompts.form
        )
        end = max((i + 1 for i, inside in enumerate(in_belief) if inside), default=None)
        reply = replace(turn.reply, ids=turn.reply.ids[:end])
        return replace(turn, prompt_ids=prompt_ids, reply=reply, opens_window=False)

    return [replace(episode, turns=[alone(turn)]) for episode in episodes for turn in episode.turns]


def early_exit_loss(
    actor: Actor, batch: Batch, blocks: int, vocabulary: Tensor
) -> tuple[Tensor, Tensor]:
    """The summed loss of the generated tokens, and the states before them.

    `vocabulary` holds the ids that compete, since the whole head would cost more than the
    blocks do.
    """
    text_model = actor.model.get_submodule(actor.family.text_path)
    every, text_model.layers = text_model.layers, text_model.layers[:blocks]
    try:
        with actor.autocast():
            states = actor.states(batch)
            logits = states @ actor.model.lm_head.weight[vocabulary].T
    finally:
        text_model.layers = every
    places = (batch.generated_ids[:, None] == vocabulary).int().argmax(1)
    return cross_entropy(logits.float(), places, reduction="sum"), states.float()


@contextmanager
def first_blocks_frozen(actor: Actor, blocks: int) -> Iterator[None]:
    first: nn.Module = actor.family.text_blocks(actor.model)[:blocks]
    trained = [weight for weight in first.parameters() if weight.requires_grad]
    for weight in trained:
        weight.requires_grad_(False)
    yield
    for weight in trained:
        weight.requires_grad_(True)


class FactProbe(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.head = nn.Linear(width, MAX_FACTS)
        self._columns: dict[str, int] = {}

    def labels(self, rollout: Rollout) -> Tensor:
        """Which facts held as each token was written: [generated tokens, facts]."""
        turns = list(rollout.turns())
        held = torch.zeros(len(turns), MAX_FACTS)
        for row, turn in zip(held, turns, strict=True):
            columns = (self._columns.setdefault(f, len(self._columns)) for f in turn.before.facts)
            row[[column % MAX_FACTS for column in columns]] = 1
        lengths = torch.tensor([len(turn.reply.ids) for turn in turns])
        return held.repeat_interleave(lengths, dim=0).to(self.head.weight.device)

    def get_extra_state(self) -> dict[str, int]:
        return self._columns

    def set_extra_state(self, state: dict[str, int]) -> None:
        self._columns = state

    def forward(self, states: Tensor, labels: Tensor) -> Tensor:
        """The summed squared error."""
        errors: Tensor = self.head(states.float()) - labels
        return errors.square().sum()

    def cross_entropy(self, states: Tensor, labels: Tensor) -> Tensor:
        """The perception stage's loss, on normalized states."""
        logits = self.head(layer_norm(states, states.shape[1:]))
        return FACTS_WEIGHT * binary_cross_entropy_with_logits(logits, labels, reduction="sum")

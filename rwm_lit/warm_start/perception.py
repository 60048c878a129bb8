"""The warm start's first stage for a deep pretrained model: learning to see, cheaply.

Only the first text blocks run. Their output goes straight to the vocabulary head, and a throwaway
head must read the true facts from it. The later blocks then only have to learn to pass it on.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, layer_norm

from rwm_lit.episode import Episode, Turn
from rwm_lit.models.networks import Actor, Batch
from rwm_lit.rollout.game import Rules
from rwm_lit.trace.fields import tokens_in
from rwm_lit.warm_start.probe import FactProbe

FACTS_WEIGHT = 0.2


def first_beliefs(episodes: Sequence[Episode], rules: Rules) -> list[Episode]:
    """Each turn as the start of an episode of its own, with its reply cut off after the belief."""

    def alone(turn: Turn) -> Turn:
        prompt_ids = rules.chat.turn(rules.prompts.turn(0, turn.observation.briefing), None)
        in_belief = tokens_in(["observation"], rules.chat.pieces(turn.reply.ids))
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


def facts_loss(probe: FactProbe, states: Tensor, labels: Tensor) -> Tensor:
    logits = probe.head(layer_norm(states, states.shape[1:]))
    return FACTS_WEIGHT * binary_cross_entropy_with_logits(logits, labels, reduction="sum")


@contextmanager
def first_blocks_frozen(actor: Actor, blocks: int) -> Iterator[None]:
    first: nn.Module = actor.family.text_blocks(actor.model)[:blocks]
    trained = [weight for weight in first.parameters() if weight.requires_grad]
    for weight in trained:
        weight.requires_grad_(False)
    yield
    for weight in trained:
        weight.requires_grad_(True)

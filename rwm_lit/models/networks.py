"""Actor and critic: a transformers model under a head."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from rwm_lit.episode import Frame, Prompt
from rwm_lit.models.attention import Layout
from rwm_lit.models.family import Family
from rwm_lit.models.packed_family import PackedFamily

LOGITS_PER_CHUNK = 2**26
BANNED = -1e9  # not -inf, which would make the entropy NaN


@dataclass(frozen=True)
class Tokens:
    """Packed sequences, without padding."""

    ids: Tensor  # [tokens]
    positions: Tensor  # [axes, tokens]
    layout: Layout


@dataclass(frozen=True)
class PackedInputs:
    tokens: Tokens
    images: list[Tensor]  # the distinct images, stacked by size
    encoded: bool  # whether `images` has been through the vision tower
    image_order: Tensor  # [image tokens]: each one's index among the distinct images' tokens

    def hidden(self, network: Backbone) -> Tensor:
        groups = [(x if self.encoded else network.encode(x)).flatten(0, 1) for x in self.images]
        features = torch.cat(groups).index_select(0, self.image_order) if groups else None
        return network.hidden(self.tokens, features)


@dataclass(frozen=True)
class PaddedInputs:
    """The general path's: what the stock model takes."""

    arguments: Mapping[str, Tensor]

    def hidden(self, network: Backbone) -> Tensor:
        output = network.model.base_model(**self.arguments, use_cache=False)
        hidden: Tensor = output.last_hidden_state.flatten(0, 1)
        # Under FSDP all ranks need gradients for the same weights, even one that had no image.
        vision = network.family.vision_parameters(network.model)
        unused = [weight.flatten()[0] for weight in vision if weight.requires_grad]
        return hidden + 0 * torch.stack(unused).sum().to(hidden) if unused else hidden


@dataclass(frozen=True)
class Batch:
    """A micro-batch: sequences with their images, and their generated tokens."""

    inputs: PackedInputs | PaddedInputs
    before_generated: Tensor  # [generated]: the token that each one was predicted from
    generated_ids: Tensor  # [generated]
    token_indices: Tensor  # [generated]: each one's index among all of the rollout's


class Backbone(nn.Module):
    def __init__(self, model: Any, family: Family, dtype: torch.dtype) -> None:
        super().__init__()
        self.model, self.family, self.dtype = model, family, dtype

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def packed_family(self) -> PackedFamily:
        return cast(PackedFamily, self.family)

    @property
    def vision_frozen(self) -> bool:
        return not any(p.requires_grad for p in self.family.vision_parameters(self.model))

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16)

    def place(
        self, prompts: Sequence[Prompt], starts: Sequence[int]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Packed ids, their positions, and the position that follows each sequence."""
        ids = torch.from_numpy(np.fromiter(chain.from_iterable(p.ids for p in prompts), np.int64))
        lengths, family = torch.tensor([len(prompt.ids) for prompt in prompts]), self.packed_family
        offsets, advance = ids.new_zeros(family.axes, len(ids)), torch.ones_like(ids)
        if images := [family.positions(family.size(x)) for p in prompts for x in p.images]:
            in_image = ids == family.config.image_token_id
            offsets[:, in_image] = torch.cat([own for own, _ in images], dim=1)
            advance[in_image] = torch.cat([own for _, own in images])
        after = advance.cumsum(0)
        before, ends = after - advance, lengths.cumsum(0)
        shift = torch.tensor(starts) - before[ends - lengths]
        positions = before + shift.repeat_interleave(lengths) + offsets
        return ids.to(self.device), positions.to(self.device), after[ends - 1] + shift

    def encode(self, scaled: Tensor) -> Tensor:
        return self.packed_family.encode(self.model, scaled.to(self.device))

    def hidden(self, tokens: Tokens, features: Tensor | None = None) -> Tensor:
        """The last hidden state of each token. `features` holds the image tokens' inputs."""
        family = self.packed_family
        text_model = self.model.get_submodule(family.text_path)
        embeddings = text_model.embed_tokens(tokens.ids).to(self.dtype)
        features = features if features is None else features.to(embeddings)
        inputs = family.text_inputs(embeddings, tokens.ids, tokens.positions, features)
        output = text_model(**inputs, use_cache=False, layout=tokens.layout)
        hidden: Tensor = output.last_hidden_state[0]
        return hidden

    def states(self, batch: Batch) -> Tensor:
        """The hidden state before each generated token."""
        return batch.inputs.hidden(self).index_select(0, batch.before_generated)

    def stock_inputs(
        self, rows: Sequence[Prompt], frames: Sequence[Frame], left: bool = False
    ) -> dict[str, Tensor]:
        return {
            name: x.to(self.device, self.dtype if x.is_floating_point() else None)
            for name, x in self.family.stock_inputs(rows, frames, left).items()
        }


class Actor(Backbone):
    """The policy. The reference is a frozen one."""

    ban: Tensor
    workspace: Any = None  # the sampler's cache and captured steps, which rest on these weights

    def __init__(self, model: Any, family: Family, dtype: torch.dtype, banned: list[int]) -> None:
        super().__init__(model, family, dtype)
        ban = torch.zeros(family.text_config.vocab_size)
        ban[banned] = BANNED
        self.register_buffer("ban", ban, persistent=False)

    def logits(self, hidden: Tensor) -> Tensor:
        return self.family.logits(self.model.lm_head(hidden))

    def distribution(self, logits: Tensor, temperature: float) -> Tensor:
        """Log-probabilities of the next token: the one definition for sampler, scorer and loss."""
        return torch.add(self.ban, logits, alpha=1 / temperature).log_softmax(-1)  # in fp32

    def chosen(
        self, logits: Tensor, ids: Tensor, temperature: float, entropy: bool
    ) -> tuple[Tensor, Tensor]:
        log_probs = self.distribution(logits, temperature)
        chosen = log_probs.gather(1, ids if ids.ndim == 2 else ids[:, None]).view_as(ids)
        return chosen, -(log_probs.exp() * log_probs).sum(1) if entropy else logits.new_empty(0)

    def score(
        self, hidden: Tensor, ids: Tensor, temperature: float, entropy: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Log-probabilities of `ids`, and entropies if asked for, which take passes of their own.

        `ids` holds one id for each state, or a row. Only one chunk of logits exists at a time.
        """

        def chunk(hidden: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
            return self.chosen(self.logits(hidden), ids, temperature, entropy)

        size = LOGITS_PER_CHUNK // len(self.ban)
        if len(ids) <= size:
            return chunk(hidden, ids)
        parts = zip(hidden.split(size), ids.split(size), strict=True)
        scored = [checkpoint(chunk, *part, use_reentrant=False) for part in parts]
        return torch.cat([part[0] for part in scored]), torch.cat([part[1] for part in scored])

    def forward(
        self, batch: Batch, temperature: float, entropy: bool = False, ids: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Scores the generated tokens, or `ids` in their places."""
        ids = batch.generated_ids if ids is None else ids
        with self.autocast():
            scored, entropies = self.score(self.states(batch), ids, temperature, entropy)
        return scored.clone(), entropies.clone()  # FSDP warns of an output that is a view


class Critic(Backbone):
    def __init__(self, model: Any, family: Family, dtype: torch.dtype, scale: float) -> None:
        super().__init__(model, family, dtype)
        del model.lm_head
        self.scale = scale
        self.head = nn.Linear(family.text_config.hidden_size, 1)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, batch: Batch) -> Tensor:
        """The value before each generated token."""
        with self.autocast():
            hidden = self.states(batch)
        values: Tensor = self.scale * self.head(hidden.float())[:, 0]
        return values

"""An estimate of the bytes that each phase of a run holds on one device."""

import math
from dataclasses import dataclass

from rwm_lit.config import BackboneConfig
from rwm_lit.models.networks import LOGITS_PER_CHUNK
from rwm_lit.models.size import Size, Tower

PATCHES_PER_BUDGETED_TOKEN = 4  # in a pass of the vision tower without gradients
MOMENT_BYTES = {32: 8.0, 8: 2 + 8 / 256}  # AdamW's two, with a scale for each block of 256
NF4_BYTES = 0.5 + 4 / 64
PINNED_EXCESS = 1.5  # torch rounds each pinned block up to a power of two
LOGIT_BYTES = 24  # a chunk's logits, log-probabilities, probabilities and their gradients


@dataclass(frozen=True)
class Workload:
    """The longest token counts of a run, when every reply reaches its limit."""

    training_sequence: int
    sampled_sequence: int  # validation's replies may be longer
    turn_prompt: int
    image: int
    warm_start: bool = False
    training: bool = True  # or else the actor only samples
    critic: bool = True
    packed: bool = True  # or else it takes the general path

    @classmethod
    def least(cls, training: bool = True, critic: bool = True) -> Workload:
        """The smallest workload, to refuse a model that cannot fit before its tokenizer loads."""
        return cls(1, 1, turn_prompt=1, image=0, training=training, critic=critic)


@dataclass(frozen=True)
class Savings:
    optimizer_bits: int = 32
    recompute: float = 0.0  # the share of blocks
    offload: bool = False


@dataclass(frozen=True)
class Footprint:
    size: Size
    backbone: BackboneConfig
    workload: Workload
    itemsize: int  # of the compute dtype
    token_budget: int
    ranks: int

    def peak(self, savings: Savings) -> float:
        """The largest phase, with room for one sequence in the KV cache."""
        one_sequence = self.workload.sampled_sequence * self.cache_per_token
        phases = [
            self.sampling(savings) + one_sequence,
            self.update(savings) * self.workload.training,
        ]
        if self.workload.warm_start:  # of the actor alone, unsharded, with 32-bit moments
            unsharded = self._frozen * self.itemsize + self._trained * (16 + self.itemsize)
            phases.append(unsharded + self.activations(savings.recompute))
        return max(phases)

    def sampling(self, savings: Savings) -> float:
        """The bytes during a rollout, without the KV cache, which gets what is left."""
        idle = 0 if savings.offload else self.idle_state(savings)
        copy = self._trained * self.itemsize if self.itemsize < 4 or self.ranks > 1 else 0
        text, vision, tokens = self.size.text, self.size.vision, self._pass_tokens
        patches = self.token_budget * PATCHES_PER_BUDGETED_TOKEN
        passing = max(tokens * self._block(text), patches * self._block(vision), self._logits / 2)
        return self._weights + idle + copy + passing

    def update(self, savings: Savings) -> float:
        """The bytes during an update, when one network at a time has gradients."""
        idle = 0 if savings.offload else self.idle_state(savings) - self._moments(savings)
        gradients = 4 * self._trained / self.ranks
        working: float
        if self.ranks == 1:
            working = self._trained * self.itemsize * (self.itemsize < 4)  # autocast's copies
        else:  # gathered weights, and their gradients before and during reduction
            in_other_blocks = self._trained_in_blocks * max(0, 1 - 2 / self.size.text.blocks)
            working = (self._trained - in_other_blocks) * (2 * self.itemsize + 4)
        held = self._weights + idle + self._moments(savings) + gradients + working
        return held + self.activations(savings.recompute) + self._logits

    def activations(self, recompute: float) -> float:
        """What one pass keeps for its backward pass."""
        tokens = self._pass_tokens
        kept = self._kept(self.size.text, tokens, recompute)
        if self.backbone.train_vision:
            images = tokens // self.workload.turn_prompt
            patches = images * self.workload.image * self.size.patches_per_token
            kept += self._kept(self.size.vision, patches, recompute)
        return kept

    def keeping_sampler(self, savings: Savings, rows: int) -> float:
        """The bytes of an update, if the sampler's weights and cache stay through it."""
        cache = rows * self.workload.sampled_sequence * self.cache_per_token
        return self.update(savings) + self._trained * self.itemsize + cache

    def checkpoint(self, savings: Savings) -> float:
        """Without the reference."""
        return self._learners * (self._moments(savings) * self.ranks + 4 * self._trained)

    def disk(self, savings: Savings, in_shards: bool) -> float:
        """Shards hold the reference once, and of the best checkpoint only the actor."""
        reference = self._reference * self.ranks * self.workload.warm_start
        if in_shards:
            return 2 * self.checkpoint(savings) + 4 * self._trained + reference
        return 3 * (self.checkpoint(savings) + reference)

    def host(self, savings: Savings) -> float:
        """What a GPU run keeps in host memory: a part that is being saved, or offloaded state."""
        if self.ranks > 1:
            return self._moments(savings) * self.ranks
        return PINNED_EXCESS * self.idle_state(savings) * savings.offload

    @property
    def cache_per_token(self) -> int:
        """On the general path, one pass reads all rows and their images."""
        vision = self.size.patches_per_token * self._block(self.size.vision)
        prefill = 0 if self.workload.packed else max(self._block(self.size.text), vision)
        return self.size.cached_numbers * self.itemsize + prefill

    @property
    def _trained_in_blocks(self) -> int:
        rank = self.backbone.lora_rank
        return rank * self.size.projection_sides if rank else self.size.projections

    @property
    def _trained(self) -> int:
        text = self._trained_in_blocks if self.backbone.lora_rank else self.size.text.parameters
        vision = self.size.vision.parameters * self.backbone.train_vision
        return (text + vision) * self.workload.training

    @property
    def _frozen(self) -> int:
        adapters = self._trained_in_blocks if self.backbone.lora_rank else 0
        return self.size.text.parameters + self.size.vision.parameters + adapters - self._trained

    @property
    def _weights(self) -> float:
        """The bytes of the actor's and critic's weights, and of the frozen ones that they share."""
        saved = self.size.projections * (self.itemsize - NF4_BYTES) * self.backbone.nf4
        own = self._learners * 4 * self._trained / self.ranks
        return own + self._frozen * self.itemsize - saved

    @property
    def _reference(self) -> float:
        return self._trained * self.itemsize / self.ranks

    @property
    def _pass_tokens(self) -> int:
        return max(self.token_budget, self.workload.training_sequence)

    @property
    def _logits(self) -> int:
        return min(LOGITS_PER_CHUNK, self._pass_tokens * self.size.vocabulary) * LOGIT_BYTES

    @property
    def _learners(self) -> int:
        return 2 if self.workload.critic else 1

    def idle_state(self, savings: Savings) -> float:
        """What may wait on the host: the reference, and each trained network's moments."""
        return self._reference + self._learners * self._moments(savings)

    def _moments(self, savings: Savings) -> float:
        embeddings = 0 if self.backbone.lora_rank else self.size.vocabulary * self.size.text.width
        wide = min(embeddings, self._trained)  # these keep 32 bits
        narrow = MOMENT_BYTES[savings.optimizer_bits] * (self._trained - wide)
        return (MOMENT_BYTES[32] * wide + narrow) / self.ranks

    def _block(self, tower: Tower) -> int:
        """Bytes a token that one uncompiled block keeps. Its two norms work in fp32."""
        return tower.width * (8 + 11 * self.itemsize) + tower.mlp_width * 4 * self.itemsize

    def _kept(self, tower: Tower, tokens: int, recompute: float) -> int:
        recomputed = math.ceil(recompute * tower.blocks)
        stored = max(1, tower.blocks - recomputed)
        return tokens * (stored * self._block(tower) + recomputed * tower.width * self.itemsize)

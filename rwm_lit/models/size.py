"""A model's size, read from its config without loading it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import nn

from rwm_lit.models.family import Family


@dataclass(frozen=True)
class Tower:
    """A stack of transformer blocks."""

    parameters: int  # with what stands before and after the blocks
    blocks: int
    width: int
    mlp_width: int


@dataclass(frozen=True)
class Size:
    text: Tower
    vision: Tower
    projections: int  # parameters in the text blocks' matrices, which LoRA and NF4 act on
    projection_sides: int  # their inputs and outputs together: the parameters of rank-1 adapters
    vocabulary: int
    cached_numbers: int  # keys and values for one token
    patches_per_token: int


PAPER_MODEL = "Qwen/Qwen2.5-VL-3B-Instruct"
# Known here, so that the paper's preset is refused at once where it cannot fit, even offline.
PAPER_SIZE = Size(
    text=Tower(3_085_938_688, blocks=36, width=2048, mlp_width=11008),
    vision=Tower(668_684_288, blocks=32, width=1280, mlp_width=3420),
    projections=2_774_532_096,
    projection_sides=1_870_848,
    vocabulary=151_936,
    cached_numbers=18_432,
    patches_per_token=4,
)


def size_of(family: Family) -> Size:
    model, text = family.skeleton, family.text_config
    text_blocks, vision_blocks = family.text_blocks(model), family.vision_blocks(model)
    vision = getattr(family.config, "vision_config", text)
    in_vision = sum(p.numel() for p in family.vision_parameters(model))
    in_text = sum(p.numel() for p in model.parameters()) - in_vision
    matrices = [m.weight for m in text_blocks.modules() if isinstance(m, nn.Linear)]
    heads = getattr(text, "num_key_value_heads", None) or text.num_attention_heads
    width = getattr(text, "head_dim", None) or text.hidden_size // text.num_attention_heads
    return Size(
        _tower(in_text, len(text_blocks), text),
        _tower(in_vision, len(vision_blocks), vision),
        projections=sum(matrix.numel() for matrix in matrices),
        projection_sides=sum(sum(matrix.shape) for matrix in matrices),
        vocabulary=text.vocab_size,
        cached_numbers=2 * len(text_blocks) * heads * width,
        patches_per_token=family.patches_per_token,
    )


def _tower(parameters: int, blocks: int, config: Any) -> Tower:
    width = getattr(config, "embed_dim", None) or getattr(config, "hidden_size", 0)
    return Tower(
        parameters, blocks, width, int(np.max(getattr(config, "intermediate_size", 4 * width)))
    )

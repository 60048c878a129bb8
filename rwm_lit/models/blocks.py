"""Compiling and recomputing, one transformer block at a time."""

import math
from functools import partial
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

from rwm_lit.models.networks import Backbone

# Blocks share their code, so it is compiled once for each network, mode and precision.
VARIANTS = 64


def compile_blocks(network: Backbone) -> None:
    """Attention stays outside the compiled code, so that one graph serves any layout and length."""
    torch._dynamo.config.recompile_limit = VARIANTS
    for tower in _towers(network):
        for block in tower:
            block.forward = torch.compile(block.forward, dynamic=True)


def recompute_blocks(network: Backbone, share: float) -> None:
    """This share of each tower's blocks keep only their inputs for the backward pass."""
    for tower in _towers(network):
        for block in tower[: math.ceil(share * len(tower))]:
            block.forward = partial(checkpoint, block.forward, use_reentrant=False)


def _towers(network: Backbone) -> list[Any]:
    return [network.family.text_blocks(network.model), network.family.vision_blocks(network.model)]

"""Sharding (FSDP2), compiling and recomputing, all applied to a network's blocks from outside."""

import math
from collections.abc import Collection
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard
from torch.distributed.fsdp._fully_shard._fsdp_collectives import (
    DefaultAllGather,
    DefaultReduceScatter,
)
from torch.distributed.tensor import DTensor, distribute_tensor
from torch.utils.checkpoint import checkpoint

from rwm_lit.models.networks import Actor, Backbone, Critic
from rwm_lit.utils import distributed

# Blocks share their code, so it is compiled once for each network, mode and precision.
VARIANTS = 64


def shard(network: Backbone, mesh: DeviceMesh, shared: Collection[nn.Parameter]) -> None:
    """Shard the network's own weights. The `shared` frozen ones stay unsharded, for sampling."""

    def make_unit(module: nn.Module, dtype: torch.dtype) -> None:
        policy = MixedPrecisionPolicy(dtype, torch.float32, cast_forward_inputs=False)
        fully_shard(
            module,
            mesh=mesh,
            mp_policy=policy,
            ignored_params=set(shared),
            reshard_after_forward=True,
        )
        unit = cast(FSDPModule, module)
        unit.set_custom_all_gather(_AllGather())
        unit.set_custom_reduce_scatter(_ReduceScatter())

    # Vision blocks are no units of their own: a frozen tower is not run at all in training.
    for block in network.family.text_blocks(network.model):
        make_unit(block, network.dtype)
    if isinstance(network, Critic):
        make_unit(network.head, torch.float32)
    make_unit(network, network.dtype)


def abandon_pass(network: nn.Module) -> bool:
    """Clear what a failed pass has left, gradients included. Says whether that was possible."""
    network.zero_grad()  # of the weights that are gathered just now
    if isinstance(network, FSDPModule):
        if not hasattr(network, "reset_iter_state"):  # before torch 2.13
            return False
        network.reset_iter_state()
        network.zero_grad()
    return True


class _Checked:
    """A collective of FSDP's, which first makes sure that all ranks will come."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        distributed.check_ranks()
        return super().__call__(*args, **kwargs)  # type: ignore[misc]


class _AllGather(_Checked, DefaultAllGather):
    pass


class _ReduceScatter(_Checked, DefaultReduceScatter):
    pass


def unsharded(tensor: Tensor) -> Tensor:
    """The full tensor, gathered from its shards. Every rank must call this."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def sharded_like(weight: Tensor, tensor: Tensor) -> Tensor:
    """This rank's part of a tensor that every rank holds in full, or that part already."""
    if isinstance(tensor, DTensor) or not isinstance(weight, DTensor):
        return tensor
    part = distribute_tensor(tensor, weight.device_mesh, weight.placements, src_data_rank=None)
    return part.clone()  # or the part could keep the whole alive


def compile_blocks(network: Backbone) -> None:
    """Attention stays outside the compiled code, so that one graph serves any layout and length."""
    torch._dynamo.config.recompile_limit = VARIANTS
    for tower in _towers(network):
        for block in tower:
            block.forward = torch.compile(block.forward, dynamic=True)
    if isinstance(network, Actor):  # fused, so that no log-probabilities in fp32 are kept
        vars(network)["chosen"] = torch.compile(network.chosen, dynamic=True)


def recompute_blocks(network: Backbone, share: float) -> None:
    """This share of each tower's blocks keep only their inputs for the backward pass."""
    for tower in _towers(network):
        for block in tower[: math.ceil(share * len(tower))]:
            block.forward = partial(checkpoint, block.forward, use_reentrant=False)


def _towers(network: Backbone) -> list[Any]:
    return [network.family.text_blocks(network.model), network.family.vision_blocks(network.model)]

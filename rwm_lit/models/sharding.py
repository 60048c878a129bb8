"""FSDP2, applied from outside the networks."""

from collections.abc import Collection

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor

from rwm_lit.models.networks import Backbone, Critic


def shard(network: Backbone, mesh: DeviceMesh, shared: Collection[nn.Parameter]) -> None:
    """Shard the network's own weights. The `shared` frozen ones stay whole, as sampling needs."""

    def make_unit(module: nn.Module, dtype: torch.dtype) -> None:
        policy = MixedPrecisionPolicy(dtype, torch.float32, cast_forward_inputs=False)
        fully_shard(
            module,
            mesh=mesh,
            mp_policy=policy,
            ignored_params=set(shared),
            reshard_after_forward=True,
        )

    # Vision blocks are no units of their own: a frozen tower is not run at all in training.
    for block in network.family.text_blocks(network.model):
        make_unit(block, network.dtype)
    if isinstance(network, Critic):
        make_unit(network.head, torch.float32)
    make_unit(network, network.dtype)


def whole(tensor: Tensor) -> Tensor:
    """Every rank must ask."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def sharded_like(weight: Tensor, tensor: Tensor) -> Tensor:
    """This rank's part of a tensor that every rank holds whole."""
    if not isinstance(weight, DTensor):
        return tensor
    part = distribute_tensor(tensor, weight.device_mesh, weight.placements, src_data_rank=None)
    return part.clone()  # or the part could keep the whole alive

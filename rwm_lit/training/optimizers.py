"""AdamW with moments in 32 or 8 bits, and the conversion between their states."""

from collections.abc import Mapping
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from rwm_lit.models.blocks import sharded_like
from rwm_lit.utils.hub_kernels import bitsandbytes

BLOCK = 256  # 8-bit moments that share a scale
MOMENTS = {"1": "exp_avg", "2": "exp_avg_sq"}  # bitsandbytes' names, and torch's

State = dict[str, Any]  # of one weight


def make_optimizer(network: nn.Module, bits: int) -> Optimizer:
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    if bits == 32:
        return torch.optim.AdamW(weights, fused=True)
    embeddings = {x.weight for x in network.modules() if isinstance(x, nn.Embedding)}

    class AdamW8bit(bitsandbytes().optim.AdamW8bit):  # type: ignore[misc]
        """As in transformers' Trainer, embeddings keep 32 bits: their gradients are too uneven."""

        def get_config(self, gindex: int, pindex: int, group: Any) -> Any:
            wide = {"optim_bits": 32} if group["params"][pindex] in embeddings else {}
            return super().get_config(gindex, pindex, group) | wide

    return AdamW8bit(weights)


def state_of(optimizer: Optimizer) -> dict[str, Any]:
    """The state in torch's layout. bitsandbytes' own nests the moments under a private key."""
    return Optimizer.state_dict(optimizer)


def restore(optimizer: Optimizer, stored: Mapping[str, Any]) -> None:
    """Move in a state of either width, a weight at a time. The rate stays the run's own."""
    (group,) = optimizer.param_groups
    wants_32_bits = isinstance(optimizer, torch.optim.AdamW)
    for index in list(stored["state"]):
        weight, saved = group["params"][index], stored["state"].pop(index)
        state = {
            name: value.to(weight.device, copy=True) if isinstance(value, Tensor) else value
            for name, value in saved.items()
        }
        if wants_32_bits != ("exp_avg" in state):
            state = (
                _to_32_bits(state)
                if wants_32_bits
                else _to_8_bits(state, cast(Any, optimizer).get_config(0, index, group))
            )
        if wants_32_bits:
            state |= {name: sharded_like(weight, state[name]) for name in MOMENTS.values()}
        optimizer.state[weight] = state


def _to_32_bits(state: State) -> State:
    converted = {"step": torch.tensor(float(state["step"]), device=state["state1"].device)}
    for i, name in MOMENTS.items():
        moment = state[f"state{i}"]
        if moment.dtype == torch.uint8:  # small weights keep theirs in 32 bits
            scales, code = state[f"absmax{i}"], state[f"qmap{i}"]
            moment = bitsandbytes().functional.dequantize_blockwise(
                moment, absmax=scales, code=code, blocksize=BLOCK
            )
        converted[name] = moment.view_as(state[f"state{i}"])
    return converted


def _to_8_bits(state: State, config: Mapping[str, Any]) -> State:
    functional = bitsandbytes().functional
    converted: State = {"step": int(state["step"])}
    for i, name in MOMENTS.items():
        moment = converted[f"state{i}"] = state[name]
        if config["optim_bits"] == 8 and moment.numel() >= config["min_8bit_size"]:
            code = functional.create_dynamic_map(signed=i == "1").to(moment.device)
            converted[f"state{i}"], scales = functional.quantize_blockwise(
                moment, code, blocksize=BLOCK
            )
            converted |= {f"absmax{i}": scales.absmax, f"qmap{i}": code}
    return converted

"""QLoRA's frozen weights: four bits each, through bitsandbytes."""

from collections.abc import Iterable
from typing import Any, cast

import torch
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn

from rwm_lit.utils.hub_kernels import bitsandbytes

BLOCK = 64  # weights that share a scale


class NF4Linear(nn.Module):
    """Plain tensors, so that it is moved, shared and saved like any other layer.

    bitsandbytes' own `Linear4bit` keeps its scales outside the module's state, and on some CPUs
    repacks itself during sampling, which silently ends its gradients.
    """

    def __init__(self, linear: nn.Linear, device: torch.device) -> None:
        super().__init__()
        packed, state = bitsandbytes().functional.quantize_4bit(
            linear.weight.detach().to(device), blocksize=BLOCK, quant_type="nf4"
        )
        self.packed = nn.Parameter(packed, requires_grad=False)
        self.scales = nn.Parameter(state.absmax, requires_grad=False)
        self.bias, self._dtype, self._matmul = (
            linear.bias,
            linear.weight.dtype,
            bitsandbytes().matmul_4bit,
        )
        self._state = state
        state.absmax = self.scales

    def dequantized(self) -> nn.Linear:
        """The plain layer that computes the same."""
        linear = nn.Linear(1, 1, device="meta")
        linear.weight = nn.Parameter(
            bitsandbytes().functional.dequantize_4bit(self.packed, self._state)
        )
        linear.bias = self.bias
        return linear

    def forward(self, inputs: Tensor) -> Any:
        return self._matmul(inputs.to(self._dtype), self.packed, self._state, bias=self.bias)


def quantize(networks: Iterable[nn.Module], device: torch.device) -> None:
    """Replace the layer under each adapter. Networks that shared its weight share the new one."""
    made: dict[str, NF4Linear] = {}
    for network in networks:
        for name, layer in list(network.named_modules()):
            if isinstance(layer, LoraLayer):
                if name not in made:
                    made[name] = NF4Linear(cast(nn.Linear, layer.base_layer), device)
                layer.base_layer = made[name]

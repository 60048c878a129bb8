"""LoRA adapters on the text layers, through peft."""

from typing import Any, cast

import peft
import torch
from peft.tuners.lora import Linear as LoraLinear

from rwm_lit.models.family import Family
from rwm_lit.models.nf4 import NF4Linear


def add_adapters(model: Any, family: Family, rank: int) -> None:
    targets = rf"{family.text_path}\.layers\..*_proj"
    peft.inject_adapter_in_model(
        peft.LoraConfig(r=rank, lora_alpha=rank, target_modules=targets), model
    )
    for layer in model.modules():
        if isinstance(layer, LoraLinear):
            layer.__class__ = _FusedLora


def merge_adapters(model: Any) -> None:
    """Replace each adapted layer by a plain one that computes the same."""
    for name, layer in list(model.named_modules()):
        if isinstance(layer, LoraLinear):
            base: Any = layer.base_layer
            linear = base.dequantized() if isinstance(base, NF4Linear) else base
            linear.weight.data = linear.weight + layer.get_delta_weight("default")
            model.set_submodule(name, linear)


class _FusedLora(LoraLinear):
    """peft's own scales and adds the adapter's output in two further passes over it."""

    def forward(self, x: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        flat, up = x.flatten(0, -2), cast(torch.Tensor, self.lora_B["default"].weight)
        low_rank = self.lora_A["default"](flat)
        output = torch.addmm(self.base_layer(flat), low_rank, up.T, alpha=self.scaling["default"])
        return output.view(*x.shape[:-1], -1)

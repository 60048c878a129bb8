"""LoRA adapters on the text layers, through peft: adding, adopting, merging and saving them."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, cast

import peft
import torch
from peft.tuners.lora import Linear as LoraLinear
from peft.tuners.tuners_utils import BaseTunerLayer
from peft.utils.other import ModulesToSaveWrapper
from safetensors.torch import save_file
from torch import Tensor, nn

from rwm_lit.models.family import Family
from rwm_lit.models.nf4 import NF4Linear
from rwm_lit.utils.hub_kernels import bitsandbytes

Factors = Mapping[str, tuple[Tensor, Tensor]]  # by layer: down, and up with its scale


def adapted_layers(family: Family) -> list[str]:
    layers = family.text_blocks(family.skeleton).named_modules(prefix=f"{family.text_path}.layers")
    return [name for name, layer in layers if isinstance(layer, nn.Linear)]


@torch.no_grad()
def add_adapters(model: Any, family: Family, rank: int, start: Factors) -> None:
    """Those in `start` go on from there. Any further ranks start as new ones do."""
    bitsandbytes()  # before peft imports it
    peft.inject_adapter_in_model(_config(family, rank), model)
    for layer in model.modules():
        if isinstance(layer, LoraLinear):
            layer.__class__ = _FusedLora
    for name, (down, up) in start.items():
        layer = model.get_submodule(name)
        for factor in layer.lora_A["default"], layer.lora_B["default"]:
            factor.float()
        layer.lora_A["default"].weight[: len(down)] = down
        layer.lora_B["default"].weight[:, : len(down)] = up


@torch.no_grad()
def take_adapter(model: Any, continued: Collection[str]) -> tuple[Factors, bool]:
    """Remove the adapter that transformers loaded with a model.

    Returns its plain LoRA factors on the `continued` layers, and whether that was all of it. The
    rest is merged into the weights.
    """
    factors, whole = {}, model.peft_config["default"].to_dict().get("bias", "none") == "none"
    wrappers = BaseTunerLayer | ModulesToSaveWrapper
    for name, layer in [(k, x) for k, x in model.named_modules() if isinstance(x, wrappers)]:
        layer = cast(Any, layer)
        plain = type(layer) is LoraLinear and not (layer.lora_variant or layer.lora_bias["default"])
        if plain and name in continued:
            down, up = (cast(Any, x["default"]).weight for x in (layer.lora_A, layer.lora_B))
            factors[name] = down, up * layer.scaling["default"]
        elif isinstance(layer, BaseTunerLayer):
            layer.merge()
        whole &= name in factors
        saved = isinstance(layer, ModulesToSaveWrapper)
        model.set_submodule(name, layer.modules_to_save["default"] if saved else layer.base_layer)
    if model.lm_head.weight is not model.get_input_embeddings().weight:
        model.config.tie_word_embeddings = model.config.get_text_config().tie_word_embeddings = (
            False
        )
    del model.peft_config
    model._hf_peft_config_loaded = False
    model.requires_grad_(True)
    return factors, whole


def save_adapter(model: Any, family: Family, rank: int, base: str, folder: Path) -> None:
    """Write the files that `PeftModel.from_pretrained` reads."""
    config = _config(family, rank)
    config.base_model_name_or_path, config.inference_mode = base, True
    config.save_pretrained(str(folder))
    weights = {
        f"base_model.model.{name.replace('.default.', '.')}": weight.detach()
        for name, weight in model.named_parameters()
        if ".lora_" in name
    }
    save_file(weights, folder / "adapter_model.safetensors", {"format": "pt"})


def _config(family: Family, rank: int) -> peft.LoraConfig:
    names = sorted({name.split(".layers.")[1].split(".", 1)[1] for name in adapted_layers(family)})
    targets = rf"{family.text_path}\.layers\.\d+\.({'|'.join(names)})"
    return peft.LoraConfig(r=rank, lora_alpha=rank, target_modules=targets)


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

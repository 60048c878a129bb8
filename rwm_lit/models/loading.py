"""From a model's name to its family, and then to its weights."""

from pathlib import Path
from typing import Any, cast

import peft
import torch
from peft.tuners.lora import Linear as LoraLinear
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForImageTextToText

from rwm_lit.config import BackboneConfig
from rwm_lit.errors import UserError
from rwm_lit.models.family import Family
from rwm_lit.models.qwen import Qwen
from rwm_lit.models.smolvlm import SmolVLM
from rwm_lit.models.tiny import TINY, Senses, tiny_config, tiny_processor

FAMILIES: dict[str, type[Family]] = {"qwen2_5_vl": Qwen, "idefics3": SmolVLM, "smolvlm": SmolVLM}


def open_tiny(backbone: BackboneConfig, cells: int, senses: Senses, patterns: list[str]) -> Family:
    processor = tiny_processor(senses, patterns)
    return Qwen(tiny_config(processor.tokenizer), processor, backbone.image_size, cells)


def open_family(backbone: BackboneConfig, cells: int) -> Family:
    """Read a model's config and processor, but not its weights."""
    name = _source(backbone)
    try:
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        if family := FAMILIES.get(config.model_type):
            processor = family.processor_class.from_pretrained(name)
    except (OSError, ValueError) as error:
        raise _unreadable(backbone, error) from error
    if family is None:
        raise UserError(
            f"model {backbone.name!r} is a {config.model_type}; use a Qwen2.5-VL or a SmolVLM"
        )
    if not processor.chat_template:
        raise UserError(f"model {backbone.name!r} has no chat template")
    return family(config, processor, backbone.image_size, cells)


def load_model(backbone: BackboneConfig, family: Family) -> Any:
    """On the host, in the precision that it was stored in. PPO trains what requires gradients."""
    model = _read_model(backbone, family)
    _choose_trainable(model, backbone, family)
    family.tune(model)
    return model.train()  # as Lightning expects; packed attention has no dropout


def _choose_trainable(model: Any, backbone: BackboneConfig, family: Family) -> None:
    if backbone.lora_rank:
        adapters = peft.LoraConfig(
            r=backbone.lora_rank,
            lora_alpha=backbone.lora_rank,
            target_modules=rf"{family.text_path}\.layers\..*_proj",
        )
        peft.inject_adapter_in_model(adapters, model)
        for layer in model.modules():
            if isinstance(layer, LoraLinear):
                layer.__class__ = _FusedLora
    for parameter in family.vision_parameters(model):
        parameter.requires_grad_(backbone.train_vision)


class _FusedLora(LoraLinear):
    """peft's own scales and adds the adapter's output in two further passes over it."""

    def forward(self, x: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        flat, up = x.flatten(0, -2), cast(torch.Tensor, self.lora_B["default"].weight)
        low_rank = self.lora_A["default"](flat)
        output = torch.addmm(self.base_layer(flat), low_rank, up.T, alpha=self.scaling["default"])
        return output.view(*x.shape[:-1], -1)


def _read_model(backbone: BackboneConfig, family: Family) -> Any:
    settings = {"attn_implementation": dict(family.attention)}
    if backbone.name == TINY:
        return AutoModelForImageTextToText.from_config(
            family.config, dtype=torch.float32, **settings
        )
    try:
        loaded: Any = AutoModelForImageTextToText.from_pretrained(
            _source(backbone), dtype="auto", output_loading_info=True, **settings
        )
    except (OSError, SafetensorError) as error:
        raise _unreadable(backbone, error) from error
    model, report = loaded
    if report["missing_keys"]:
        raise UserError(f"model {backbone.name!r} has no weights for {min(report['missing_keys'])}")
    return model


def _source(backbone: BackboneConfig) -> str:
    folder = Path(backbone.name).expanduser()
    if not folder.is_dir() and (folder.is_absolute() or backbone.name.startswith(".")):
        raise UserError(f"there is no model folder at {backbone.name} (model.backbone.name)")
    return str(folder) if folder.is_dir() else backbone.name


def _unreadable(backbone: BackboneConfig, error: Exception) -> UserError:
    return UserError(
        f"cannot load model {backbone.name!r} (model.backbone.name) from a folder or the hub: "
        + str(error).strip().partition("\n")[0]
    )

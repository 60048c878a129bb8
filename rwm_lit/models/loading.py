"""From a model's name to its family, and then to actor, critic and reference."""

import copy
from pathlib import Path
from typing import Any

import peft
import torch
from peft.tuners.lora import LoraLayer
from safetensors import SafetensorError
from torch import nn
from transformers import AutoConfig, AutoModelForImageTextToText

from rwm_lit.config import BackboneConfig
from rwm_lit.errors import UserError
from rwm_lit.models.family import Family
from rwm_lit.models.networks import Actor, Critic
from rwm_lit.models.qwen import Qwen
from rwm_lit.models.smolvlm import SmolVLM
from rwm_lit.models.tiny import TINY, Senses, tiny_config, tiny_processor

FAMILIES: dict[str, type[Family]] = {"qwen2_5_vl": Qwen, "idefics3": SmolVLM, "smolvlm": SmolVLM}


def open_family(backbone: BackboneConfig, cells: int, senses: Senses | None) -> Family:
    """Read a model's config and processor, but not its weights. Only `tiny` has `senses`."""
    if senses:
        processor = tiny_processor(senses)
        return Qwen(tiny_config(processor.tokenizer), processor, backbone.image_size, cells)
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


def compute_dtype(backbone: BackboneConfig, device: torch.device) -> torch.dtype:
    if backbone.precision != "auto":
        return torch.bfloat16 if backbone.precision == "bf16" else torch.float32
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native and backbone.name != TINY else torch.float32


def load_networks(
    backbone: BackboneConfig,
    family: Family,
    banned: list[int],
    dtype: torch.dtype,
    value_scale: float,
) -> tuple[Actor, Critic, Actor]:
    """Actor, critic and reference. They share every weight that PPO does not train."""
    # The warm start trains even the frozen weights of `tiny`, so they all stay fp32.
    frozen_dtype = torch.float32 if backbone.name == TINY else dtype
    all_frozen = backbone.lora_rank and not backbone.train_vision
    model = _load_model(backbone, family, frozen_dtype if all_frozen else torch.float32)
    _choose_trainable(model, backbone, family)
    _cast(model, frozen_dtype)
    if backbone.recompute_activations:
        model.gradient_checkpointing_enable({"use_reentrant": False})
        model.disable_input_require_grads()
    model.train()  # recomputation needs it, and packed attention has no dropout
    reference = _twin(model).requires_grad_(False)
    _cast(reference, frozen_dtype)
    return (
        Actor(model, family, dtype, banned),
        Critic(_twin(model), family, dtype, value_scale),
        Actor(reference, family, dtype, banned),
    )


def _choose_trainable(model: Any, backbone: BackboneConfig, family: Family) -> None:
    if backbone.lora_rank:
        adapters = peft.LoraConfig(
            r=backbone.lora_rank,
            lora_alpha=backbone.lora_rank,
            target_modules=rf"{family.text_path}\.layers\..*_proj",
        )
        peft.inject_adapter_in_model(adapters, model)
        for layer in model.modules():
            if isinstance(layer, LoraLayer):  # autocast would only narrow the input again
                layer.cast_input_dtype_enabled = False
    for parameter in family.vision_parameters(model):
        parameter.requires_grad_(backbone.train_vision)


@torch.no_grad()
def copy_weights(source: nn.Module, target: nn.Module) -> None:
    weights = dict(source.named_parameters())
    for name, parameter in target.named_parameters():
        if name in weights and weights[name] is not parameter:
            parameter.copy_(weights[name])


def _load_model(backbone: BackboneConfig, family: Family, dtype: torch.dtype) -> Any:
    settings = {"dtype": dtype, "attn_implementation": dict(family.attention)}
    if backbone.name == TINY:
        return AutoModelForImageTextToText.from_config(family.config, **settings)
    try:
        loaded: Any = AutoModelForImageTextToText.from_pretrained(
            _source(backbone), output_loading_info=True, **settings
        )
    except (OSError, SafetensorError) as error:
        raise _unreadable(backbone, error) from error
    model, report = loaded
    if report["missing_keys"]:
        raise UserError(f"model {backbone.name!r} has no weights for {min(report['missing_keys'])}")
    return model


def _cast(model: nn.Module, frozen_dtype: torch.dtype) -> None:
    # Not `model.to`: bf16 would round small updates away, and blur the rotary buffers.
    for parameter in model.parameters():
        parameter.data = parameter.data.to(
            torch.float32 if parameter.requires_grad else frozen_dtype
        )


def _twin(model: Any) -> Any:
    """A copy with its own trainable weights and the same frozen ones."""
    return copy.deepcopy(model, {id(p): p for p in model.parameters() if not p.requires_grad})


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

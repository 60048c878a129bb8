"""Refusing a model that cannot fit, before any of it is loaded."""

import copy

import psutil
import torch
from transformers import AutoModelForImageTextToText

from rwm_lit.config import BackboneConfig
from rwm_lit.errors import UserError
from rwm_lit.models.family import Family

Size = tuple[int, int]  # parameters in the text model and in the vision tower

# Known here, so that the paper's preset is refused at once, even with no network.
PAPER_MODEL_SIZE = {"Qwen/Qwen2.5-VL-3B-Instruct": (3_085_938_688, 668_684_288)}


def size_of(family: Family) -> Size:
    with torch.device("meta"):
        model = AutoModelForImageTextToText.from_config(copy.deepcopy(family.config))
    vision = sum(p.numel() for p in family.vision_parameters(model))
    return sum(p.numel() for p in model.parameters()) - vision, vision


def least_bytes(backbone: BackboneConfig, size: Size, dtype: torch.dtype) -> int:
    """Weights and optimizer state. Activations and the sampler's cache come on top."""
    text, vision = size
    trained = (0 if backbone.lora_rank else text) + (vision if backbone.train_vision else 0)
    # Actor and critic each hold fp32 weights and two Adam moments; one has gradients at a time.
    # The reference's copy of trained weights and the shared frozen ones make one narrow model.
    return trained * (2 * 12 + 4) + (text + vision) * dtype.itemsize


def check_fits(
    backbone: BackboneConfig, size: Size, dtype: torch.dtype, device: torch.device
) -> None:
    if device.type == "cuda":
        place, total = "GPU", torch.cuda.get_device_properties(device).total_memory
    else:
        place, total = "machine", psutil.virtual_memory().total
    if (needed := least_bytes(backbone, size, dtype)) > total:
        smaller = "conf/model/qwen_lora.yaml (one GPU) or " if device.type == "cuda" else ""
        raise UserError(
            f"training {backbone.name} this way needs at least {needed / 1e9:.0f} GB of memory and "
            f"this {place} has {total / 1e9:.0f} GB; "
            f"add --config {smaller}conf/model/smolvlm.yaml, or start with conf/quickstart.yaml"
        )

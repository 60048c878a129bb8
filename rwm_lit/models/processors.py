"""A model's own processor, for text and still images."""

from functools import cache
from pathlib import Path
from typing import Any

import transformers
from transformers import AutoConfig, ProcessorMixin
from transformers.models.auto import processing_auto

from rwm_lit.errors import UserError


def load_processor(model: str | Path, config: Any = None) -> Any:
    """As `AutoProcessor.from_pretrained`, but without the video part, which needs torchvision."""
    kind = (config or AutoConfig.from_pretrained(model, trust_remote_code=False)).model_type
    # SmolVLM2 treats still images as the first SmolVLM does, whose processor needs less.
    names = vars(processing_auto)["PROCESSOR_MAPPING_NAMES"]  # its classes would import torchvision
    if not (name := names.get("idefics3" if kind == "smolvlm" else kind)):
        raise UserError(f"transformers has no processor for a {kind}")
    return for_still_images(getattr(transformers, name)).from_pretrained(
        model, trust_remote_code=False
    )


@cache
def for_still_images(stock: type[ProcessorMixin]) -> Any:
    """A subclass under the same name, so that the files that it saves name the stock class."""
    parts = [part for part in stock.get_attributes() if part != "video_processor"]
    return type(stock.__name__, (stock,), {"get_attributes": classmethod(lambda _: list(parts))})

"""Where a model comes from: a folder or the hub, or random weights for `tiny`."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import get_safetensors_metadata, try_to_load_from_cache
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForImageTextToText
from transformers.utils.hub import cached_file

from rwm_lit.config import BackboneConfig
from rwm_lit.errors import UserError
from rwm_lit.models.conventions import EXPORTED, Conventions
from rwm_lit.models.family import Family
from rwm_lit.models.lora import add_adapters
from rwm_lit.models.qwen import Qwen
from rwm_lit.models.size import PAPER_MODEL
from rwm_lit.models.smolvlm import SmolVLM
from rwm_lit.models.tiny import (
    Samples,
    fit_processor_state,
    tiny_config,
    tiny_processor,
    token_patterns,
)

FAMILIES: dict[str, type[Family]] = {"qwen2_5_vl": Qwen, "idefics3": SmolVLM, "smolvlm": SmolVLM}


class Source:
    """A pretrained model in a folder or on the hub."""

    # A model from scratch is too small to gain from bf16, compiling or several devices. Its warm
    # start trains even the weights that PPO freezes, so checkpoints hold all of them.
    from_scratch = False

    def __init__(self, backbone: BackboneConfig) -> None:
        self.backbone, self.name = backbone, backbone.name

    def conventions(self) -> Conventions:
        """An exported policy has its run's conventions. Any other model gets the defaults."""
        if path := self.file(EXPORTED):
            try:
                return Conventions(**json.loads(Path(path).read_bytes()))
            except (ValueError, TypeError) as error:
                raise UserError(f"{path} is damaged; export the run again") from error
        # An export of format 1 is known by its prompts, which a mix has in a file for each task.
        files = self.file("prompts.json"), *Path(self.name).expanduser().glob("prompts-*.json")
        exported = any(b'"window":' in Path(file).read_bytes() for file in files if file)
        return Conventions.of_format_1() if exported else Conventions()

    def open(
        self, cells: int, conventions: Conventions, samples: Samples
    ) -> tuple[Family, Conventions]:
        """Read the config and processor, but no weights. Also returns the completed conventions."""
        with self._reading():
            config = AutoConfig.from_pretrained(self._location, trust_remote_code=False)
            if not (family := FAMILIES.get(config.model_type)):
                raise UserError(
                    f"model {self.name!r} is a {config.model_type}; use a Qwen2.5-VL or a SmolVLM"
                )
            processor = family.processor_class.from_pretrained(self._location)
        if not processor.chat_template:
            raise UserError(f"model {self.name!r} has no chat template")
        return family(config, processor, self.backbone.image_size, cells), conventions

    def load(self, family: Family) -> Any:
        """The model on the host, in its stored dtype. The weights to train require gradients."""
        model = self._read(family, attn_implementation=dict(family.attention))
        if self.backbone.lora_rank:
            add_adapters(model, family, self.backbone.lora_rank)
        for parameter in family.vision_parameters(model):
            parameter.requires_grad_(self.backbone.train_vision)
        family.tune(model)
        return model.train()  # as Lightning expects; packed attention has no dropout

    def check_weights(self) -> str:
        """Check that the weights can be reached, without loading them."""
        config = try_to_load_from_cache(self.name, "config.json") if self._on_hub else None
        folder = Path(config).parent if isinstance(config, str) else Path(self._location)
        if not any(folder.glob("*.safetensors")):
            if not self._on_hub:
                raise UserError(f"{folder} holds no *.safetensors; copy the model's weights there")
            try:
                get_safetensors_metadata(self.name)
            except Exception as error:  # the hub's client has no one base class
                raise UserError(
                    f"cannot reach the weights of {self.name} ({type(error).__name__}); run `hf "
                    "auth login`, or download it and give its folder as model.backbone.name"
                ) from error
        return f"{self.name} can be loaded"

    def _read(self, family: Family, **options: Any) -> Any:
        with self._reading():
            loaded: Any = AutoModelForImageTextToText.from_pretrained(
                self._location, dtype="auto", output_loading_info=True, **options
            )
        if missing := loaded[1]["missing_keys"]:
            raise UserError(f"model {self.name!r} has no weights for {min(missing)}")
        return loaded[0]

    @property
    def _on_hub(self) -> bool:
        return not Path(self.name).expanduser().is_dir()

    @property
    def _location(self) -> str:
        if self._on_hub and self.name.startswith((".", "/", "~")):
            raise UserError(f"there is no model folder at {self.name} (model.backbone.name)")
        return os.path.expanduser(self.name)

    def file(self, name: str) -> str | None:
        """The path of one of the model's files, if it has that one."""
        if self.from_scratch or self.name == PAPER_MODEL:  # known without asking the hub
            return None
        with suppress(OSError, ValueError):  # `open` reports a model that cannot be read at all
            return cached_file(self._location, name)
        return None

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except (OSError, ValueError, SafetensorError) as error:
            raise UserError(
                f"cannot load model {self.name!r} (model.backbone.name) from a folder or the hub: "
                + str(error).strip().partition("\n")[0]
            ) from error


class TinySource(Source):
    """`tiny`, whose tokenizer and colour statistics are fitted to samples of its tasks."""

    from_scratch = True

    def open(
        self, cells: int, conventions: Conventions, samples: Samples
    ) -> tuple[Family, Conventions]:
        patterns = conventions.token_patterns or token_patterns(samples.moves, samples.words)
        state = conventions.processor_state or fit_processor_state(samples, patterns)
        processor = tiny_processor(state, patterns)
        family = Qwen(tiny_config(processor.tokenizer), processor, self.backbone.image_size, cells)
        return family, replace(conventions, token_patterns=patterns, processor_state=state)

    def check_weights(self) -> str:
        return "tiny needs no download"

    def _read(self, family: Family, **options: Any) -> Any:
        return AutoModelForImageTextToText.from_config(
            family.config, dtype=torch.float32, **options
        )


def source_of(backbone: BackboneConfig) -> Source:
    return (TinySource if backbone.name == "tiny" else Source)(backbone)

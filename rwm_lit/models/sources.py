"""Where a model comes from: a folder or the hub, or random weights for `tiny`."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import torch
from huggingface_hub import get_safetensors_metadata, try_to_load_from_cache
from safetensors import SafetensorError, safe_open
from transformers import AutoConfig, AutoModelForImageTextToText
from transformers.utils.hub import cached_file

from rwm_lit.config import BackboneConfig
from rwm_lit.errors import UserError
from rwm_lit.models.conventions import EXPORTED, Conventions
from rwm_lit.models.family import Family
from rwm_lit.models.lora import Factors, adapted_layers, add_adapters, take_adapter
from rwm_lit.models.packed_family import family_of, register_family
from rwm_lit.models.processors import load_processor
from rwm_lit.models.qwen import Qwen2VL, Qwen3VL, Qwen25VL
from rwm_lit.models.size import PAPER_MODEL
from rwm_lit.models.smolvlm import SmolVLM
from rwm_lit.models.tiny import (
    Samples,
    fit_processor_state,
    tiny_config,
    tiny_processor,
    token_patterns,
)
from rwm_lit.utils.hub_kernels import bitsandbytes

register_family("qwen2_vl", Qwen2VL)
register_family("qwen2_5_vl", Qwen25VL)
register_family("qwen3_vl", Qwen3VL)
register_family("idefics3", SmolVLM)
register_family("smolvlm", SmolVLM)

ADAPTER_CONFIG = "adapter_config.json"
PROCESSOR_FILES = (
    "processor_config.json",
    "preprocessor_config.json",
    "video_preprocessor_config.json",
)


class Source:
    """A pretrained model in a folder or on the hub. That may be a PEFT adapter, or hold one."""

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
            config = AutoConfig.from_pretrained(self.base._location, trust_remote_code=False)
            if type(config) not in AutoModelForImageTextToText._model_mapping:
                raise UserError(
                    f"model {self.name!r} is a {config.model_type}, which does not read images"
                )
            processor = load_processor(self._processor_source._location, config)
        with self.refusing():
            family = family_of(config.model_type)(
                config, processor, self.backbone.image_size, cells
            )
            family.check()
            self._check_adapter(self._adapter or {})
        return family, conventions

    def load(self, family: Family) -> Any:
        """The model on the host, in its stored dtype. The weights to train require gradients."""
        options = (
            {"attn_implementation": dict(cast(Any, family).attention)} if family.packed else {}
        )
        model, rank, start = (
            self._read(family, **options),
            self.backbone.lora_rank,
            cast(Factors, {}),
        )
        model.on_base_weights = not self._adapter  # so an export's adapter needs only the base
        if self._adapter:
            start, whole = take_adapter(model, adapted_layers(family) if rank else ())
            model.on_base_weights = whole and self.base is not self
        if rank:
            add_adapters(model, family, rank, start)
        for parameter in family.vision_parameters(model):
            parameter.requires_grad_(self.backbone.train_vision)
        family.prepare(model)
        return model

    @cached_property
    def base(self) -> Source:
        """The model that a lone adapter names. Anything else is its own base."""
        if not self._adapter or self.file("config.json"):
            return self
        if not (name := self._adapter.get("base_model_name_or_path")):
            raise UserError(f"the adapter in {self.name} names no base_model_name_or_path")
        return Source(replace(self.backbone, name=name))

    def processor_files(self) -> dict[str, str]:
        paths = {name: self._processor_source.file(name) for name in PROCESSOR_FILES}
        return {name: path for name, path in paths.items() if path}

    @contextmanager
    def refusing(self) -> Iterator[None]:
        """Whatever a model's processor, template or code raises as it is tried becomes one line."""
        try:
            yield
        except MemoryError, torch.OutOfMemoryError:
            raise
        except Exception as error:
            cause = str(error).strip().partition("\n")[0]
            if not isinstance(error, UserError):
                cause = f"trying it raised {type(error).__name__}: {cause}"
            raise UserError(f"model {self.name!r} cannot be used: {cause}") from error

    def check_weights(self) -> str:
        """Check that the weights can be reached, without loading them."""
        if self.base is not self:
            return self.base.check_weights()
        if not self._weight_files():
            if not self._on_hub:
                raise UserError(
                    f"{self._location} holds no *.safetensors; copy the model's weights there"
                )
            try:
                get_safetensors_metadata(self.name)
            except Exception as error:  # the hub's client has no one base class
                raise UserError(
                    f"cannot reach the weights of {self.name} ({type(error).__name__}); run `hf "
                    "auth login`, or download it and give its folder as model.backbone.name"
                ) from error
        return f"{self.name} can be loaded"

    def fingerprint(self) -> str | None:
        """A digest of each stored tensor's first row, however the files divide them.

        It is None for a model that has no such files here.
        """
        rows = {}
        for path in {file for source in (self, self.base) for file in source._weight_files()}:
            with self._reading(), safe_open(path, "pt") as tensors:
                for name in tensors.keys():  # noqa: SIM118
                    if (stored := tensors.get_slice(name)).get_shape():
                        rows[name] = hashlib.sha256(stored[:1].float().numpy()).hexdigest()
        return hashlib.sha256(repr(sorted(rows.items())).encode()).hexdigest() if rows else None

    def _weight_files(self) -> list[Path]:
        """Those that are on this machine."""
        folder = Path(self._location)
        if self._on_hub:
            with self._reading():
                own = "config.json" if self.base is self else ADAPTER_CONFIG
                config = try_to_load_from_cache(self.name, own)
            folder = Path(config).parent if isinstance(config, str) else folder
        return list(folder.glob("*.safetensors"))

    def _check_adapter(self, adapter: Mapping[str, Any]) -> None:
        most = max([adapter.get("r", 0), *(adapter.get("rank_pattern") or {}).values()])
        if most > (self.backbone.lora_rank or most):
            raise UserError(
                f"its adapter has rank {most}; set model.backbone.lora_rank to at least that, or "
                "to null to merge it"
            )
        if adapter.get("use_dora"):
            raise UserError("transformers cannot load its DoRA adapter; merge that with peft first")

    def _read(self, family: Family, **options: Any) -> Any:
        if self._adapter:
            bitsandbytes()  # before peft imports it
        dtype = torch.float32 if self._adapter else "auto"  # or merging would round it away
        with self._reading():
            loaded: Any = AutoModelForImageTextToText.from_pretrained(
                self._location,
                dtype=dtype,
                output_loading_info=True,
                trust_remote_code=False,
                **options,
            )
        if missing := loaded[1]["missing_keys"]:
            raise UserError(f"model {self.name!r} has no weights for {min(missing)}")
        if self._adapter and (unused := loaded[1]["unexpected_keys"]):
            raise UserError(f"the adapter in {self.name} does not fit its model at {min(unused)}")
        return loaded[0]

    @cached_property
    def _adapter(self) -> dict[str, Any] | None:
        with self._reading():
            path = self.file(ADAPTER_CONFIG)
            return cast(dict[str, Any], json.loads(Path(path).read_bytes())) if path else None

    @property
    def _processor_source(self) -> Source:
        """A lone adapter may bring a processor of its own."""
        return self if self.base is self or any(map(self.file, PROCESSOR_FILES)) else self.base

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
        except (OSError, ValueError, SafetensorError, ImportError, TypeError) as error:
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
        family = Qwen25VL(
            tiny_config(processor.tokenizer), processor, self.backbone.image_size, cells
        )
        return family, replace(conventions, token_patterns=patterns, processor_state=state)

    def check_weights(self) -> str:
        return "tiny needs no download"

    def fingerprint(self) -> None:
        return None

    def _read(self, family: Family, **options: Any) -> Any:
        return AutoModelForImageTextToText.from_config(
            family.config, dtype=torch.float32, **options
        )


def source_of(backbone: BackboneConfig) -> Source:
    return (TinySource if backbone.name == "tiny" else Source)(backbone)

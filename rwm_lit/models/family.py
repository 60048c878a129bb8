"""What is known of a model without its weights. Here, that is what holds for any model."""

import copy
import math
import shutil
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from transformers import AutoModelForImageTextToText

from rwm_lit.episode import Frame, Picture, Prompt
from rwm_lit.errors import UserError

ImageSize = tuple[int, int]  # height and width, in pixels
TOKEN_TYPES = "token_type_ids", "mm_token_type_ids"
PER_TOKEN = "input_ids", "attention_mask", *TOKEN_TYPES
PROBE_SIZE = 64, 64


def scaled(frame: Frame, size: ImageSize) -> Frame:
    return np.array(Image.fromarray(frame).resize(size[::-1], Image.Resampling.BICUBIC))


def fitted(shape: ImageSize, side: int) -> ImageSize:
    """The whole-number shape of about this aspect ratio, whose area is at most `side` squared."""
    rows = min(max(1, round(side * math.sqrt(shape[0] / shape[1]))), side**2)
    return rows, max(1, min(side**2 // rows, round(rows * shape[1] / shape[0])))


class Family:
    """A config and a processor. It takes the general path, through transformers' own code."""

    unscaled: ClassVar[dict[str, Any]] = {}  # makes the processor leave a scaled frame as it is
    packed = False  # whether it takes the packed path
    legacy = False  # it serves a run of format 1, which squeezed every frame into a square

    def __init__(self, config: Any, processor: Any, image_size: int | None, cells: int) -> None:
        self.config, self.processor, self.image_size = config, processor, image_size
        self.text_config, self._blank = config.get_text_config(), cache(self._process_blank)

    def size(self, picture: Picture) -> ImageSize:
        """The size that a picture is scaled to, which keeps its aspect ratio."""
        return fitted(picture.shape, self.image_size) if self.image_size else picture.shape

    def scaled(self, picture: Picture) -> Frame:
        return scaled(picture.frame, self.size(picture))

    def tokens(self, size: ImageSize) -> int:
        """How many tokens of an image's features there are."""
        ids = self.image_ids(size)
        return max(map(ids.count, set(ids)))

    def image_ids(self, size: ImageSize) -> list[int]:
        """The tokens that the processor puts in place of an image's placeholder."""
        return list(self._blank(size)["input_ids"][0])

    def process(self, texts: Sequence[str], images: Any, **options: Any) -> Any:
        return self.processor(text=[*texts], images=images, add_special_tokens=False, **options)

    def stock_inputs(
        self, rows: Sequence[Prompt], frames: Sequence[Frame], left: bool = False
    ) -> dict[str, Tensor]:
        """The model's inputs for rows of tokens, padded, and the scaled frames of their images."""
        lengths = torch.tensor([len(row.ids) for row in rows])
        real = torch.arange(int(lengths.max())) < lengths[:, None]
        real = real.flip(1) if left else real
        ids = torch.zeros(real.shape, dtype=torch.long).fill_(rows[0].ids[0])
        ids[real] = torch.tensor([token for row in rows for token in row.ids])
        inputs, probe = {"input_ids": ids, "attention_mask": real.long()}, self._probe
        for name in probe.keys() & TOKEN_TYPES:
            pairs = set(zip(probe["input_ids"][0], probe[name][0], strict=True))
            inputs[name] = sum((kind * (ids == token) for token, kind in pairs if kind), ids * 0)
        if frames:
            # Each image goes alone. Some processors cut a lone image otherwise than one of several,
            # and a later turn must not change the tokens of an earlier one.
            alone = [self.processor.image_token] * len(frames), [[frame] for frame in frames]
            found = self.process(*alone, **self.unscaled).items()
            inputs |= {k: torch.as_tensor(np.asarray(x)) for k, x in found if k not in PER_TOKEN}
        return inputs

    def check(self) -> None:
        """Refuse a model that cannot work, from its config and processor alone."""
        needs = {
            "a chat template": self.processor.chat_template,
            "a decoder without an encoder": not self.config.is_encoder_decoder,
            "a placeholder for images": getattr(self.processor, "image_token", None),
            "a fast tokenizer": hasattr(self.processor.tokenizer, "backend_tokenizer"),
            "weights that are not quantized": not getattr(self.config, "quantization_config", None),
        }
        if missing := [need for need, met in needs.items() if not met]:
            raise UserError(f"it needs {missing[0]}")
        model = self.skeleton
        if not (hasattr(model, "lm_head") and hasattr(model.get_decoder(), "layers")):
            raise UserError("it needs an lm_head over a stack of text layers")
        if self.tokens(self.probe_size) < 2 and "cross_attention_mask" in self._probe:
            raise UserError("it reads images by cross-attention, and not as tokens")

    def check_length(self, tokens: int) -> None:
        if tokens > (most := getattr(self.text_config, "max_position_embeddings", math.inf)):
            raise UserError(
                f"an episode's context can reach {tokens:,} tokens, and the model has {most:,} "
                "positions; set model.window, or lower the limits on replies or the image size"
            )

    def verify_pixels(self, picture: Picture) -> None:
        """On the general path, the processor makes the pixels itself."""

    def logits(self, raw: Tensor) -> Tensor:
        """What the stock model does to its head's output."""
        config = self.text_config
        if cap := getattr(config, "final_logit_softcapping", None):
            raw = (raw / cap).tanh() * cap
        scale = (getattr(config, "logit_scale", 1) or 1) / getattr(config, "logits_scaling", 1)
        return raw if scale == 1 else raw * scale

    def save_processor(self, folder: Path, files: Mapping[str, str]) -> None:
        """`files` are the source's processor files. Unlike `save_pretrained`, they cover videos."""
        self.processor.save_pretrained(folder)
        (folder / "processor_config.json").unlink()
        for name, path in files.items():
            shutil.copyfile(path, folder / name)

    def prepare(self, model: Any) -> None:
        """Make a loaded model ready. Dropout is off, so that loss and sampler agree."""
        model.eval()

    @cached_property
    def skeleton(self) -> Any:
        """The model without weights."""
        with torch.device("meta"):
            return AutoModelForImageTextToText.from_config(copy.deepcopy(self.config))

    @cached_property
    def text_path(self) -> str:
        decoder = self.skeleton.get_decoder()
        return str(next(k for k, module in self.skeleton.named_modules() if module is decoder))

    def text_blocks(self, model: nn.Module) -> Any:
        return model.get_submodule(f"{self.text_path}.layers")

    def vision_blocks(self, model: nn.Module) -> Any:
        return self._vision_blocks_path and model.get_submodule(self._vision_blocks_path)

    def vision_parameters(self, model: nn.Module) -> list[nn.Parameter]:
        """All that are neither the text model's nor the head's."""
        text = f"{self.text_path}.", "lm_head."
        return [p for name, p in model.named_parameters() if not name.startswith(text)]

    @property
    def patches_per_token(self) -> int:
        vision = getattr(self.config, "vision_config", None)
        colours = 3 * np.prod(np.broadcast_to(getattr(vision, "patch_size", 16), 2))
        colours *= getattr(vision, "temporal_patch_size", 1)
        patches = np.size(self._probe.get("pixel_values", ())) / colours
        return max(1, round(patches / self.tokens(self.probe_size)))

    @property
    def probe_size(self) -> ImageSize:
        """That of a square frame."""
        return (self.image_size, self.image_size) if self.image_size else PROBE_SIZE

    @property
    def _probe(self) -> Any:
        return self._blank(self.probe_size)

    @cached_property
    def _vision_blocks_path(self) -> str:
        """The longest stack of layers outside the text model, if there is one."""
        stacks = {
            name: len(module)
            for name, module in self.skeleton.named_modules()
            if isinstance(module, nn.ModuleList) and not name.startswith(f"{self.text_path}.")
        }
        return max(stacks, key=stacks.__getitem__, default="")

    def _process_blank(self, size: ImageSize) -> Any:
        blank = np.zeros((*size, 3), np.uint8)
        return self.process([self.processor.image_token], [blank], **self.unscaled)

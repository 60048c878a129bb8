"""The SmolVLM family. SmolVLM2 treats still images as the first SmolVLM (Idefics3) does."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from torch import Tensor

from rwm_lit.episode import Frame, Picture
from rwm_lit.models.family import ImageSize
from rwm_lit.models.packed_family import PackedFamily


class SmolVLM(PackedFamily):
    def __init__(self, config: Any, processor: Any, image_size: int | None, cells: int) -> None:
        super().__init__(config, processor, image_size, cells)
        # As published, the processor enlarges every image to 2,048 pixels and cuts it into 17.
        images = processor.image_processor
        images.do_image_splitting = False
        images.size = {"longest_edge": self.image_size}
        images.max_image_size = {"longest_edge": self.image_size}
        processor.image_seq_len = self.image_side**2

    @property
    def token_pixels(self) -> int:
        return int(self.config.vision_config.patch_size * self.config.scale_factor)

    def size(self, picture: Picture) -> ImageSize:
        return self.image_size, self.image_size

    def scaled(self, picture: Picture) -> Frame:
        """Its tower takes only squares, so other shapes are padded with black."""
        if self.legacy:
            return super().scaled(picture)
        image = Image.fromarray(picture.frame)
        return np.array(
            ImageOps.pad(image, self.size(picture), Image.Resampling.BICUBIC, centering=(0, 0))
        )

    def encode(self, model: Any, frames: Tensor) -> Tensor:
        pixels = self.pixels(frames)
        features: Tensor = model.model.connector(model.model.vision_model(pixels).last_hidden_state)
        return features

    def save_processor(self, folder: Path, files: Mapping[str, str]) -> None:
        self.processor.image_processor.resample = Image.Resampling.BICUBIC
        self.processor.save_pretrained(folder)

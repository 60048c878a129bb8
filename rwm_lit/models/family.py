"""What differs between model families."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from PIL import Image
from torch import Tensor, nn

from rwm_lit.episode import Frame
from rwm_lit.errors import UserError


class Family(ABC):
    """One model's config and processor, set up for square images of one size. It has no weights."""

    processor_class: ClassVar[Any]
    attention: ClassVar[dict[str, str]]  # the implementation for each part of the config
    text_path: ClassVar[str]
    vision_paths: ClassVar[tuple[str, ...]]

    def __init__(self, config: Any, processor: Any, image_size: int | None, cells: int) -> None:
        self.config, self.processor = config, processor
        self.image_size = image_size or cells * self.token_pixels
        self.image_side, spare = divmod(self.image_size, self.token_pixels)
        if spare:
            raise UserError(
                f"model.backbone.image_size is {image_size}; "
                f"this model needs a multiple of {self.token_pixels}"
            )

    def scaled(self, frame: Frame) -> Frame:
        size = self.image_size, self.image_size
        return np.array(Image.fromarray(frame).resize(size, Image.Resampling.BICUBIC))

    def pixels(self, frames: Sequence[Frame]) -> Tensor:
        """The processor's pixel values, one entry of the first axis for each frame."""
        values: Tensor = self.processor.image_processor(
            [self.scaled(frame) for frame in frames],
            do_resize=False,
            input_data_format="channels_last",
            return_tensors="pt",
        )["pixel_values"]
        return self._by_frame(values, len(frames))

    def vision_parameters(self, model: nn.Module) -> list[nn.Parameter]:
        return [p for path in self.vision_paths for p in model.get_submodule(path).parameters()]

    @property
    @abstractmethod
    def token_pixels(self) -> int:
        """The side of the square that one image token covers."""

    @abstractmethod
    def image_offsets(self) -> Tensor:
        """Each image token's position, counted from the image's start: [axes, image tokens]."""

    @abstractmethod
    def position_ids(self, positions: Tensor) -> Tensor:
        """[axes, tokens] in the shape that the text model takes."""

    @abstractmethod
    def encode(self, model: Any, pixels: Tensor) -> Tensor:
        """The vision tower: [images, ...] to [images, image tokens, width]."""

    @abstractmethod
    def _by_frame(self, values: Tensor, frames: int) -> Tensor: ...

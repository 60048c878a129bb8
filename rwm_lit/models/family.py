"""What differs between model families."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from rwm_lit.episode import Frame
from rwm_lit.errors import UserError


def scaled(frame: Frame, size: int) -> Frame:
    return np.array(Image.fromarray(frame).resize((size, size), Image.Resampling.BICUBIC))


class Family(ABC):
    """One model's config and processor, set up for square images of one size. It has no weights."""

    processor_class: ClassVar[Any]
    attention: ClassVar[dict[str, str]]  # the implementation for each part of the config
    text_path: ClassVar[str]
    vision_paths: ClassVar[tuple[str, ...]]
    vision_blocks_path: ClassVar[str]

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
        return scaled(frame, self.image_size)

    def pixels(self, frames: Tensor) -> Tensor:
        """What the processor makes of [images, height, width, 3] bytes, but on their device.

        The processor itself takes 26 ms for one image of the paper's size.
        """
        images = self.processor.image_processor
        mean, std = (
            torch.tensor(x).to(frames.device) for x in (images.image_mean, images.image_std)
        )
        return self._arrange((frames / (1 / images.rescale_factor) - mean) / std)

    def verify_pixels(self, frame: Frame) -> None:
        """Check `pixels` against the model's own processor."""
        frame = self.scaled(frame)
        theirs = self.processor.image_processor(
            [frame], do_resize=False, input_data_format="channels_last", return_tensors="pt"
        )["pixel_values"].flatten()
        ours = self.pixels(torch.from_numpy(frame)[None]).flatten()
        if ours.shape != theirs.shape or not torch.allclose(ours, theirs, atol=1e-5):
            raise UserError("the model's image processor does more than rescale and normalize")

    @property
    def patches_per_token(self) -> int:
        return int(self.token_pixels // self.config.vision_config.patch_size) ** 2

    @abstractmethod
    def save_processor(self, folder: Path) -> None:
        """Save a stock processor that scales a square frame as `scaled` does."""

    def tune(self, model: Any) -> None:  # noqa: B027
        """Swap slow layers for equal ones."""

    def text_blocks(self, model: nn.Module) -> Any:
        return model.get_submodule(f"{self.text_path}.layers")

    def vision_blocks(self, model: nn.Module) -> Any:
        return model.get_submodule(self.vision_blocks_path)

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
        """Reshape [axes, tokens] to what the text model takes."""

    @abstractmethod
    def encode(self, model: Any, pixels: Tensor) -> Tensor:
        """The vision tower: [images, ...] to [images, image tokens, width]."""

    @abstractmethod
    def _arrange(self, colours: Tensor) -> Tensor:
        """From [images, height, width, 3] to the layout that the tower takes."""

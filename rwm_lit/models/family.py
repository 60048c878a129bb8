"""What differs between model families."""

import math
from abc import ABC, abstractmethod
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from rwm_lit.episode import Frame, Picture
from rwm_lit.errors import UserError

ImageSize = tuple[int, int]  # height and width, in pixels


def scaled(frame: Frame, size: ImageSize) -> Frame:
    return np.array(Image.fromarray(frame).resize(size[::-1], Image.Resampling.BICUBIC))


def fitted(shape: ImageSize, side: int) -> ImageSize:
    """The whole-number shape of about this aspect ratio, whose area is at most `side` squared."""
    rows = min(max(1, round(side * math.sqrt(shape[0] / shape[1]))), side**2)
    return rows, max(1, min(side**2 // rows, round(rows * shape[1] / shape[0])))


class Family(ABC):
    """A model's config and processor, and the size that images get. It has no weights."""

    processor_class: ClassVar[Any]
    attention: ClassVar[dict[str, str]]  # the implementation for each part of the config
    text_path: ClassVar[str]
    vision_paths: ClassVar[tuple[str, ...]]
    vision_blocks_path: ClassVar[str]

    unscaled: ClassVar[dict[str, Any]] = {}  # makes the processor leave a scaled frame as it is
    axes: ClassVar[int] = 1  # of a token's position
    legacy = False  # it serves a run of format 1, which squeezed every frame into a square

    def __init__(self, config: Any, processor: Any, image_size: int | None, cells: int) -> None:
        self.config, self.processor, self._by_cells = config, processor, image_size is None
        self.positions = cache(self._positions)
        self.image_size = image_size or cells * self.token_pixels
        self.image_side, spare = divmod(self.image_size, self.token_pixels)
        if spare:
            raise UserError(
                f"model.backbone.image_size is {image_size}; "
                f"this model needs a multiple of {self.token_pixels}"
            )

    def size(self, picture: Picture) -> ImageSize:
        """The size that the model sees a picture at, which keeps its aspect ratio."""
        rows, columns = fitted((1, 1) if self.legacy else picture.shape, self.image_side)
        if picture.cell_pixels and self._by_cells:
            rows, columns = (side // picture.cell_pixels for side in picture.shape)
        return rows * self.token_pixels, columns * self.token_pixels

    def scaled(self, picture: Picture) -> Frame:
        return scaled(picture.frame, self.size(picture))

    def tokens(self, size: ImageSize) -> int:
        """How many features the tower makes of an image."""
        return size[0] * size[1] // self.token_pixels**2

    def image_ids(self, size: ImageSize) -> list[int]:
        """The tokens that the processor puts in place of an image's placeholder."""
        blank, token = np.zeros((*size, 3), np.uint8), str(self.processor.image_token)
        return list(
            self.processor(text=[token], images=[blank], add_special_tokens=False)["input_ids"][0]
        )

    def _positions(self, size: ImageSize) -> tuple[Tensor, Tensor]:
        """Each image token's offsets, and how far it moves the position on: only the last does."""
        offsets = self.image_offsets(*(side // self.token_pixels for side in size))
        advance = torch.zeros(offsets.shape[1], dtype=torch.long)
        advance[-1] = offsets.max() + 1
        return offsets, advance

    def pixels(self, frames: Tensor) -> Tensor:
        """What the processor makes of [images, height, width, 3] bytes, but on their device.

        The processor itself takes 26 ms for one image of the paper's size.
        """
        images = self.processor.image_processor
        mean, std = (
            torch.tensor(x).to(frames.device) for x in (images.image_mean, images.image_std)
        )
        return self._arrange((frames / (1 / images.rescale_factor) - mean) / std)

    def verify_pixels(self, picture: Picture) -> None:
        """Check `pixels` against the model's own processor."""
        frame = self.scaled(picture)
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

    def check_length(self, tokens: int) -> None:
        if tokens > (most := self.config.get_text_config().max_position_embeddings):
            raise UserError(
                f"an episode's context can reach {tokens:,} tokens, and the model has {most:,} "
                "positions; set model.window, or lower the limits on replies or the image size"
            )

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
    def image_offsets(self, rows: int, columns: int) -> Tensor:
        """Each image token's position, counted from the image's start: [axes, image tokens]."""

    @abstractmethod
    def position_ids(self, positions: Tensor) -> Tensor:
        """Reshape [axes, tokens] to what the text model takes."""

    @abstractmethod
    def encode(self, model: Any, frames: Tensor) -> Tensor:
        """The vision tower: scaled frames of one size to [images, image tokens, width]."""

    @abstractmethod
    def _arrange(self, colours: Tensor) -> Tensor:
        """From [images, height, width, 3] to the layout that the tower takes."""

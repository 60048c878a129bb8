"""What a family supplies to take the packed path, and the registry of such families."""

from abc import ABC, abstractmethod
from functools import cache
from importlib.metadata import entry_points
from typing import Any, ClassVar

import torch
from torch import Tensor

from rwm_lit.episode import Picture
from rwm_lit.errors import UserError
from rwm_lit.models.attention import PACKED
from rwm_lit.models.family import Family, ImageSize, fitted

FAMILIES: dict[str, type[Family]] = {}  # by a config's `model_type`
ENTRY_POINTS = "rwm_lit.families"


def register_family(model_type: str, family: type[Family]) -> None:
    """Models whose config has this `model_type` get this adapter from now on."""
    FAMILIES[model_type] = family


def family_of(model_type: str) -> type[Family]:
    """An installed package's family comes first. A model without one takes the general path."""
    for entry in entry_points(group=ENTRY_POINTS, name=model_type):
        register_family(model_type, entry.load())
    return FAMILIES.get(model_type, Family)


class PackedFamily(Family, ABC):
    image_size: int
    attention: ClassVar[dict[str, str]] = {"": "sdpa", "text_config": PACKED}  # by part
    axes: ClassVar[int] = 1  # of a token's position

    def __init__(self, config: Any, processor: Any, image_size: int | None, cells: int) -> None:
        super().__init__(config, processor, image_size, cells)
        self._by_cells, self.positions = image_size is None, cache(self._positions)
        self.image_side = max(1, round(image_size / self.token_pixels)) if image_size else cells
        self.image_size = self.image_side * self.token_pixels
        # A packed layout lets each token see all of its past, and knows no sliding window.
        kinds = getattr(self.text_config, "layer_types", None)
        self.packed = (
            set(kinds) == {"full_attention"}
            if kinds
            else not getattr(self.text_config, "sliding_window", None)
        )

    @property
    @abstractmethod
    def token_pixels(self) -> int:
        """The side of the square that one image token covers."""

    @abstractmethod
    def encode(self, model: Any, frames: Tensor) -> Tensor:
        """The vision tower: scaled frames of one size to [images, image tokens, width]."""

    def arrange(self, colours: Tensor) -> Tensor:
        """From [images, height, width, 3] to the layout that the tower takes."""
        return colours.permute(0, 3, 1, 2).contiguous()

    def image_offsets(self, rows: int, columns: int) -> Tensor:
        """Each image token's position, counted from the image's start: [axes, image tokens]."""
        return torch.arange(rows * columns)[None]

    def text_inputs(
        self, embeddings: Tensor, ids: Tensor, positions: Tensor, features: Tensor | None
    ) -> dict[str, Any]:
        """The text model's arguments. `positions` is [axes, tokens]."""
        if features is not None:
            embeddings = embeddings.masked_scatter(
                ids[:, None] == self.config.image_token_id, features
            )
        positions = positions[:, None] if self.axes > 1 else positions
        return {"inputs_embeds": embeddings[None], "position_ids": positions}

    def size(self, picture: Picture) -> ImageSize:
        rows, columns = fitted((1, 1) if self.legacy else picture.shape, self.image_side)
        if picture.cell_pixels and self._by_cells:
            rows, columns = (side // picture.cell_pixels for side in picture.shape)
        return rows * self.token_pixels, columns * self.token_pixels

    def tokens(self, size: ImageSize) -> int:
        return size[0] * size[1] // self.token_pixels**2

    @property
    def patches_per_token(self) -> int:
        return int(self.token_pixels // self.config.vision_config.patch_size) ** 2

    def pixels(self, frames: Tensor) -> Tensor:
        """What the processor makes of [images, height, width, 3] bytes, but on their device.

        The processor itself takes 26 ms for one image of the paper's size.
        """
        images = self.processor.image_processor
        mean, std = (
            torch.tensor(x).to(frames.device) for x in (images.image_mean, images.image_std)
        )
        return self.arrange((frames / (1 / images.rescale_factor) - mean) / std)

    def verify_pixels(self, picture: Picture) -> None:
        """Check `pixels` against the model's own processor."""
        frame = self.scaled(picture)
        theirs = self.processor.image_processor(
            [frame], do_resize=False, input_data_format="channels_last", return_tensors="pt"
        )["pixel_values"].flatten()
        ours = self.pixels(torch.from_numpy(frame)[None]).flatten()
        if ours.shape != theirs.shape or not torch.allclose(ours, theirs, atol=1e-5):
            raise UserError("the model's image processor does more than rescale and normalize")

    def _positions(self, size: ImageSize) -> tuple[Tensor, Tensor]:
        """Each image token's offsets, and how far it moves the position on: only the last does."""
        offsets = self.image_offsets(*(side // self.token_pixels for side in size))
        advance = torch.zeros(offsets.shape[1], dtype=torch.long)
        advance[-1] = offsets.max() + 1
        return offsets, advance

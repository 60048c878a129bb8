"""The Qwen2.5-VL family."""

from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention as sdpa
from transformers import Qwen2_5_VLProcessor, vision_utils

from rwm_lit.models.attention import PACKED, Segments
from rwm_lit.models.family import Family, ImageSize


class StillImageProcessor(Qwen2_5_VLProcessor):
    """Qwen's own processor without its video part, which would need torchvision.

    transformers reads a processor's parts from the signature of `__init__`.
    """

    def __init__(
        self, image_processor: Any, tokenizer: Any, chat_template: str | None = None, **_: Any
    ) -> None:
        super().__init__(image_processor, tokenizer, chat_template=chat_template)  # type: ignore[no-untyped-call]


class Qwen(Family):
    processor_class = StillImageProcessor
    attention: ClassVar = {"": "sdpa", "text_config": PACKED, "vision_config": PACKED}
    axes = 3
    unscaled: ClassVar = {"do_resize": False, "input_data_format": "channels_last"}
    text_path = "model.language_model"
    vision_paths = ("model.visual",)
    vision_blocks_path = "model.visual.blocks"

    @property
    def token_pixels(self) -> int:
        vision = self.config.vision_config
        return int(vision.patch_size * vision.spatial_merge_size)

    def image_ids(self, size: ImageSize) -> list[int]:
        return [int(self.config.image_token_id)] * self.tokens(size)

    def image_offsets(self, rows: int, columns: int) -> Tensor:
        index = torch.arange(rows * columns)
        return torch.stack([index * 0, index // columns, index % columns])

    def position_ids(self, positions: Tensor) -> Tensor:
        return positions[:, None]

    def encode(self, model: Any, frames: Tensor) -> Tensor:
        """All images are one size, so one image's geometry is repeated and nothing loops."""
        tower, device, pixels = model.model.visual, frames.device, self.pixels(frames)
        images, patches = pixels.shape[:2]
        merge, tokens = tower.spatial_merge_size, patches // tower.spatial_merge_size**2
        grid = torch.tensor([[1, *(side // tower.patch_size for side in frames.shape[1:3])]])
        order, bounds = vision_utils.get_vision_window_index(
            grid, merge, tower.window_size, tower.patch_size
        )
        whole = Segments([patches] * images, device)
        windows = Segments(bounds.diff().tolist() * images, device)
        # One chunk of everything switches off the tower's own loop; the layout keeps them apart.
        one_chunk = torch.tensor([0, images * patches], dtype=torch.int32)
        output = tower(
            pixels.flatten(0, 1),
            grid.expand(images, -1),
            position_ids=vision_utils.get_vision_position_ids(grid, merge)
            .repeat(images, 1)
            .to(device),
            window_index=(order + tokens * torch.arange(images)[:, None]).flatten().to(device),
            cu_seqlens=one_chunk,
            cu_window_seqlens=one_chunk,
            layout=_Windows(
                {
                    block.attn: whole if i in tower.fullatt_block_indexes else windows
                    for i, block in enumerate(tower.blocks)
                }
            ),
        )
        features: Tensor = output.pooler_output.unflatten(0, (images, tokens))
        return features

    def save_processor(self, folder: Path) -> None:
        """Part by part, so that no file names our subclass."""
        images, area = self.processor.image_processor, self.image_size**2
        images.size = {"shortest_edge": area, "longest_edge": area}
        images.save_pretrained(folder)
        self.processor.tokenizer.init_kwargs["processor_class"] = Qwen2_5_VLProcessor.__name__
        self.processor.tokenizer.chat_template = self.processor.chat_template
        self.processor.tokenizer.save_pretrained(folder)

    def tune(self, model: Any) -> None:
        if self.config.vision_config.temporal_patch_size > 1:
            model.model.visual.patch_embed.proj.__class__ = _PatchProjection

    def _arrange(self, colours: Tensor) -> Tensor:
        """One row a patch, those that will be merged together, each repeated for every frame."""
        vision = self.config.vision_config
        token = vision.spatial_merge_size, vision.patch_size
        rows, columns = (side // self.token_pixels for side in colours.shape[1:3])
        patches = (
            colours.reshape(-1, rows, *token, columns, *token, 3)
            .permute(0, 1, 4, 2, 5, 7, 3, 6)
            .flatten(1, 4)
        )
        return (
            patches[:, :, :, None].expand(-1, -1, -1, vision.temporal_patch_size, -1, -1).flatten(2)
        )


class _PatchProjection(nn.Conv3d):
    """Each input is one kernel's worth. Some torch versions convolve that very slowly."""

    def forward(self, patches: Tensor) -> Tensor:
        return nn.functional.linear(patches.flatten(1), self.weight.flatten(1))


class _Windows:
    """Each patch sees its own window, or in some layers its whole image."""

    def __init__(self, segments_by_layer: dict[Any, Segments]) -> None:
        self._segments = segments_by_layer

    def attend(self, layer: Any, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        segments = self._segments[layer]
        q, k, v = map(segments.pad, (query, key, value))
        mask = None if segments.even else segments.real[:, None, None]
        return segments.unpad(sdpa(q, k, v, mask, scale=layer.scaling))

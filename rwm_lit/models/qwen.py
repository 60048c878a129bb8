"""The Qwen-VL families: 2, 2.5 and 3."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention as sdpa
from transformers import vision_utils
from transformers.image_utils import SizeDict

from rwm_lit.models.attention import PACKED, Segments
from rwm_lit.models.family import ImageSize
from rwm_lit.models.packed_family import PackedFamily


class Qwen2VL(PackedFamily):
    attention: ClassVar = {"": "sdpa", "text_config": PACKED, "vision_config": PACKED}
    axes = 3
    unscaled: ClassVar = {"do_resize": False, "input_data_format": "channels_last"}

    def __init__(self, config: Any, processor: Any, image_size: int | None, cells: int) -> None:
        super().__init__(config, processor, image_size, cells)
        # As published, the processor would enlarge a small frame, where an export's must not.
        area = self.image_size**2
        processor.image_processor.size = SizeDict(shortest_edge=area, longest_edge=area)

    @property
    def token_pixels(self) -> int:
        vision = self.config.vision_config
        return int(vision.patch_size * vision.spatial_merge_size)

    def image_ids(self, size: ImageSize) -> list[int]:
        return [int(self.config.image_token_id)] * self.tokens(size)

    def image_offsets(self, rows: int, columns: int) -> Tensor:
        index = torch.arange(rows * columns)
        return torch.stack([index * 0, index // columns, index % columns])

    def encode(self, model: Any, frames: Tensor) -> Tensor:
        """All images are one size, so one image's geometry is repeated and nothing loops."""
        tower, device, pixels = model.model.visual, frames.device, self.pixels(frames)
        images, patches = pixels.shape[:2]
        sides = (side // self.config.vision_config.patch_size for side in frames.shape[1:3])
        grid = torch.tensor([[1, *sides]])
        positions = vision_utils.get_vision_position_ids(grid, tower.spatial_merge_size)
        output = tower(
            pixels.flatten(0, 1),
            grid.expand(images, -1),
            position_ids=positions.repeat(images, 1).to(device),
            # One chunk of everything switches off the tower's loop; the layout keeps them apart.
            cu_seqlens=torch.tensor([0, images * patches], dtype=torch.int32),
            **self._geometry(tower, grid, Segments([patches] * images, device)),
        )
        features = [output.pooler_output, *(getattr(output, "deepstack_features", None) or ())]
        return torch.unflatten(torch.cat(features, dim=1), 0, (images, -1))

    def save_processor(self, folder: Path, files: Mapping[str, str]) -> None:
        """Part by part, since the stock video processor falls back on that for images."""
        self.processor.image_processor.save_pretrained(folder)
        self.processor.tokenizer.init_kwargs["processor_class"] = type(self.processor).__name__
        self.processor.tokenizer.chat_template = self.processor.chat_template
        self.processor.tokenizer.save_pretrained(folder)

    def prepare(self, model: Any) -> None:
        super().prepare(model)
        if self.config.vision_config.temporal_patch_size > 1:
            model.model.visual.patch_embed.proj.__class__ = _PatchProjection

    def arrange(self, colours: Tensor) -> Tensor:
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

    def _geometry(self, tower: Any, grid: Tensor, images: Segments) -> dict[str, Any]:
        """The tower's further arguments, for these images of one grid."""
        return {"layout": _Windows({block.attn: images for block in tower.blocks})}


class Qwen25VL(Qwen2VL):
    def _geometry(self, tower: Any, grid: Tensor, images: Segments) -> dict[str, Any]:
        order, bounds = vision_utils.get_vision_window_index(
            grid, tower.spatial_merge_size, tower.window_size, tower.patch_size
        )
        device, whole = images.real.device, tower.fullatt_block_indexes
        windows = Segments(bounds.diff().tolist() * images.count, device)
        starts = len(order) * torch.arange(images.count)[:, None]
        return {
            "window_index": (order + starts).flatten().to(device),
            "cu_window_seqlens": torch.tensor([0, images.real.numel()], dtype=torch.int32),
            "layout": _Windows(
                {b.attn: images if i in whole else windows for i, b in enumerate(tower.blocks)}
            ),
        }


class Qwen3VL(Qwen2VL):
    """An image token's features are its embedding, and then what DeepStack adds in early layers."""

    def text_inputs(
        self, embeddings: Tensor, ids: Tensor, positions: Tensor, features: Tensor | None
    ) -> dict[str, Any]:
        if features is None:
            return super().text_inputs(embeddings, ids, positions, None)
        first, *deep = features.split(embeddings.shape[1], dim=1)
        inputs = super().text_inputs(embeddings, ids, positions, first)
        return inputs | {
            "visual_pos_masks": ids[None] == self.config.image_token_id,
            "deepstack_visual_embeds": deep,
        }

    def _geometry(self, tower: Any, grid: Tensor, images: Segments) -> dict[str, Any]:
        one_image = vision_utils.get_vision_interpolation_indices_and_weights(
            grid,
            num_grid_per_side=tower.num_grid_per_side,
            mode=tower.interpolation_mode,
            align_corners=tower.interpolation_align_corners,
            spatial_merge_size=tower.spatial_merge_size,
        )
        indices, weights = (x.to(images.real.device).repeat(images.count, 1) for x in one_image)
        own = {"interp_indices": indices, "interp_weights": weights}
        return super()._geometry(tower, grid, images) | own


class _PatchProjection(nn.Conv3d):
    """Each input is one kernel's worth. Some torch versions convolve that very slowly."""

    def forward(self, patches: Tensor) -> Tensor:
        return nn.functional.linear(patches.flatten(1), self.weight.flatten(1), self.bias)


class _Windows:
    """Each patch sees its own window, or in some layers its whole image."""

    def __init__(self, segments_by_layer: dict[Any, Segments]) -> None:
        self._segments = segments_by_layer

    def attend(self, layer: Any, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        segments = self._segments[layer]
        q, k, v = map(segments.pad, (query, key, value))
        mask = None if segments.even else segments.real[:, None, None]
        return segments.unpad(sdpa(q, k, v, mask, scale=layer.scaling))

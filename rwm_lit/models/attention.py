"""Attention over packed tokens.

Every forward pass is one packed sequence without padding. transformers hands each attention call
to `_dispatch`, and the `layout` passed to the model says which tokens see which.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention as sdpa
from transformers import AttentionInterface

from rwm_lit.errors import UserError

PACKED = "rwm_lit_packed"
UNSUPPORTED = "sliding_window", "softcap", "s_aux", "position_bias"  # by any layout
CPU_BLOCK = 512  # keys
UNFUSED_KEYS = 1024  # beyond this, the attention weights would take too much memory


class Layout(Protocol):
    def attend(self, layer: Any, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """All four tensors are [tokens, heads, width]; `layer` is the attention module."""


class Segments:
    """Moves between packed tokens and one padded row for each segment."""

    def __init__(self, lengths: Sequence[int], device: torch.device) -> None:
        sizes = torch.tensor(lengths)[:, None]
        offsets = torch.arange(max(lengths))
        real = offsets < sizes
        self.count, self.longest = real.shape
        self.even = min(lengths) == self.longest
        self.real = real.to(device)
        # Padding repeats a segment's last token, so that it is finite and masks can ignore it.
        sources = sizes.cumsum(0) - sizes + offsets.minimum(sizes - 1)
        self._sources = sources.flatten().to(device)
        self._kept = real.flatten().nonzero()[:, 0].to(device)

    def pad(self, packed: Tensor) -> Tensor:
        """[tokens, heads, ...] to [segments, heads, longest, ...]."""
        padded = packed if self.even else packed.index_select(0, self._sources)
        return torch.unflatten(padded, 0, (self.count, self.longest)).transpose(1, 2)

    def unpad(self, padded: Tensor) -> Tensor:
        flat = padded.transpose(1, 2).flatten(0, 1)
        return flat if self.even else flat.index_select(0, self._kept)


class SharedPrefix:
    """A prefix that is computed once, and sequences that each see it and their own past."""

    def __init__(self, prefix: int, rows: Sequence[int], device: torch.device) -> None:
        self._prefix, self._rows = prefix, Segments(rows, device)
        self._mask = causal_lower_right(self._rows.longest, prefix + self._rows.longest)
        # The CPU's kernel skips future blocks only in a square. Long rows repay the repeat.
        self._repeat_prefix = device.type == "cpu" and self._rows.longest > CPU_BLOCK + prefix

    def attend(self, layer: Any, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if query.is_cuda and query.dtype == torch.float32:  # no fused kernel shares fp32 keys
            key, value = (
                x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value)
            )
        sizes = [self._prefix, len(query) - self._prefix]
        prefixs, rows = zip(*(x.split(sizes) for x in (query, key, value)), strict=True)
        q0, k0, v0 = (x.transpose(0, 1)[None] for x in prefixs)
        q, k, v = map(self._rows.pad, rows)
        k, v = _behind(k0, k), _behind(v0, v)
        attend = partial(sdpa, scale=layer.scaling, enable_gqa=True)
        if query.is_cpu and query.dtype == torch.bfloat16 and k.shape[2] <= UNFUSED_KEYS:
            prefix, rest = _unfused(q0, k0, v0, layer.scaling), _unfused(q, k, v, layer.scaling)
        elif self._repeat_prefix:
            prefix, rest = attend(_behind(q0, q), k, v, is_causal=True).split(
                [self._prefix, self._rows.longest], dim=2
            )
        else:
            prefix, rest = attend(q0, k0, v0, is_causal=True), attend(q, k, v, self._mask)
        return torch.cat([prefix[0].transpose(0, 1), self._rows.unpad(rest)])


def _behind(prefix: Tensor, rows: Tensor) -> Tensor:
    return torch.cat([prefix.expand(len(rows), -1, -1, -1), rows], dim=2)


def _unfused(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """Causal attention as plain matrix products, with the last query at the last key.

    The CPU's fused kernel works at fp32's speed, and plain bf16 products are several times as fast.
    """
    rows, _, queries, width = query.shape
    key, value = key.flatten(0, 1), value.flatten(0, 1)
    grouped = query.reshape(len(key), -1, width)  # heads that share keys become further queries
    mask = _causal_mask(queries, key.shape[1], grouped.shape[1] // queries)
    weights = torch.baddbmm(mask, grouped, key.mT, alpha=scale).softmax(-1)
    return (weights @ value).view(rows, -1, queries, width)


@lru_cache(maxsize=2)  # a pass has two, and every layer asks for both
def _causal_mask(queries: int, keys: int, group: int) -> Tensor:
    future = torch.full((queries, keys), -torch.inf, dtype=torch.bfloat16)
    return future.triu(keys - queries + 1).repeat(group, 1)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _dispatch(
    layer: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *_: Any,
    layout: Layout,
    **options: Any,
) -> tuple[Tensor, None]:
    if asked := [name for name in UNSUPPORTED if options.get(name) is not None]:
        raise UserError(f"this model's attention has {asked[0]}; set model.engine.path to general")
    # Under autocast the rotary embedding leaves queries and keys in fp32.
    packed = (x[0].transpose(0, 1).to(value.dtype) for x in (query, key, value))
    return layout.attend(layer, *packed)[None], None


AttentionInterface.register(PACKED, _dispatch)
torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for every length

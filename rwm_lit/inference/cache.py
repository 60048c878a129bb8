"""The key-value cache of many rows that grow at their own pace."""

import math
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention as sdpa

from rwm_lit.inference.capture import Captured
from rwm_lit.models.attention import Segments

GROWTH = 1.25

Graphs = dict[tuple[int, int], Captured]  # decoding steps, by rows and span


class KVCache:
    """Each layer is [2, slots, heads, capacity, width], with one slot a row."""

    def __init__(
        self, text_config: Any, dtype: torch.dtype, device: torch.device, longest: int
    ) -> None:
        """It grows ahead of need, but not beyond `longest` tokens a slot."""
        self._longest = longest
        self.graphs: Graphs = {}  # captured over these very tensors
        self.group = text_config.num_attention_heads // text_config.num_key_value_heads
        width = getattr(text_config, "head_dim", None)
        width = width or text_config.hidden_size // text_config.num_attention_heads
        shape = 2, 1, text_config.num_key_value_heads, 0, width
        self.layers = [
            torch.zeros(shape, dtype=dtype, device=device)
            for _ in range(text_config.num_hidden_layers)
        ]

    def reserve(self, slots: int, tokens: int) -> None:
        """Make room in the first `slots`. Growing lets go of the others."""
        capacity = self.layers[0].shape[3]
        if tokens > capacity:
            self.graphs = {}
            extra = max(tokens, min(int(tokens * GROWTH), self._longest)) - capacity
            for i, layer in enumerate(self.layers):
                self.layers[i] = torch.nn.functional.pad(layer[:, :slots], (0, 0, 0, extra))

    def fan_out(self, slots: int) -> None:
        """Give every slot a copy of the only one."""
        self.layers = [layer.repeat(1, slots, 1, 1, 1) for layer in self.layers]

    def move(self, sources: Tensor, targets: Tensor, tokens: int) -> None:
        for layer in self.layers:
            used = layer[:, :, :, :tokens]
            used[:, targets] = used[:, sources]


class Workspace:
    """Memory that does not move, so that captured steps outlast turns, rollouts and updates.

    It serves one cache at a time, of any shape.
    """

    def __init__(self) -> None:
        self._buffers: list[Tensor] = []
        self._graphs: dict[tuple[int, int], Graphs] = {}  # by slots and capacity
        self._user: Callable[[], KVCache | None] = lambda: None

    @property
    def free(self) -> bool:
        return self._user() is None

    def hold(self, cache: KVCache, slots: int, capacity: int) -> None:
        """Move a cache of one slot in here, with a copy of that in every slot."""
        self._user, (_, _, heads, tokens, width) = weakref.ref(cache), cache.layers[0].shape
        size = math.prod(shape := (2, slots, heads, capacity, width))
        if not self._buffers or len(self._buffers[0]) < size:
            self._buffers, self._graphs = [], {}  # first, to make room
            self._buffers = [layer.new_empty(size) for layer in cache.layers]
        for i, buffer in enumerate(self._buffers):
            layer = buffer[:size].view(shape).zero_()
            layer[:, :, :, :tokens] = cache.layers[i][:, :, :, :capacity]
            cache.layers[i] = layer
        cache.graphs = self._graphs.setdefault((slots, capacity), {})


@dataclass(frozen=True)
class Appending:
    """The layout of new tokens that join a run of slots, and see what each slot holds."""

    cache: KVCache
    slots: slice
    segments: Segments | None  # None: one token a slot
    token_slots: Tensor  # [tokens], counted from the run's first slot
    token_indices: Tensor  # [tokens]: where each is stored in its slot
    mask: Tensor  # [slots, 1, heads that share keys x new tokens, span], to add to attention scores

    @classmethod
    def of(
        cls, cache: KVCache, slots: slice, stored: Tensor, span: int, lengths: Sequence[int] | None
    ) -> Appending:
        """`stored` counts each slot's tokens, and none will hold more than `span`."""
        device, dtype = stored.device, cache.layers[0].dtype
        segments = Segments(lengths, device) if lengths else None
        indices = stored[:, None] + torch.arange(segments.longest if segments else 1, device=device)
        future = torch.arange(span, device=device) > indices[..., None]
        mask = torch.zeros_like(future, dtype=dtype).masked_fill_(future, -torch.inf)
        mask = mask[:, None, None].expand(-1, -1, cache.group, -1, -1).flatten(2, 3)
        if segments is None:
            return cls(cache, slots, None, torch.arange(len(stored), device=device), stored, mask)
        rows, offsets = segments.real.nonzero(as_tuple=True)
        return cls(cache, slots, segments, rows, indices[rows, offsets], mask)

    def attend(self, layer: Any, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        span = self.mask.shape[-1]
        keys, values = self.cache.layers[layer.layer_idx][:, self.slots, :, :span]
        keys[self.token_slots, :, self.token_indices] = key
        values[self.token_slots, :, self.token_indices] = value
        padded = self.segments.pad(query) if self.segments else query[:, :, None]
        # Heads that share keys become further queries, so that the cache is read once.
        slots, heads, _, width = keys.shape
        grouped = padded.reshape(slots, heads, -1, width)
        queries = grouped.shape[2]
        if queries == 1 and keys.is_cpu and keys.dtype == torch.bfloat16:
            grouped = grouped.repeat(1, 1, 2, 1)  # one alone takes a kernel that is far slower
        output = sdpa(grouped, keys, values, self.mask, scale=layer.scaling)
        output = output[:, :, :queries].reshape(padded.shape)
        return self.segments.unpad(output) if self.segments else output[:, :, 0]

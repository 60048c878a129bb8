"""Keeping tensors on the host while no phase needs them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


class Offloaded:
    """Tensors that stay on the host between uses. The group may grow, as optimizer state does."""

    def __init__(self, tensors: Callable[[], Iterable[Tensor]], device: torch.device | None):
        """With no device, the tensors stay where they are."""
        self._tensors, self._device = tensors, device

    @contextmanager
    def on_device(self) -> Iterator[None]:
        if self._device:
            self._move(self._device)
        yield
        self.park()

    def park(self) -> None:
        if self._device:
            self._move(torch.device("cpu"))

    def _move(self, place: torch.device) -> None:
        for tensor in self._tensors():
            # Without blocking, torch copies through pinned memory, which it keeps for next time.
            tensor.data = tensor.data.to(place, non_blocking=True)
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()

"""Replaying a step as one CUDA graph, without the Python that launches its kernels."""

from collections.abc import Callable

import torch
from torch import Tensor


class Captured:
    """Every call must pass the same function and shapes, and may overwrite the last result.

    The function must never wait for the device. It is not kept, so that its owner and all that it
    holds are freed without waiting for the garbage collector.
    """

    def __init__(self) -> None:
        self._inputs: list[Tensor] = []
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        if not self._inputs:  # kernels are compiled and tuned now, which a capture cannot hold
            self._inputs = [tensor.clone() for tensor in inputs]
            return function(*self._inputs)
        for kept, tensor in zip(self._inputs, inputs, strict=True):
            kept.copy_(tensor)
        if self._graph is None:
            self._graph = torch.cuda.CUDAGraph()
            # NCCL's own threads go on talking to the device meanwhile.
            with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
                self._output = function(*self._inputs)
        self._graph.replay()
        return self._output

"""CUDA graphs' rules, on a CPU: a capture runs no kernel, and a replay runs no Python."""

from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

# These wait for the device, or copy from the host.
FORBIDDEN = ("_local_scalar_dense", "nonzero", "masked_select", "unique", "lift_fresh", "equal")


class RecordedGraph(TorchDispatchMode):
    replays = 0

    def __init__(self):
        super().__init__()
        self.calls, self.overwritten = [], []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        assert not any(name in str(op) for name in FORBIDDEN), f"{op} cannot be captured"
        if op._schema.is_mutable:
            self.overwritten.append((args[0], args[0].clone()))
        result = op(*args, **(kwargs or {}))
        # `detach` pins the memory, so that weights given new memory later are missed, as on a GPU.
        pinned = [a.detach() if isinstance(a, torch.Tensor) else a for a in args]
        self.calls.append((op, pinned, kwargs or {}, result))
        return result

    def replay(self):
        RecordedGraph.replays += 1
        with torch.autocast("cpu", enabled=False):
            for op, args, kwargs, result in self.calls:
                fresh = op(*args, **kwargs)
                for kept, new in zip(tree_leaves(result), tree_leaves(fresh), strict=True):
                    if kept.data_ptr() != new.data_ptr():
                        kept.copy_(new)


@contextmanager
def capture(graph, capture_error_mode):
    with graph:
        yield
    for tensor, before in reversed(graph.overwritten):
        tensor.copy_(before)

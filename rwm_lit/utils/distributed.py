"""Collective operations between a run's ranks. With one rank they cost nothing.

Every rank must make the same calls in the same order.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from itertools import compress
from typing import Any

import torch
from torch import Tensor
from torch import distributed as dist

from rwm_lit.errors import UserError


class RankOutOfMemoryError(MemoryError):
    """Another rank has run out of memory, and has left the work that all were doing."""


class _SideChannel:
    """It is on the host, so that asking over it never waits for the device."""

    group: Any = None
    watched = False


def open_side_channel(timeout: timedelta | None) -> None:
    _SideChannel.group = dist.new_group(backend="gloo", timeout=timeout)


def on_any_rank(flag: bool) -> bool:
    if world_size() == 1:
        return flag
    dist.all_reduce(count := torch.tensor(int(flag)), group=_SideChannel.group)
    return bool(count)


@contextmanager
def watched() -> Iterator[None]:
    """Here each collective first asks whether a rank has run out of memory and will not come."""
    _SideChannel.watched = True
    try:
        yield
        check_ranks()
    finally:
        _SideChannel.watched = False


def check_ranks() -> None:
    if _SideChannel.watched and on_any_rank(False):
        raise RankOutOfMemoryError


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def local_part[T](items: Sequence[T]) -> Sequence[T]:
    """This rank's items, assigned round-robin."""
    return items[rank() :: world_size()]


def all_gather[T](own: T) -> list[T]:
    """What each rank passed, by rank."""
    if world_size() == 1:
        return [own]
    check_ranks()
    everyones: list[Any] = [None] * world_size()
    dist.all_gather_object(everyones, own)
    return everyones


def gather_parts[R](own: Sequence[R]) -> list[R]:
    """The results of every rank's `local_part`, in the order of the items."""
    parts = all_gather(own)
    return [parts[i % len(parts)][i // len(parts)] for i in range(sum(map(len, parts)))]


def map_parts[T, R](work: Callable[[Sequence[T]], Sequence[R]], items: Sequence[T]) -> list[R]:
    """`work(items)`, with each rank doing its part."""
    own = local_part(items)
    return gather_parts(work(own) if own else [])


class SharedError(UserError):
    """Every rank raises it at the same point, so they can still save together."""


@contextmanager
def failing_together() -> Iterator[None]:
    """Raise one rank's `UserError` on all ranks, so that none waits for it forever."""
    own = None
    try:
        yield
    except UserError as error:
        own = error
    if messages := list(filter(None, all_gather(own and str(own)))):
        raise SharedError(messages[0]) from own


def all_reduce(tensor: Tensor) -> Tensor:
    if world_size() > 1:
        check_ranks()
        dist.all_reduce(tensor)
    return tensor


def sum_gradients(weights: Sequence[Tensor]) -> None:
    """A weight that no rank has a gradient for keeps none."""
    if world_size() > 1:
        present = zip(*all_gather([weight.grad is not None for weight in weights]), strict=True)
        for weight in compress(weights, map(any, present)):
            weight.grad = all_reduce(
                torch.zeros_like(weight) if weight.grad is None else weight.grad
            )


def shutdown() -> None:
    """Call this before exiting, or the backend's threads may abort the process."""
    if dist.is_initialized():
        dist.destroy_process_group()

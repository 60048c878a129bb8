"""Collective operations between a run's ranks. With one rank they cost nothing.

Every rank must make the same calls in the same order.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from torch import Tensor
from torch import distributed as dist

from rwm_lit.errors import UserError

T = TypeVar("T")
R = TypeVar("R")


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def local_part(items: Sequence[T]) -> Sequence[T]:
    """This rank's items, assigned round-robin."""
    return items[dist.get_rank() :: world_size()] if dist.is_initialized() else items


def all_gather(own: T) -> list[T]:
    """What each rank passed, by rank."""
    if world_size() == 1:
        return [own]
    everyones: list[Any] = [None] * world_size()
    dist.all_gather_object(everyones, own)
    return everyones


def gather_parts(own: Sequence[R]) -> list[R]:
    """The results of every rank's `local_part`, in the order of the items."""
    parts = all_gather(own)
    return [parts[i % len(parts)][i // len(parts)] for i in range(sum(map(len, parts)))]


def map_parts(work: Callable[[Sequence[T]], Sequence[R]], items: Sequence[T]) -> list[R]:
    """`work(items)`, with each rank doing its part."""
    own = local_part(items)
    return gather_parts(work(own) if own else [])


@contextmanager
def failing_together() -> Iterator[None]:
    """Raise one rank's `UserError` on all ranks, so that none waits for it forever."""
    message = None
    try:
        yield
    except UserError as error:
        message = str(error)
    if messages := list(filter(None, all_gather(message))):
        raise UserError(messages[0])


def all_reduce(tensor: Tensor) -> Tensor:
    if world_size() > 1:
        dist.all_reduce(tensor)
    return tensor


def broadcast(tensor: Tensor) -> None:
    if world_size() > 1:
        dist.broadcast(tensor, src=0)


def shutdown() -> None:
    """Call this before exiting, or the backend's threads may abort the process."""
    if dist.is_initialized():
        dist.destroy_process_group()

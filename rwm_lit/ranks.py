"""Working together with the other processes of a run. Alone, each of these costs nothing.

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


def count() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def share(items: Sequence[T]) -> Sequence[T]:
    """This rank's part: the items are dealt out like cards."""
    return items[dist.get_rank() :: count()] if dist.is_initialized() else items


def gather(own: T) -> list[T]:
    """What each rank passed, by rank."""
    if count() == 1:
        return [own]
    everyones: list[Any] = [None] * count()
    dist.all_gather_object(everyones, own)
    return everyones


def collect(own: Sequence[R]) -> list[R]:
    """The results of every rank's `share`, in the order of the items."""
    parts = gather(own)
    return [parts[i % len(parts)][i // len(parts)] for i in range(sum(map(len, parts)))]


def spread(work: Callable[[Sequence[T]], Sequence[R]], items: Sequence[T]) -> list[R]:
    """`work(items)`, with each rank doing its share."""
    own = share(items)
    return collect(work(own) if own else [])


@contextmanager
def failing_together() -> Iterator[None]:
    """One rank's `UserError` ends them all, where the others would wait for it in vain."""
    message = None
    try:
        yield
    except UserError as error:
        message = str(error)
    if messages := list(filter(None, gather(message))):
        raise UserError(messages[0])


def add_up(tensor: Tensor) -> Tensor:
    if count() > 1:
        dist.all_reduce(tensor)
    return tensor


def copy_from_first(tensor: Tensor) -> None:
    if count() > 1:
        dist.broadcast(tensor, src=0)


def leave() -> None:
    """Before exiting, or the backend's threads may outlive Python and abort the process."""
    if dist.is_initialized():
        dist.destroy_process_group()

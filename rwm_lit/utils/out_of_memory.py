"""Doing work again in smaller pieces, when it has run out of memory."""

import gc
from collections.abc import Callable
from contextlib import nullcontext

import torch

from rwm_lit.errors import is_out_of_memory
from rwm_lit.utils import distributed


def retrying[T](work: Callable[[], T], shrink: Callable[[], bool], together: bool = False) -> T:
    """`shrink` undoes a failed attempt, and says whether the next can be smaller.

    Work with collectives in it must be done `together`. Then all ranks give up an attempt as one.
    """
    while True:
        try:
            with distributed.watched() if together else nullcontext():
                return work()
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            if together and not isinstance(error, distributed.RankOutOfMemoryError):
                distributed.on_any_rank(True)
            stuck = not shrink()
            if distributed.on_any_rank(stuck) if together else stuck:
                raise
        gc.collect()  # only now has the error let go of the attempt's tensors
        torch.cuda.empty_cache()

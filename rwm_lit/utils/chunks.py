"""Cutting a list of sequences into chunks that fit a token budget."""

from collections.abc import Iterator, Sequence


def token_chunks(lengths: Sequence[int], budget: int) -> Iterator[slice]:
    """Slices of consecutive sequences that fit the budget together. A longer one goes alone."""
    start = total = 0
    for i, length in enumerate(lengths):
        if total and total + length > budget:
            yield slice(start, i)
            start, total = i, 0
        total += length
    if lengths:
        yield slice(start, len(lengths))

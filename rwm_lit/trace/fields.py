"""Which of a reply's tokens belong to which field."""

from collections.abc import Collection, Sequence
from itertools import accumulate, pairwise

from rwm_lit.trace.parser import field_spans

CHOICE_FIELDS = "think", "reasoning", "answer"
BELIEF_FIELDS = "observation", "prediction"


def tokens_in(fields: Collection[str], pieces: Sequence[str]) -> list[bool]:
    """For each token's text: whether it reaches into one of these fields, or ends it."""
    text = "".join(pieces)
    inside = bytearray(len(text))
    for name, start, end in field_spans(text):
        if name in fields:
            inside[start : end + 1] = b"\1" * (end + 1 - start)
    return [1 in inside[a:b] for a, b in pairwise(accumulate(map(len, pieces), initial=0))]

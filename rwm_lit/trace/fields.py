"""Which of a reply's tokens belong to which field."""

import re
from collections.abc import Sequence
from itertools import accumulate, pairwise


def tokens_in(fields: Sequence[str], pieces: Sequence[str]) -> list[bool]:
    """For each token's text: whether it reaches into one of these fields, or its closing tag."""
    text = "".join(pieces)
    inside = bytearray(len(text))
    for found in re.finditer(rf"<({'|'.join(fields)})>([^<]*</\1>)", text):
        inside[found.start(2) : found.end(2)] = b"\1" * len(found[2])
    return [1 in inside[a:b] for a, b in pairwise(accumulate(map(len, pieces), initial=0))]

"""Judging the coordinates that a text gives to objects."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence

from rwm_lit.envs.actions import numbers_in
from rwm_lit.envs.task import Kind
from rwm_lit.episode import Truth

TOLERANCE = 10  # millimetres
SCENERY = "target|handle|cabinet|gripper|table"


def score_positions(text: str, truth: Truth, kinds: Sequence[Kind]) -> list[float | None]:
    """For each kind, 1 if every point given to it is right, and None if it is given none.

    A point belongs to the first thing named since the last point, comma or full stop.
    """
    names = {word: kind.name for kind in kinds for word in (kind.name, *kind.synonyms)}
    nouns = re.compile(rf"\b({'|'.join(sorted(names, key=len, reverse=True))}|{SCENERY})\b")
    claims: defaultdict[str | None, list[list[float]]] = defaultdict(list)
    for sentence in re.split(r"\.(?!\d)|[;\n]", text.casefold().replace("_", " ")):
        subject, (_, *parts) = None, nouns.split(sentence)
        for noun, rest in zip(parts[::2], parts[1::2], strict=True):
            subject = subject or noun
            if len(numbers := numbers_in(rest)) >= 3:
                claims[names.get(subject)] += [
                    numbers[i : i + 3] for i in range(0, len(numbers) - 2, 3)
                ]
            if len(numbers) >= 3 or "," in rest:
                subject = None
    return [
        float(all(math.dist(point, truth.places[kind.name]) <= TOLERANCE for point in points))
        if (points := claims.get(kind.name))
        else None
        for kind in kinds
    ]

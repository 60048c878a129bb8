"""Judging where a text puts the objects on a table, and which it says is held."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence

from rwm_lit.envs.actions import numbers_in
from rwm_lit.envs.task import HELD, Kind
from rwm_lit.episode import Truth

TOLERANCE = 10  # millimetres
EMPTY = re.compile(r"hold(?:s|ing)? nothing|hold(?:ing)? anything|nothing is held|gripper is empty")
LANDMARKS = "target|handle|cabinet|drawer|gripper"


def score_positions(text: str, truth: Truth, kinds: Sequence[Kind]) -> list[float | None]:
    """For each kind, 1 if every point given to it is right, and None if it is given none.

    A point belongs to the first object named since the last point, comma or full stop. A sentence
    that begins with a point names its object afterwards.
    """
    names = {word: kind.name for kind in kinds for word in (kind.name, *kind.synonyms)}
    nouns = re.compile(rf"\b({'|'.join(sorted(names, key=len, reverse=True))}|{LANDMARKS})\b")
    claims: defaultdict[str | None, list[list[float]]] = defaultdict(list)
    for sentence in re.split(r"\.(?!\d)|;", text.casefold().replace("_", " ")):
        subject, parts = "", nouns.split(sentence)
        texts = parts[:-1:2] if _points(parts[0]) else parts[2::2]
        for noun, beside in zip(parts[1::2], texts, strict=True):
            subject = subject if subject in names else noun
            claims[names.get(subject)] += (points := _points(beside))
            subject = "" if points or re.search("[,\n]", beside) else subject
    return [
        float(all(math.dist(point, truth.places[kind.name]) <= TOLERANCE for point in own))
        if (own := claims.get(kind.name))
        else None
        for kind in kinds
    ]


def score_grip(text: str, truth: Truth, kinds: Sequence[Kind]) -> float | None:
    """1 if all that it says of the gripper is right."""
    names = {word: kind.name for kind in kinds for word in kind.synonyms}
    text, thing = text.casefold(), "|".join(names)
    said = re.findall(rf"\b(?:hold|grasp|grip|carry)(?:s|p?ing)? (?:the |an? )?({thing})\b", text)
    said += re.findall(rf"\b({thing})(?: cube)? (?:is|will be) (?:held|in the gripper)", text)
    claims = {names[word] for word in said} | {None for _ in EMPTY.finditer(text)}
    return float(claims == {truth.places[HELD.name]}) if claims else None


def _points(text: str) -> list[list[float]]:
    """Numbers in brackets come first, so that a size beside them is no coordinate."""
    bracketed = [numbers_in(inside) for inside in re.findall(r"[(\[]([^()\[\]]*)[)\]]", text)]
    if points := [numbers for numbers in bracketed if len(numbers) == 3]:
        return points
    loose = numbers_in(text)
    return [loose[i : i + 3] for i in range(0, len(loose) - 2, 3)]

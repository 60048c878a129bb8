"""Does the later belief give the action away, beyond what the state itself does?"""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import pairwise
from statistics import fmean

import numpy as np

MOST_TEXTS, MOST_FEATURES = 4096, 1024


def action_words(
    beliefs: Sequence[str], truths: Sequence[str], made: Sequence[set[str]], names: Sequence[str]
) -> float:
    """How much more often a belief adds a name to the truth's if that action was just made.

    A word such as "left" is a place too, which is why a bare count would not do.
    """
    added: dict[bool, list[bool]] = {True: [], False: []}
    for name in names:
        # "RotateLeft" also stands for "rotated left" and "rotating to the left".
        parts = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).split()
        stems = (re.escape(part.removesuffix("e")) + "(?:e|e?d|e?s|ing)?" for part in parts)
        word = re.compile(rf"\b{r' ?(?:to )?(?:the )?'.join(stems)}\b", re.IGNORECASE)
        for belief, truth, own in zip(beliefs, truths, made, strict=True):
            added[name in own].append(len(word.findall(belief)) > len(word.findall(truth)))
    return fmean(added[True]) - fmean(added[False] or [0])


def naming_accuracy(texts: Sequence[str], actions: Sequence[Hashable]) -> float:
    """How often a ridge classifier on words and word pairs names the action of a held-out text."""
    texts, actions = texts[:MOST_TEXTS], actions[:MOST_TEXTS]
    # Case and punctuation stay, since a code could hide in them.
    words = [re.findall(r"\w+|[^\w\s]|\s\s+", text) for text in texts]
    grams = [dict.fromkeys([*own, *pairwise(own)]) for own in words]
    common = Counter(gram for own in grams for gram in own).most_common(MOST_FEATURES)
    features = np.array([[True, *(gram in own for gram, _ in common)] for own in grams], float)
    labels = np.array([[a == b for b in dict.fromkeys(actions)] for a in actions], float)
    solved = np.linalg.solve(features.T @ features + np.eye(len(common) + 1), features.T)
    own_weight = np.einsum("ij,ji->i", features, solved)[:, None]
    held_out = features @ (solved @ labels) - own_weight * labels  # leave-one-out, up to a factor
    return float(np.mean(held_out.argmax(1) == labels.argmax(1)))

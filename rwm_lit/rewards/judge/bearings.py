"""Judging which way a text says that a navigator's target lies."""

import math
import re

from rwm_lit.episode import Sighting

RIGHT_WITHIN, NEAR_WITHIN = 30, 70  # degrees, for all of the score and for half of it
DIRECTIONS = {
    (0, 1): r"ahead|front|forward|straight|cent(?:er|re)",
    (0, -1): r"behind|rear|at my back",
    (-1, 0): "left",
    (1, 0): r"(?:my|your|the) right|right(?! (?:ahead|in front|behind|there|next|now))",
}
UNSEEN = re.compile(
    r"out of (?:view|sight)|(?:not|cannot|no longer) (?:\w+ )?(?:see|visible|in view|in sight)"
)
# These say what is not so, what the agent will do, or where something lies from something else.
ASIDE = re.compile(
    r"\b(?:not|no|blocked|(?:mov|rotat)(?:e|ing)|turn(?:ing)?|go|walk|(?:will|i|to) step)\b"
    r"|(?:left|right|front) of (?:the|a) (?!image|picture|view|frame|room|agent|robot|cent)"
)
CLAUSE_END = re.compile(r"\.(?!\d)|[,;!?\n]|\b(?:and|but|while|with|so|after|when|once|if)\b")
# A clause that only goes on about the same thing has no other words than these.
GOING_ON = re.compile(
    r"(?:\b(?:it|is|will|be|should|lies|to|on|in|of|the|my|me|you|your|a|bit|little|slightly|"
    r"somewhere|probably|likely|side|now|ahead|front|behind|left|right)\b|\s)*|\s*it\b.*"
)


def score_bearing(text: str, truth: Sighting) -> float | None:
    """A text's score, or None if it claims nothing. Contradictory claims score 0."""
    target = re.compile(rf"\b(?:target|goal|{re.escape(truth.name.casefold())})\b")
    text = text.casefold().replace("\u2019", "'").replace("can't", "cannot").replace("n't", " not")
    steps, unseen, about_it = set[tuple[int, int]](), False, False
    for clause in CLAUSE_END.split(text):
        about_it = bool(target.search(clause) or (about_it and GOING_ON.fullmatch(clause)))
        if about_it and UNSEEN.search(clause):
            unseen = True
        elif about_it and not ASIDE.search(clause):
            steps |= {
                s for s, words in DIRECTIONS.items() if re.search(rf"\b(?:{words})\b", clause)
            }
    if not (steps or unseen):
        return None
    if (unseen and truth.in_view) or any((-right, -ahead) in steps for right, ahead in steps):
        return 0.0
    if not steps:
        return 1.0
    claimed = math.degrees(math.atan2(*map(sum, zip(*steps, strict=True))))
    miss = abs((claimed - truth.bearing + 180) % 360 - 180)
    return 1.0 if miss <= RIGHT_WITHIN else 0.5 if miss <= NEAR_WITHIN else 0.0

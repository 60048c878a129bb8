"""Reading where a text says that things are, relative to the player."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache

from rwm_lit.envs.task import Kind
from rwm_lit.episode import Place

PLAYER, SCENERY = "player", "scenery"
DIRECTIONS = {
    "above": "above|up|upper|upwards?|top|north|higher",
    "below": "below|down|lower|downwards?|bottom|south|under|beneath|underneath",
    "left": "left|west",
    "right": "right|east",
    "same_row": "same (?:row|height|level)|horizontally aligned",
    "same_column": "same (?:column|col)|vertically aligned",
    "same": "same",
}
ROWS, COLUMNS = ("above", "below", "same_row"), ("left", "right", "same_column")
OPPOSITES = {"above": "below", "below": "above", "left": "right", "right": "left", "same": "same"}
PLAYER_WORDS = "player|agent|figure|character|avatar|robot|i|me|we|us|you"
MOVING = "moves?|moved|moving|go|goes|going|walks?|walking|push(?:es|ed|ing)?|stepping|try"


def read_claims(text: str, kinds: Sequence[Kind]) -> dict[str, set[Place]]:
    """The places claimed for each kind of object. Claims between two objects are passed over."""
    names = {kind.name for kind in kinds}
    claims: defaultdict[str, set[Place]] = defaultdict(set)
    for clause in _clauses(_meanings(text, tuple(kinds)), names):
        for anchor, directions in clause.directions.items():
            for place in _places(directions):
                for subject in clause.subjects:
                    if subject in names and anchor == PLAYER:
                        claims[subject].add(place)
                    elif subject == PLAYER and anchor in names:
                        claims[anchor].add(Place(OPPOSITES[place.row], OPPOSITES[place.column]))
    for kind in kinds:
        if kind.count == 1 and len(claims.get(kind.name, ())) == 2:
            claims[kind.name] = _joined(*claims[kind.name])
    return dict(claims)


def _joined(a: Place, b: Place) -> set[Place]:
    """A row in one sentence and a column in another make one place."""
    for first, second in (a, b), (b, a):
        if first.column == second.row == "same" and "same" not in (first.row, second.column):
            return {Place(first.row, second.column)}
    return {a, b}


@dataclass
class _Clause:
    """As in "the box (subject) is above and left (directions) of the player (anchor)"."""

    subjects: set[str] = field(default_factory=set)
    directions: dict[str, list[str]] = field(default_factory=dict)  # by anchor
    loose: list[str] = field(default_factory=list)  # directions that await an anchor
    anchor: str = PLAYER
    inverted: bool = False  # the subject came last: "above me is a box"

    @property
    def placed(self) -> bool:
        return bool(self.directions or self.loose)

    def tie_to(self, anchor: str) -> _Clause:
        self.directions.setdefault(anchor, []).extend(self.loose)
        self.anchor, self.loose = anchor, []
        return self


def _clauses(meanings: Iterator[str], names: set[str]) -> Iterator[_Clause]:
    clause, previous, negated = _Clause(), "stop", False
    noun, subjects = PLAYER, set[str]()  # the latest, for "which" and for "it" or "another"
    for meaning in meanings:
        negated = meaning == "no" or (negated and meaning not in ("stop", "pause"))
        if negated or meaning == "filler":
            continue
        subjects = clause.subjects or subjects
        if meaning == "stop" or (meaning == "pause" and clause.inverted):
            yield clause.tie_to(clause.anchor)
            clause = _Clause()
        elif meaning in ("another", "which"):
            yield clause.tie_to(clause.anchor)
            clause = _Clause({noun} if meaning == "which" else subjects)
        elif meaning in DIRECTIONS:
            clause.loose.append(meaning)
        elif meaning == "together":
            clause.loose += ["same_row", "same_column"]
        elif meaning in (*names, PLAYER, SCENERY):
            noun = meaning
            # Without a linking word, "box above left target below" is a list and not a relation.
            adjacent = previous in DIRECTIONS and PLAYER in (meaning, *clause.subjects)
            if clause.loose and (adjacent or previous in ("link", "together")) and clause.subjects:
                clause.tie_to(meaning)
            elif clause.loose and not clause.subjects and meaning == PLAYER:
                clause.tie_to(PLAYER)
            elif clause.placed and not clause.subjects:
                clause.subjects, clause.inverted = {meaning}, True
            elif not clause.placed and previous == "pause" and {meaning, *clause.subjects} <= names:
                clause.subjects = {meaning, *clause.subjects}
            else:
                yield clause.tie_to(clause.anchor)
                clause = _Clause({meaning})
        if meaning != "link" or previous != "pause":
            previous = meaning
    yield clause.tie_to(clause.anchor)


def _places(directions: list[str]) -> Iterator[Place]:
    """Pair rows with columns. A direction that stands alone leaves the other axis the same."""
    groups: list[list[str]] = []
    for direction in directions:
        axis = ROWS if direction in ROWS else COLUMNS if direction in COLUMNS else ()
        if groups and len(groups[-1]) == 1 and groups[-1][0] not in axis:
            groups[-1].append(direction)
        else:
            groups.append([direction])
    for group in groups:
        if len(group) == 2 or not group[0].startswith("same"):
            row, column = (next((d for d in group if d in a[:2]), "same") for a in (ROWS, COLUMNS))
            yield Place(row, column)


def _meanings(text: str, kinds: tuple[Kind, ...]) -> Iterator[str]:
    text = text.lower().replace("\u2019", "'").replace("n't", " not")
    words = " ".join(re.findall(r"north|south|[a-z]+|[.;,!?\n]", text))
    return (str(match.lastgroup) for match in _lexicon(kinds).finditer(words))


@cache
def _lexicon(kinds: tuple[Kind, ...]) -> re.Pattern[str]:
    objects = {kind.name: "|".join((kind.name, *kind.synonyms)) for kind in kinds}
    anything = "|".join(objects.values())
    phrases = {
        "filler": (
            rf"(?:{MOVING})(?: (?:the|a|one|step|it|to|{anything})){{0,4}} (?:up|down|left|right)"
            "(?! of )"
            "|(?<!above )(?<!below )(?<!same )(?<!the )(?<!my )(?<!your )"
            "right(?= (?:above|below|under|beneath|next))"
            "|(?:top|bottom|upper|lower) (?:left|right) corner"
            f"|(?:next|adjacent|close) to (?:the )?(?:{PLAYER_WORDS})"
        ),
        "together": (
            "same (?:place|position|cell|spot|tile|square)"
            "|(?:on top of|on|onto|at|in|into|(?<!to )reach|reaches|reached)"
            rf"(?= (?:the |a )?(?:{anything})\b)"
        ),
        **DIRECTIONS,
        **objects,
        PLAYER: PLAYER_WORDS,
        SCENERY: "blocked|walls?|edges?|obstacles?|start",
        "another": "another|(?<=[.;] )it",
        "which": "which",
        "link": "the|a|of|as|than|from",
        "no": "no|not|never|nothing|neither",
        "pause": r"[,\n]|and|but|while|with|so",
        "stop": "[.;!?]",
    }
    groups = "|".join(f"(?P<{meaning}>{phrase})" for meaning, phrase in phrases.items())
    return re.compile(f"(?<![^ ])(?:{groups})(?![^ ])")

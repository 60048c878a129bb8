"""From any text to a `Trace`, and from a reply's tokens to the fields that they belong to."""

import re
from collections.abc import Collection, Sequence
from functools import cache
from itertools import accumulate, pairwise

from rwm_lit.envs.actions import Actions
from rwm_lit.episode import MAX_SCORE, MIN_SCORE, Trace
from rwm_lit.trace.formats import Format

EMPTY_RETROSPECTION = re.compile(r"<retrospection>\s*</retrospection>")
SCORE = re.compile(r"[-+]?\d")
NUMBER = re.compile(r"[-+]?\d+(?:\.\d+)?")
BELIEF_FIELDS = "observation", "prediction"


def parse(text: str, form: Format, actions: Actions, first_turn: bool) -> Trace:
    """Read every field that is present. If a field comes twice, the later one counts."""
    if first_turn:  # when there is nothing to look back on
        text = EMPTY_RETROSPECTION.sub("", text)
    pieces = form.tag.split(text)  # text, tag, text, ..., text
    tags, contents = pieces[1::2], pieces[2:-1:2]
    fields = {
        opening[1:-1]: content.strip()
        for opening, content, closing in zip(tags, contents, tags[1:], strict=False)
        if closing == f"</{opening[1:]}" and content.strip()
    }
    action = actions.parse(fields.get("answer", ""))
    allowed = [form, form.without("retrospection")] if first_turn else [form]
    return Trace(
        belief=fields.get("observation"),
        retrospection=fields.get("retrospection"),
        reasoning=fields.get("reasoning") or fields.get("think"),
        prediction=fields.get("prediction"),
        action=action,
        well_formed=action is not None and _outline(pieces) in map(_outline_of, allowed),
        extra={name: fields[name] for name in form.own_fields if name in fields},
    )


def parse_scores(text: str, action_names: Sequence[str]) -> list[int] | None:
    """One integer in range for each action: by name if all are named, and else in order."""
    text = text.replace("\N{MINUS SIGN}", "-").casefold()
    numbers = NUMBER.findall(text)
    if len(numbers) != len(action_names) or not all(map(SCORE.fullmatch, numbers)):
        return None
    if not all(MIN_SCORE <= int(number) <= MAX_SCORE for number in numbers):
        return None
    places = [text.find(name.casefold()) for name in action_names]
    order = range(len(places)) if -1 in places else map(sorted(places).index, places)
    return [int(numbers[i]) for i in order]


def _outline(pieces: list[str]) -> list[str | bool]:
    """The tags, and whether there is text between them."""
    return [piece if i % 2 else bool(piece.strip()) for i, piece in enumerate(pieces)]


@cache
def _outline_of(form: Format) -> list[str | bool]:
    return _outline(form.tag.split(form.render(dict.fromkeys(form.fields, "text"))))


def tokens_in(fields: Collection[str], pieces: Sequence[str], form: Format) -> list[bool]:
    """For each token's text: whether it reaches into one of these fields, or ends it."""
    text = "".join(pieces)
    inside = bytearray(len(text))
    for opening, closing in pairwise(form.tag.finditer(text)):
        if opening[0][1:-1] in fields and closing[0] == f"</{opening[0][1:]}":
            start, end = opening.end(), closing.start()
            inside[start : end + 1] = b"\1" * (end + 1 - start)
    return [1 in inside[a:b] for a, b in pairwise(accumulate(map(len, pieces), initial=0))]

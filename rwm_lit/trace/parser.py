"""From any text to a `Trace`, in one pass."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise

from rwm_lit.algo.scr import HIGHEST, LOWEST
from rwm_lit.envs.actions import Actions
from rwm_lit.episode import Trace
from rwm_lit.trace.formats import Format

TAG = re.compile(r"(</?(?:think|observation|retrospection|reasoning|prediction|answer)>)")
EMPTY_RETROSPECTION = re.compile(r"<retrospection>\s*</retrospection>")
SCORE = re.compile(r"[-+]?\d")
NUMBER = re.compile(r"[-+]?\d+(?:\.\d+)?")


def parse(text: str, form: Format, actions: Actions, first_turn: bool) -> Trace:
    """Read what can be read. If a field comes twice, the later one counts."""
    if first_turn:  # when there is nothing to look back on
        text = EMPTY_RETROSPECTION.sub("", text)
    pieces = TAG.split(text)  # text, tag, text, ..., text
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
    )


def field_spans(text: str) -> Iterator[tuple[str, int, int]]:
    """The name, start and end of each field's text, wherever `parse` would find one."""
    for opening, closing in pairwise(TAG.finditer(text)):
        if closing[0] == f"</{opening[0][1:]}":
            yield opening[0][1:-1], opening.end(), closing.start()


def parse_scores(text: str, action_names: Sequence[str]) -> list[int] | None:
    """One integer in range for each action: by name if all are named, and else in order."""
    text = text.replace("\N{MINUS SIGN}", "-").casefold()
    numbers = NUMBER.findall(text)
    if len(numbers) != len(action_names) or not all(map(SCORE.fullmatch, numbers)):
        return None
    if not all(LOWEST <= int(number) <= HIGHEST for number in numbers):
        return None
    places = [text.find(name.casefold()) for name in action_names]
    order = range(len(places)) if -1 in places else map(sorted(places).index, places)
    return [int(numbers[i]) for i in order]


def _outline(pieces: list[str]) -> list[str | bool]:
    """The tags, and whether there is text between them."""
    return [piece if i % 2 else bool(piece.strip()) for i, piece in enumerate(pieces)]


@cache
def _outline_of(form: Format) -> list[str | bool]:
    return _outline(TAG.split(form.render(dict.fromkeys(form.fields, "text"))))

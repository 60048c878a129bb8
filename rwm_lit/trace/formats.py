"""The shape of a reply."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from rwm_lit.config import TraceFormat
from rwm_lit.errors import UserError

BUILT_IN_FIELDS = "think", "observation", "retrospection", "reasoning", "prediction", "answer"


@dataclass(frozen=True)
class Format:
    """The tags that hold text, in order. Other tags than `answer` stand inside `<think>`."""

    fields: tuple[str, ...]

    def render(self, texts: Mapping[str, str]) -> str:
        *thoughts, answer = (f"<{name}>{texts[name]}</{name}>" for name in self.fields)
        if not thoughts or "think" in self.fields:
            return "".join([*thoughts, answer])
        return f"<think>{''.join(thoughts)}</think>{answer}"

    @property
    def has_beliefs(self) -> bool:
        return "observation" in self.fields

    @property
    def own_fields(self) -> list[str]:
        return [name for name in self.fields if name not in BUILT_IN_FIELDS]

    @property
    def choice_fields(self) -> list[str]:
        """Those that can decide the action."""
        return ["think", "reasoning", "answer", *self.own_fields]

    @cached_property
    def tag(self) -> re.Pattern[str]:
        return re.compile(f"(</?(?:{'|'.join([*BUILT_IN_FIELDS, *self.own_fields])})>)")

    def without(self, field: str) -> Format:
        return Format(tuple(name for name in self.fields if name != field))


FORMATS: Mapping[TraceFormat, Format] = {
    "answer": Format(("answer",)),
    "react": Format(("think", "answer")),
    "vagen": Format(("observation", "reasoning", "prediction", "answer")),
    "rwm": Format(("observation", "retrospection", "reasoning", "prediction", "answer")),
}


def format_of(trace: TraceFormat, fields: Sequence[str] | None) -> Format:
    if fields is None:
        return FORMATS[trace]
    if (
        list(fields[-1:]) != ["answer"]
        or len(set(fields)) < len(fields)
        or not all(re.fullmatch("[a-z]+", name) for name in fields)
    ):
        raise UserError(
            f"model.fields is {fields}; it must be different words in a to z, and end with answer"
        )
    return Format(tuple(fields))


def all_formats(own: Format) -> list[Format]:
    """What a shared warm start covers."""
    return list(dict.fromkeys([*FORMATS.values(), own]))

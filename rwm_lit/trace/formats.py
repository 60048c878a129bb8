"""The shape of a reply."""

from collections.abc import Mapping
from dataclasses import dataclass

from rwm_lit.config import TraceFormat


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

    def without(self, field: str) -> "Format":
        return Format(tuple(name for name in self.fields if name != field))


FORMATS: Mapping[TraceFormat, Format] = {
    "answer": Format(("answer",)),
    "react": Format(("think", "answer")),
    "vagen": Format(("observation", "reasoning", "prediction", "answer")),
    "rwm": Format(("observation", "retrospection", "reasoning", "prediction", "answer")),
}

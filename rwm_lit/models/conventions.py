"""What a policy was trained under, beside its settings. It is stored with the weights."""

from dataclasses import dataclass, field
from typing import Any

from rwm_lit.models.tiny import ProcessorState
from rwm_lit.trace.prompts import Templates, read_templates

EXPORTED = "conventions.json"
FORMAT_1_PHRASE = r"(?:</?[a-z]+>)+|\n|[^\w<\n]*\w[\w ]*|[^\w<\n]+|<"


@dataclass(frozen=True)
class Conventions:
    """A field that is empty gets its value when a new run starts."""

    legacy: bool = False  # it splits levels, scales frames and reads environments as format 1 did
    prompts: Templates | None = None
    token_patterns: list[str] | None = None  # where `tiny` cuts text into tokens
    processor_state: ProcessorState | None = None
    tasks: dict[str, dict[str, Any]] = field(default_factory=dict)  # each one's `card`
    files: dict[str, list[str]] = field(default_factory=dict)  # by setting: path, packed content
    seen: list[str] = field(default_factory=list)  # digests of trained levels, as in `Mix.seen`

    @classmethod
    def of_format_1(cls, state: ProcessorState | None = None) -> Conventions:
        """Format 1 stored only `tiny`'s processor state. The rest was in its code."""
        return cls(True, read_templates("prompts_format_1.yaml"), [FORMAT_1_PHRASE], state)

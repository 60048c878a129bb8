"""The split, prompts and tokenizer that a policy was trained with, stored with its weights."""

from dataclasses import dataclass

from rwm_lit.envs.task import SplitBy
from rwm_lit.models.tiny import ProcessorState
from rwm_lit.trace.prompts import Templates, read_templates

EXPORTED = "conventions.json"
FORMAT_1_PHRASE = r"(?:</?[a-z]+>)+|\n|[^\w<\n]*\w[\w ]*|[^\w<\n]+|<"


@dataclass(frozen=True)
class Conventions:
    """A field that is None gets this release's value when a new run starts."""

    split_by: SplitBy = "map"
    prompts: Templates | None = None
    token_patterns: list[str] | None = None  # where `tiny` cuts text into tokens
    processor_state: ProcessorState | None = None

    @classmethod
    def of_format_1(cls, state: ProcessorState | None = None) -> "Conventions":
        """Format 1 stored only `tiny`'s processor state. The rest was in its code."""
        return cls("start", read_templates("prompts_format_1.yaml"), [FORMAT_1_PHRASE], state)

"""What a policy was trained under, beside its settings. It is stored with the weights."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from transformers.utils.hub import cached_file

from rwm_lit.envs.task import SplitBy
from rwm_lit.errors import UserError
from rwm_lit.models.size import PAPER_MODEL
from rwm_lit.models.tiny import TINY, Senses
from rwm_lit.trace.prompts import Templates, read_templates

EXPORTED = "conventions.json"
FORMAT_1_PHRASE = r"(?:</?[a-z]+>)+|\n|[^\w<\n]*\w[\w ]*|[^\w<\n]+|<"


@dataclass(frozen=True)
class Conventions:
    """Null is this release's own, which a new run fills in as it starts."""

    split_by: SplitBy = "map"
    prompts: Templates | None = None
    token_patterns: list[str] | None = None  # where `tiny` cuts text into tokens
    senses: Senses | None = None

    @classmethod
    def of_format_1(cls, senses: Senses | None = None) -> "Conventions":
        """Format 1 stored only `tiny`'s senses. The rest was in its code."""
        return cls("start", read_templates("prompts_format_1.yaml"), [FORMAT_1_PHRASE], senses)

    @classmethod
    def of_model(cls, name: str) -> "Conventions":
        """An exported policy has its run's, and any other model has none."""
        if name in (TINY, PAPER_MODEL):
            return cls()
        if path := _file_of(name, EXPORTED):
            try:
                return cls(**json.loads(Path(path).read_bytes()))
            except (ValueError, TypeError) as error:
                raise UserError(f"{path} is damaged; export the run again") from error
        # An export of format 1 is known by its prompts, which a mix has in a file for each task.
        files = _file_of(name, "prompts.json"), *Path(name).expanduser().glob("prompts-*.json")
        exported = any(b'"window":' in Path(file).read_bytes() for file in files if file)
        return cls.of_format_1() if exported else cls()

    def plain(self) -> dict[str, Any]:
        return asdict(self)


def _file_of(model: str, name: str) -> str | None:
    """From a folder or the hub. A model that cannot be read at all is refused when it is opened."""
    try:
        return cached_file(str(Path(model).expanduser()), name)
    except (OSError, ValueError):
        return None

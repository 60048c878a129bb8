"""A warm start as a file: finished, for other runs to share, or unfinished, to go on from."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from rwm_lit.errors import UserError
from rwm_lit.models.conventions import Conventions
from rwm_lit.runs.checkpoint import FORMAT_1_SETTINGS, read_file, write_file

FORMAT_VERSION = 2

Weights = Mapping[str, nn.Parameter]


@dataclass(frozen=True)
class WarmStartFile:
    path: Path
    settings: Mapping[str, Any]  # all of the run's, with each file's digest in place of its path
    paths: Mapping[str, Any]  # by which format 1 knew those files
    defining: Collection[str]  # the names of those that the weights depend on
    advice: str  # for when the file was made with other settings

    def write(
        self, weights: Weights, conventions: Conventions, progress: dict[str, Any] | None = None
    ) -> None:
        defining = {name: self.settings[name] for name in self.defining}
        if progress is None:  # a finished one may be moved
            del defining["warm_start.shared"]
        contents = {
            "warm_start": FORMAT_VERSION,
            "settings": defining,
            "conventions": asdict(conventions),
            "actor": {name: weight.detach() for name, weight in weights.items()},
            "progress": progress,
        }
        write_file(contents, self.path)

    def conventions(self) -> Conventions:
        stored = self._stored()
        if stored["warm_start"] == 1:
            return Conventions.of_format_1()
        return Conventions(**stored["conventions"])

    @torch.no_grad()
    def read(self, weights: Weights) -> Any:
        """Load the weights, and give the progress that was written with them."""
        stored = self._stored()
        for name, weight in weights.items():
            weight.copy_(stored["actor"][name])
        return stored.get("progress")

    def _stored(self) -> dict[str, Any]:
        stored = read_file(self.path, "warm_start", FORMAT_VERSION, "warm start")
        defaults = {k: x for k, x in FORMAT_1_SETTINGS.items() if k in self.defining}
        for name, old in (defaults | stored["settings"]).items():
            if old not in (self.settings.get(name, old), self.paths.get(name, old)):
                raise UserError(
                    f"{name} is {self.settings[name]!r}, but the warm start in {self.path} was "
                    f"trained with {old!r}; {self.advice}"
                )
        return stored

"""A warm start as a file: finished, for other runs to share, or unfinished, to go on from."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from rwm_lit.checkpoint import read_file, write_file
from rwm_lit.conventions import Conventions
from rwm_lit.errors import UserError

FORMAT_VERSION = 2
# The settings that a warm start's weights depend on.
DEFINING_SETTINGS = (
    "seed_everything",
    "data.env.",
    "model.repeat_format",
    "model.window",
    "model.backbone.name",
    "model.backbone.lora_rank",
    "model.backbone.train_vision",
    "model.backbone.image_size",
    "warm_start.",
)
METHOD_SETTINGS = "model.trace", "scr.scorer."  # and these, unless it covers every method

Weights = Mapping[str, nn.Parameter]


@dataclass(frozen=True)
class WarmStartFile:
    path: Path
    settings: Mapping[str, Any]
    advice: str  # for when the file was made with other settings

    def write(
        self, weights: Weights, conventions: Conventions, progress: dict[str, Any] | None = None
    ) -> None:
        shared = self.settings["warm_start.shared"]
        names = DEFINING_SETTINGS if shared else DEFINING_SETTINGS + METHOD_SETTINGS
        defining = {k: v for k, v in self.settings.items() if k.startswith(names)}
        if progress is None:  # a finished one may be moved
            del defining["warm_start.shared"]
        contents = {
            "warm_start": FORMAT_VERSION,
            "settings": defining,
            "conventions": conventions.plain(),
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
        for name, old in ({"warm_start.perception_steps": 0} | stored["settings"]).items():
            if self.settings.get(name, old) != old:
                raise UserError(
                    f"{name} is {self.settings[name]!r}, but the warm start in {self.path} was "
                    f"trained with {old!r}; {self.advice}"
                )
        return stored

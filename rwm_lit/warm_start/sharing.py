"""One warm start for several runs: the first trains it, and the others read its file."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from torch import nn

from rwm_lit.checkpoint import read_file, write_file
from rwm_lit.errors import UserError

FORMAT_VERSION = 1
# The settings that a warm start's weights depend on.
DEFINING_SETTINGS = (
    "seed_everything",
    "data.env.",
    "model.repeat_format",
    "model.backbone.name",
    "model.backbone.lora_rank",
    "model.backbone.train_vision",
    "model.backbone.image_size",
    "warm_start.",
)


def train_or_read(
    path: Path,
    weights: Mapping[str, nn.Parameter],
    settings: Mapping[str, Any],
    train: Callable[[], None],
) -> None:
    """Runs that start side by side wait here for the one that trains."""
    defining = {k: v for k, v in settings.items() if k.startswith(DEFINING_SETTINGS)}
    del defining["warm_start.shared"]
    with FileLock(f"{path}.lock"):
        if path.exists():
            _read(path, weights, defining)
        else:
            train()
            stored = {name: weight.detach().cpu() for name, weight in weights.items()}
            write_file({"warm_start": FORMAT_VERSION, "settings": defining, "actor": stored}, path)


@torch.no_grad()
def _read(path: Path, weights: Mapping[str, nn.Parameter], settings: Mapping[str, Any]) -> None:
    stored = read_file(path, "warm_start", FORMAT_VERSION, "warm start")
    for name, old in stored["settings"].items():
        if settings.get(name, old) != old:
            raise UserError(
                f"{name} is {settings[name]!r}, but the warm start in {path} was trained with "
                f"{old!r}; give warm_start.shared another path"
            )
    for name, weight in weights.items():
        weight.copy_(stored["actor"][name])

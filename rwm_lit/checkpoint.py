"""The checkpoint file: writing it whole, and checking it before a run resumes."""

import os
import pickle
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins import TorchCheckpointIO

from rwm_lit.errors import UserError
from rwm_lit.models.tiny import Senses

FORMAT_VERSION = 1
LAST, BEST = "last.ckpt", "best.ckpt"

# These define the stored weights, or what "best" means. All others take effect on a resume.
FIXED_SETTINGS = (
    "seed_everything",
    "data.env.",
    "data.val_episodes",
    "model.trace",
    "model.repeat_format",
    "model.backbone.name",
    "model.backbone.lora_rank",
    "model.backbone.nf4",
    "model.backbone.train_vision",
    "model.backbone.image_size",
    "model.ppo.value_scale",
    "warm_start.",
)


@dataclass(frozen=True)
class Header:
    """What a run needs from a checkpoint before it builds its model."""

    path: Path
    iteration: int
    senses: Senses | None
    settings: dict[str, Any]  # by dotted name

    @classmethod
    def read(cls, path: Path) -> "Header":
        if not path.is_file():
            raise UserError(f"there is no checkpoint file at {path}")
        stored = read_checkpoint(path)
        return cls(path, stored["iteration"], stored["senses"], stored["settings"])

    def changes(self, settings: Mapping[str, Any]) -> list[str]:
        """What a resume with these settings changes. Refuses a change that cannot take effect."""
        changed = {k: old for k, old in self.settings.items() if settings.get(k, old) != old}
        for name, old in changed.items():
            if name.startswith(FIXED_SETTINGS):
                raise UserError(
                    f"{name} is {settings[name]!r}, but {self.path} was trained with {old!r}; "
                    "set it back, or start a new run in another --run_dir"
                )
        return [f"{name} from {old} to {settings[name]}" for name, old in changed.items()]


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own passes through $TMPDIR, and so is atomic only on one filesystem."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None
    ) -> None:
        write_file(checkpoint, Path(path))

    def load_checkpoint(self, path: str | Path, *_: Any, **__: Any) -> dict[str, Any]:
        return read_checkpoint(Path(path))


def write_file(contents: dict[str, Any], path: Path) -> None:
    with _replacing(path) as partial, partial.open("wb") as file:
        torch.save(contents, file)
        file.flush()
        os.fsync(file.fileno())


def duplicate(source: Path, path: Path) -> None:
    """A second name for the same bytes. Checkpoints are replaced, never changed in place."""
    with _replacing(path) as partial:
        try:
            partial.hardlink_to(source)
        except OSError:  # not every filesystem has links
            shutil.copyfile(source, partial)


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """Write beside the target and rename, so that a crash cannot leave half a file."""
    partial = Path(f"{path}.partial")
    partial.parent.mkdir(parents=True, exist_ok=True)
    partial.unlink(missing_ok=True)  # a crash may have left a link here
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read_checkpoint(path: Path) -> dict[str, Any]:
    return read_file(path, "format_version", FORMAT_VERSION, "checkpoint")


def read_file(path: Path, version_key: str, known: int, kind: str) -> dict[str, Any]:
    """Tensors are mapped, and read only when used. No code from the file runs."""
    try:
        stored: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        version = stored[version_key]
    except (OSError, RuntimeError, pickle.UnpicklingError, LookupError, TypeError) as error:
        raise UserError(f"{path} is not an rwm_lit {kind}, or it is damaged") from error
    if version != known:
        raise UserError(f"{path} has format {version}, and this release reads {known}")
    return stored

"""The checkpoint file: writing it atomically, and checking it before a run resumes."""

import os
import pickle
import shutil
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins import TorchCheckpointIO

from rwm_lit.errors import UserError
from rwm_lit.models.conventions import Conventions
from rwm_lit.utils.files import replacing

FORMAT_VERSION = 2
LAST, BEST = "last.ckpt", "best.ckpt"

# What format 1 did, where it had no setting for it.
FORMAT_1_SETTINGS = {
    "data.group_size": 1,
    "model.advantages.by_field": False,
    "model.advantages.lookahead": 0.0,
    "warm_start.perception_steps": 0,
}


@dataclass(frozen=True)
class CheckpointInfo:
    """What a run needs from a checkpoint before it builds its model."""

    path: Path
    iteration: int
    conventions: Conventions
    settings: dict[str, Any]  # by dotted name
    curve: list[tuple[int, float]]  # val/success by iteration

    @classmethod
    def read(cls, path: Path) -> "CheckpointInfo":
        if not path.is_file():
            raise UserError(f"there is no checkpoint file at {path}")
        stored = read_checkpoint(path)
        history = stored["callbacks"]["Validation"]["history"]
        curve = [(row["iteration"], row["success"]) for row in history]
        conventions = Conventions(**stored["conventions"])
        return cls(path, stored["iteration"], conventions, stored["settings"], curve)

    def changes(self, settings: Mapping[str, Any], fixed: Collection[str]) -> list[str]:
        """Describe what a resume with these settings changes. Refuse to change a `fixed` one."""
        changed = {k: old for k, old in self.settings.items() if settings.get(k, old) != old}
        for name, old in changed.items():
            if name in fixed:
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
    with replacing(path) as partial, partial.open("wb") as file:
        torch.save(contents, file)
        file.flush()
        os.fsync(file.fileno())


def duplicate(source: Path, path: Path) -> None:
    """Link or copy a checkpoint. A link is safe, since checkpoints never change in place."""
    with replacing(path) as partial:
        try:
            partial.hardlink_to(source)
        except OSError:  # not every filesystem has links
            shutil.copyfile(source, partial)


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Read a checkpoint of any format, migrated to the present one."""
    stored = read_file(path, "format_version", FORMAT_VERSION, "checkpoint")
    if stored["format_version"] == 1:
        stored["conventions"] = asdict(Conventions.of_format_1(stored.pop("senses")))
        stored["settings"] = FORMAT_1_SETTINGS | stored["settings"]
    return stored


def read_file(path: Path, version_key: str, known: int, kind: str) -> dict[str, Any]:
    """Memory-map a stored dict and check its format version. No code from the file runs."""
    try:
        stored: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        version = stored[version_key]
    except (OSError, RuntimeError, pickle.UnpicklingError, LookupError, TypeError) as error:
        raise UserError(f"{path} is not an rwm_lit {kind}, or it is damaged") from error
    if version not in range(1, known + 1):
        raise UserError(f"{path} has format {version}, and this release reads 1 to {known}")
    return stored

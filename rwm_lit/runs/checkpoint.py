"""The checkpoint file: writing it atomically, and checking it before a run resumes."""

import os
import pickle
import shutil
import zipfile
import zlib
from collections.abc import Collection
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch

from rwm_lit.errors import UserError
from rwm_lit.models.conventions import Conventions
from rwm_lit.runs import shards
from rwm_lit.utils.files import replacing

FORMAT_VERSION = 2
LAST, BEST = "last.ckpt", "best.ckpt"

# What format 1 did, where it had no setting for it.
FORMAT_1_SETTINGS = {
    "data.group_size": 1,
    "model.advantages.by_field": False,
    "model.advantages.lookahead": 0.0,
    "warm_start.perception_steps": 0,
    "warm_start.whole_episodes": 0,
    "model.ppo.steady_iterations": 0,
    **dict.fromkeys(("model.prompts", "model.fields", "warm_start.demonstrations", "init_from")),
    **dict.fromkeys(("data.env.images", "data.env.text")),
}


@dataclass(frozen=True)
class Provenance:
    """All that has shaped a policy."""

    settings: dict[str, Any]  # as they were given, by dotted name
    facts: dict[str, Any]  # what they came to: files' digests, filled-in defaults, users' code
    history: list[dict[str, Any]]  # what was different earlier

    @property
    def resolved(self) -> dict[str, Any]:
        return self.settings | self.facts


@dataclass(frozen=True)
class CheckpointInfo:
    """What is known of a stored policy without reading its weights."""

    path: Path
    iteration: int
    conventions: Conventions
    provenance: Provenance
    curve: list[tuple[int, float]]  # val/success by iteration
    base: str | None = None  # the fingerprint of the pretrained weights that it leaves out

    @classmethod
    def read(cls, path: Path) -> CheckpointInfo:
        if not path.is_file():
            raise UserError(f"there is no checkpoint file at {path}")
        stored = read_checkpoint(path)
        rows = stored["callbacks"]["Validation"]["history"]
        provenance = Provenance(stored["settings"], stored["facts"], stored["history"])
        curve = [(row["iteration"], row["success"]) for row in rows]
        conventions = Conventions(**stored["conventions"])
        return cls(path, stored["iteration"], conventions, provenance, curve, stored.get("base"))

    @property
    def settings(self) -> dict[str, Any]:
        return self.provenance.settings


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
    if damaged := shards.first_damaged(stored, path.parent):
        raise UserError(f"{path} needs {damaged}, which is missing or damaged{_advice(path)}")
    if stored["format_version"] == 1:
        stored["conventions"] = asdict(Conventions.of_format_1(stored.pop("senses")))
        stored["settings"] = settings = FORMAT_1_SETTINGS | stored["settings"]
        moments = [own for state in stored["optimizer_states"] for own in state["state"].values()]
        facts: dict[str, Any] = {"rewards": [], "callbacks": []} | (
            {"model.engine.optimizer_bits": 8 if "state1" in moments[0] else 32} if moments else {}
        )
        if settings["judge.reader"] != "llm":
            facts["judge.endpoint.model"] = None
        stored.update(facts=facts, history=[])
    return stored


def load_checkpoint(path: str | Path, parts: Collection[str] | None = None) -> dict[str, Any]:
    """A checkpoint with its tensors, wherever those are stored. `parts` may name some roles."""
    shards.read(stored := read_checkpoint(Path(path)), Path(path).parent, parts)
    return stored


def actor_weights(path: Path) -> dict[str, torch.Tensor]:
    stored = load_checkpoint(path, ["actor"])["state_dict"]
    return {k.removeprefix("actor."): w for k, w in stored.items() if k.startswith("actor.")}


def read_file(path: Path, version_key: str, known: int, kind: str) -> dict[str, Any]:
    """Check a stored dict's checksums and format version, and memory-map it. No code in it runs."""
    try:
        if not _is_whole(path):
            advice = _advice(path) if kind == "checkpoint" else ""
            raise UserError(f"{path} is not an rwm_lit {kind}, or it is damaged{advice}")
        stored: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        version = stored[version_key]
    except (OSError, RuntimeError, pickle.UnpicklingError, LookupError, TypeError) as error:
        raise UserError(f"{path} is not an rwm_lit {kind}, or it is damaged") from error
    if version not in range(1, known + 1):
        raise UserError(f"{path} has format {version}, and this release reads 1 to {known}")
    return stored


def _advice(damaged: Path) -> str:
    for other in filter(_is_whole, sorted(damaged.parent.glob("*.ckpt"))):
        index = read_file(other, "format_version", FORMAT_VERSION, "checkpoint")
        if not shards.first_damaged(index, other.parent):
            return f"; {other} is whole, so use that, and to train on, another --run_dir"
    return ""


def _is_whole(path: Path) -> bool:
    stat = path.stat()
    return _checksums_hold(path, stat.st_ino, stat.st_size, stat.st_ctime_ns)


@cache  # a command opens a checkpoint several times, and this reads all of it
def _checksums_hold(path: Path, *version: int) -> bool:
    """torch stores a CRC for each tensor, and does not check it. This streams the file."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except zipfile.BadZipFile, EOFError, OSError, RuntimeError, ValueError, zlib.error:
        return False

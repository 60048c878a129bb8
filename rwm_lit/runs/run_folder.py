"""A run's folder: who may write to it, and its record of settings and versions."""

import os
import platform
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from pathlib import Path

from filelock import FileLock, Timeout

from rwm_lit.errors import UserError
from rwm_lit.runs import shards
from rwm_lit.runs.checkpoint import BEST, LAST, CheckpointInfo
from rwm_lit.utils.files import replacing

CONFIG, VERSIONS, LOCK = "config.yaml", "versions.txt", "run.lock"
VERSIONS_TITLE = "# rwm_lit ran on Python"


def starting_point(folder: Path, ckpt_path: str | None) -> CheckpointInfo | None:
    """The checkpoint to resume from, if any."""
    if ckpt_path == "last":
        return CheckpointInfo.read(folder / LAST) if (folder / LAST).exists() else None
    return CheckpointInfo.read(Path(ckpt_path).expanduser()) if ckpt_path else None


def continues(folder: Path, start: CheckpointInfo | None) -> bool:
    """Whether this is the folder's own run, and neither a new one nor a branch."""
    return start is not None and start.path.resolve() == (folder / LAST).resolve()


def is_run(folder: Path) -> bool:
    path = folder / VERSIONS
    return path.is_file() and path.read_bytes().startswith(VERSIONS_TITLE.encode())


def is_own_config(path: Path) -> bool:
    """Whether a run recorded this config file, which then stands for the folder that it is in."""
    return (path.name == CONFIG or path.match("config-until-*.yaml")) and is_run(path.parent)


def check_room(folder: Path, disk_bytes: float) -> str:
    """Refuse a run whose checkpoints could not all be written. Says what it found."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    paths = *folder.glob("*.ckpt*"), *folder.glob(f"{shards.FOLDER}/*/*")
    written = {(stat := path.stat()).st_ino: stat.st_size for path in paths}
    needed = disk_bytes - sum(written.values())
    free = shutil.disk_usage(existing).free
    found = f"checkpoints need {needed / 1e9:.2f} GB, and {existing} has {free / 1e9:.2f} GB free"
    if needed > free:
        raise UserError(f"{found}; make room, or choose another --run_dir")
    if not os.access(existing, os.W_OK):
        raise UserError(f"cannot write to {existing}; choose another --run_dir")
    return found


def check_free(folder: Path, ckpt_path: str | None) -> None:
    """Refuse a new run or a branch that would overwrite something."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"the run folder {folder} is a file")
    holds_run = is_run(folder)
    if ckpt_path == "last" and holds_run and not _passed_first_checkpoint(folder):
        return
    if any(path.name not in (LOCK, f"{VERSIONS}.partial") for path in folder.glob("*")):
        advice = "choose another --run_dir"
        if holds_run and ckpt_path is None:
            advice = f"continue it with --ckpt_path last, or {advice}"
        elif holds_run and ckpt_path == "last":
            advice = f"it has lost its {LAST}, so pass its {BEST} as --ckpt_path and {advice}"
        raise UserError(f"the run folder {folder} is already in use: {advice}")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other runs out of the folder. The lock ends with the process, however that ends."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = FileLock(folder / LOCK).acquire(blocking=False)
    except Timeout as error:
        raise UserError(
            f"the run folder {folder} is in use by a run that is still going"
        ) from error
    except OSError as error:
        raise UserError(f"cannot write to the run folder {folder}: {error.strerror}") from error
    with held:
        yield


def record(folder: Path, config: str) -> None:
    for name, text in (VERSIONS, _versions()), (CONFIG, config):  # the first marks it as a run
        with replacing(folder / name) as partial:
            partial.write_text(text, encoding="utf-8")


def keep_config(folder: Path, iteration: int) -> None:
    """Set aside the config that the run has had so far."""
    kept = folder / f"config-until-{iteration}.yaml"
    if (folder / CONFIG).exists() and not kept.exists():
        with replacing(kept) as partial:
            shutil.copyfile(folder / CONFIG, partial)


@cache
def _versions() -> str:
    packages = {"{Name}=={Version}".format_map(d.metadata) for d in metadata.distributions()}
    return "\n".join(
        [f"{VERSIONS_TITLE} {platform.python_version()}", *sorted(packages, key=str.lower), ""]
    )


def _passed_first_checkpoint(folder: Path) -> bool:
    """Whether a run got past iteration 0, and so has lost its last checkpoint."""
    return any(not path.name.startswith("00000") for path in folder.glob("episodes/*"))

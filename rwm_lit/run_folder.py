"""A run's folder: who may write to it, and its record of settings and versions."""

import platform
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path

from filelock import FileLock, Timeout

from rwm_lit.checkpoint import BEST, LAST, Header
from rwm_lit.errors import UserError

CONFIG, VERSIONS, LOCK = "config.yaml", "versions.txt", "run.lock"


def starting_point(folder: Path, ckpt_path: str | None) -> Header | None:
    """The checkpoint to resume from, if any."""
    if ckpt_path == "last":
        return Header.read(folder / LAST) if (folder / LAST).exists() else None
    return Header.read(Path(ckpt_path).expanduser()) if ckpt_path else None


def continues(folder: Path, start: Header | None) -> bool:
    """Whether this is the folder's own run, and neither a new one nor a branch."""
    return start is not None and start.path.resolve() == (folder / LAST).resolve()


def check_free(folder: Path, ckpt_path: str | None) -> None:
    """Refuse a new run or a branch that would overwrite something."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"the run folder {folder} is a file")
    holds_run = (folder / VERSIONS).is_file() and (folder / CONFIG).is_file()
    if ckpt_path == "last" and holds_run and not _passed_first_checkpoint(folder):
        return
    if any(path.name != LOCK for path in folder.glob("*")):
        advice = "choose another --run_dir"
        if holds_run and ckpt_path is None:
            advice = f"continue it with --ckpt_path last, or {advice}"
        elif holds_run and ckpt_path == "last":
            advice = f"it has lost its {LAST}, so pass its {BEST} as --ckpt_path and {advice}"
        raise UserError(f"the run folder {folder} is already in use: {advice}")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system drops the lock when the process ends, however it ends."""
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
    packages = sorted({f"{d.name}=={d.version}" for d in metadata.distributions()}, key=str.lower)
    versions = "\n".join([f"# Python {platform.python_version()}", *packages, ""])
    (folder / CONFIG).write_text(config, encoding="utf-8")
    (folder / VERSIONS).write_text(versions, encoding="utf-8")


def keep_config(folder: Path, iteration: int) -> None:
    """Set aside the config that the run has had so far."""
    kept = folder / f"config-until-{iteration}.yaml"
    if (folder / CONFIG).exists() and not kept.exists():
        shutil.copyfile(folder / CONFIG, kept)


def _passed_first_checkpoint(folder: Path) -> bool:
    """Whether a run got past iteration 0, and so has lost its last checkpoint."""
    return any(not path.name.startswith("00000") for path in folder.glob("episodes/*"))

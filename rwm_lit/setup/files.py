"""The files that settings name. A run knows them by their content, and carries its level files."""

import base64
import hashlib
import shutil
import tempfile
import weakref
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rwm_lit.config import FILE_SETTINGS, MAX_LEVEL_BYTES
from rwm_lit.errors import UserError
from rwm_lit.runs.checkpoint import CheckpointInfo

LEVEL_FILES = [f"data.env.{name}" for name in FILE_SETTINGS]
NAMED_FILES = [*LEVEL_FILES, "model.prompts", "warm_start.demonstrations"]


class Files:
    def __init__(
        self, settings: Mapping[str, Any], run: CheckpointInfo | None, training: bool
    ) -> None:
        """A file that has gone is taken from `run`, as are its training levels in evaluation."""
        self.digests: dict[str, str] = {}
        self.packed: dict[str, list[str]] = {}  # as in `Conventions.files`
        self.paths: dict[str, str] = {}  # where the level files can be read
        for name in filter(settings.get, NAMED_FILES):
            path = Path(given := settings[name]).expanduser()
            unchanged = run is not None and run.settings.get(name) == given
            fixed = not training and name not in LEVEL_FILES[1:]
            if run and unchanged and (fixed or not path.is_file()):
                if name in run.conventions.files:
                    path = self._unpack(path.name, run.conventions.files[name][1])
                elif name not in LEVEL_FILES:  # the run has no further use for it
                    self.digests[name] = run.provenance.facts[name]
                    continue
            try:
                if name in LEVEL_FILES and path.stat().st_size > MAX_LEVEL_BYTES:
                    raise UserError(
                        f"{path} is larger than the limit of {MAX_LEVEL_BYTES // 2**20} MiB"
                    )
                self.digests[name] = digest_of(path)
                if name in LEVEL_FILES:
                    self.packed[name] = [
                        given,
                        base64.b64encode(zlib.compress(path.read_bytes())).decode(),
                    ]
            except OSError as error:
                raise UserError(f"cannot read {path} ({name}): {error.strerror}") from error
            self.paths[name] = str(path)

    def _unpack(self, name: str, packed: str) -> Path:
        weakref.finalize(self, shutil.rmtree, folder := tempfile.mkdtemp(prefix="rwm_lit-"), True)
        content = zlib.decompressobj().decompress(base64.b64decode(packed), MAX_LEVEL_BYTES)
        (path := Path(folder, name)).write_bytes(content)
        return path


def digest_of(path: Path) -> str:
    """Line ends and trailing spaces make no difference."""
    digest = hashlib.sha256()
    with path.open(encoding="utf-8-sig", errors="replace") as lines:
        for line in lines:
            digest.update(line.rstrip().encode() + b"\n")
    return f"sha256:{digest.hexdigest()[:16]}"

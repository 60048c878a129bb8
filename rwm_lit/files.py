"""Writing a file so that a crash or a full disk cannot leave half of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path beside the target, which takes its place if all goes well."""
    partial = Path(f"{path}.partial")
    partial.parent.mkdir(parents=True, exist_ok=True)
    partial.unlink(missing_ok=True)  # a crash may have left a link here
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)

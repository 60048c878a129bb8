"""Writing files so that a crash cannot leave half of one, and encoding frames for them."""

import base64
import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path, which replaces `path` if the block succeeds."""
    partial = Path(f"{path}.partial")
    partial.parent.mkdir(parents=True, exist_ok=True)
    partial.unlink(missing_ok=True)  # a crash may have left a link here
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def png_url(frame: NDArray[np.uint8]) -> str:
    return _png_url(frame.shape[1], frame.shape[0], frame.tobytes())


@lru_cache(maxsize=128)  # repeats of a level see the same frames
def _png_url(width: int, height: int, pixels: bytes) -> str:
    Image.frombytes("RGB", (width, height), pixels).save(
        png := io.BytesIO(), "PNG", compress_level=3
    )
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()

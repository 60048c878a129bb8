"""Keeps our dependencies from fetching code from the hub."""

import importlib
import logging
import os
import sys
from functools import cache
from typing import Any


def disable() -> None:
    """Call this before transformers loads a model's code. The user's own choice stands."""
    os.environ.setdefault("USE_HUB_KERNELS", "0")


@cache
def bitsandbytes() -> Any:
    """Import it, which is slow. On some CPUs it would download a kernel that is not used here."""
    logging.getLogger("bitsandbytes").setLevel(logging.ERROR)  # or it would say that it misses it
    kernels = sys.modules.get("kernels")
    sys.modules["kernels"] = None  # type: ignore[assignment]
    try:
        return importlib.import_module("bitsandbytes")
    finally:
        del sys.modules["kernels"]
        if kernels:
            sys.modules["kernels"] = kernels

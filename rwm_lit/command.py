"""What the commands share: a quiet terminal, and bad input as one line."""

import argparse
import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from rwm_lit.errors import UserError

log = logging.getLogger("rwm_lit")


@contextmanager
def command() -> Iterator[None]:
    """Import torch and its like inside this, since they read these settings as they load."""
    # By default OpenMP's idle threads spin for so long that one other busy program makes a small
    # model many times slower.
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")
    log.setLevel(logging.INFO)
    log.addHandler(logging.StreamHandler(sys.stdout))
    log.propagate = False
    try:
        yield
    except UserError as error:
        print("error:", " ".join(str(error).split()), file=sys.stderr)
        sys.exit(2)


class ArgumentParser(argparse.ArgumentParser):
    def __init__(self, name: str, description: str | None) -> None:
        super().__init__(f"python -m rwm_lit.{name}", description=description, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise UserError(message)


def within(kind: Callable[[str], float], least: float, most: float) -> Callable[[str], float]:
    """An argument's type."""

    def number(text: str) -> float:
        if not least <= kind(text) <= most:
            raise argparse.ArgumentTypeError(f"{text} is not from {least} to {most}")
        return kind(text)

    return number


def quiet_libraries() -> None:
    import lightning  # noqa: F401  (it sets its log levels as it loads)
    import transformers

    for library in "lightning.pytorch", "lightning.fabric":
        logging.getLogger(library).setLevel(logging.WARNING)
    logging.getLogger("bitsandbytes").setLevel(logging.ERROR)  # it misses a kernel that is not used
    transformers.logging.disable_progress_bar()
    warnings.filterwarnings("ignore", ".*LeafSpec")  # Lightning's own use of torch
    warnings.filterwarnings("ignore", "LightningCLI's args parameter")

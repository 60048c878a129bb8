"""What the commands share: a quiet terminal, and bad input as one line."""

import argparse
import errno
import logging
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import NoReturn

from rwm_lit.errors import UserError, is_out_of_memory, log
from rwm_lit.utils.allocator import keep_freed_memory

LOST_RANK = (
    "Connection closed by peer",
    "Connection reset by peer",
    "NCCL error",
    "Timed out waiting",
)
KEPT = "Earlier checkpoints are whole, and --ckpt_path last continues a run."


@contextmanager
def command() -> Iterator[None]:
    """Wraps a command. Import torch inside it, since torch reads these variables as it loads."""
    # By default OpenMP's idle threads spin for so long that one other busy program makes a small
    # model many times slower.
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")
    # Passes differ in length, which would fragment a GPU's memory.
    os.environ.setdefault("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
    keep_freed_memory()
    log.setLevel(logging.INFO)
    log.addHandler(logging.StreamHandler(sys.stdout))
    log.propagate = False
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except (UserError, OSError, MemoryError, RuntimeError) as error:
        if not (message := explain(error)):
            raise
        print("error:", " ".join(message.split()), file=sys.stderr)
        sys.exit(2)


def explain(error: BaseException | None) -> str | None:
    """One line for a failure that the user can mend. Libraries may have wrapped it in another."""
    if error is None:
        return None
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"cannot write: {error.strerror}. {KEPT}"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if is_out_of_memory(error):
        return (
            "out of memory, where no smaller pass helps; set model.engine.memory_gb so that the "
            f"run plans for less, or lower model.engine.token_budget. {KEPT}"
        )
    if any(words in str(error) for words in LOST_RANK):
        return f"another rank has stopped or does not answer; see its output. {KEPT}"
    return explain(error.__context__)


class ArgumentParser(argparse.ArgumentParser):
    def __init__(self, name: str, description: str | None) -> None:
        super().__init__(f"python -m rwm_lit.{name}", description=description, allow_abbrev=False)

    def parse_with_settings(
        self, arguments: Sequence[str] | None, replaced: Mapping[str, str] | None = None
    ) -> tuple[argparse.Namespace, list[str]]:
        """The command's own options, and the config files and settings in their order.

        `replaced` holds options that would be ignored here, and what to give in their place.
        """
        self.epilog = "--config FILE and settings such as --data.env.name are read as by fit."
        given, own, settings = iter(sys.argv[1:] if arguments is None else arguments), [], []
        for word in given:
            name, equals, _ = word.partition("=")
            if replaced and name in replaced:
                raise UserError(f"{name} does not apply here; use {replaced[name]}")
            if not name.startswith("--") or name in self._option_string_actions:
                own.append(word)
            else:
                settings += [word] if equals else [word, *islice(given, 1)]
        return self.parse_args(own), settings

    def error(self, message: str) -> NoReturn:
        raise UserError(message)


def within(kind: Callable[[str], float], least: float, most: float) -> Callable[[str], float]:
    """An argparse type for a number in this range."""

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
    transformers.logging.disable_progress_bar()
    warnings.filterwarnings("ignore", "Found .* in eval mode")  # that is how dropout is kept off
    warnings.filterwarnings("ignore", ".*LeafSpec")  # Lightning's own use of torch
    warnings.filterwarnings("ignore", "LightningCLI's args parameter")

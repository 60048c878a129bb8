"""What the package tells its user: the log, and the errors that commands print as one line."""

import logging

log = logging.getLogger("rwm_lit")


class UserError(ValueError):
    """Something that the user can put right. The message names the cause."""


class SimulatorCrash(UserError):
    """A simulator died or hung. Its episodes are played again, and only a repeat ends the run."""

    def __init__(self, message: str, caused: bool = False) -> None:
        super().__init__(message)
        self.caused = caused  # it came in this very call, and not in another episode's


def is_out_of_memory(error: BaseException) -> bool:
    words = "out of memory", "_ALLOC_FAILED", "can't allocate memory"  # CUDA's, cuBLAS's, a CPU's
    return isinstance(error, MemoryError) or any(own in str(error) for own in words)

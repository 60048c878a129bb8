"""The errors that commands print as one line."""


class UserError(ValueError):
    """Something that the user can put right. The message names the cause."""


class SimulatorCrash(UserError):
    """A simulator died or hung. Its episodes are played again, and only a repeat ends the run."""

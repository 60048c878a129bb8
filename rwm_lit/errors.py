"""The error that commands print as one line."""


class UserError(ValueError):
    """Something that the user can put right. The message names the cause."""

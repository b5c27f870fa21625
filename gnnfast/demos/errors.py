"""The error that commands report plainly."""


class UserError(Exception):
    """A fault in the user's arguments or files. The command prints its message without a traceback."""

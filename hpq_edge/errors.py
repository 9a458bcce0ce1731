"""Failures that a user can mend. Each message is a sentence with the cause and the fix."""


class UserError(Exception):
    """Shown without a traceback by the commands, and as a 400 by the server."""


class NotFoundError(UserError):
    """The generation or moment that was asked for does not exist."""


class TooLargeError(UserError):
    """The input is past a documented limit."""


class BusyError(UserError):
    """It cannot be done now, but may be later."""


class StoppedError(UserError):
    """Long work was ended on purpose, and did not fail."""

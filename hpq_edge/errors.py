"""Failures that a user can mend. Each message is a sentence with the cause and the fix."""


class UserError(Exception):
    """Shown without a traceback by the commands, and with its HTTP `status` by the server."""

    status = 400


class NotFoundError(UserError):
    """The generation or moment that was asked for does not exist."""

    status = 404


class BusyError(UserError):
    """It cannot be done now, but may be later."""

    status = 409


class TooLargeError(UserError):
    """The input is past a documented limit."""

    status = 413


class UnavailableError(UserError):
    """The request is sound, but the daemon is overloaded or stuck, or its disk takes no writes."""

    status = 503


class StoppedError(UserError):
    """Long work was ended on purpose, and did not fail."""

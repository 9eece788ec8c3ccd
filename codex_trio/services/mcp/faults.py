"""What can go wrong with a server, and how much of it is put up with."""

MAX_MESSAGE_BYTES = 16 * 2**20
#: Messages that wait for a server to take them.
MAX_UNSENT = 1024

TOO_LARGE = f"the reply is over {MAX_MESSAGE_BYTES:,} bytes"


class ServerError(Exception):
    """One request failed, or the server could not be started."""


class ServerLost(ServerError):
    """The connection is gone. A request that was on its way may have taken effect."""


class SessionExpired(ServerLost):
    """The server no longer knows us, so it did not act on the request."""


def cause_of(error: BaseException) -> BaseException:
    """The SDK's task groups wrap each error, some of them several times."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error

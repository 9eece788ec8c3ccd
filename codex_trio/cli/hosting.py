"""Running a command's async part: signals, errors, the trace file and the exit status."""

import logging
import os
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click
import trio

from .. import CodexError
from .concurrency import first_of
from .escaping import inert, one_line
from .output import json_line, write_all
from .status import killed_by

if TYPE_CHECKING:
    from ..testing import TraceWriter

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def host(main: Callable[[], Awaitable[int]]) -> NoReturn:
    """Exit with the status that `main` returns. A signal cancels it, and so tears it down."""
    # What a user must know arrives as an event; logging's last resort would repeat it.
    for name in ("codex_trio", "mcp", "client"):  # The last two are the MCP SDK's.
        logging.getLogger(name).addHandler(logging.NullHandler())
    with reporting_errors():
        sys.exit(trio.run(_until_signalled, main))


def finish(result: str | Mapping[str, object], status: int) -> NoReturn:
    """Print text or JSON, and exit: the end of a command that has no async part."""
    with reporting_errors():
        write_all(1, inert(result) + "\n" if isinstance(result, str) else json_line(result))
    sys.exit(status)


@contextmanager
def reporting_errors() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        sys.exit(killed_by(signal.SIGPIPE))
    except (CodexError, OSError) as error:
        raise click.ClickException(one_line(str(error))) from None


async def _until_signalled(main: Callable[[], Awaitable[int]]) -> int:
    # One that is ignored, as under nohup, stays ignored.
    heeded = [number for number in _STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    if not heeded:
        return await main()
    with trio.open_signal_receiver(*heeded) as signals:
        return await first_of(main, lambda: _status_of_next(signals))


async def _status_of_next(signals: AsyncIterator[int]) -> int:
    return killed_by(await anext(signals))


@contextmanager
def open_trace(path: Path | None) -> Iterator["TraceWriter | None"]:
    """The `trace=` option for `--trace`. A trace holds the whole conversation, so it is private."""
    if path is None:
        yield None
        return
    from ..testing import TraceWriter

    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    except OSError as error:
        problem = f"cannot write the trace to {str(path)!r}: {error.strerror}"
        raise click.ClickException(f"{problem}; give --trace another path") from None
    with os.fdopen(descriptor, "wb") as file:
        yield TraceWriter(file)

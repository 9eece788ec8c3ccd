"""What a command reads and writes: a pipe, or a pseudo-terminal."""

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Self

import trio

MAX_TYPED_AHEAD = 1024 * 1024

_ROWS_AND_COLUMNS = (24, 80)
#: What a pipe holds by default, and the most that Linux lets a command enlarge it to.
_PIPE_BYTES = 64 * 1024
_LARGEST_PIPE_BYTES = 1024 * 1024


class Console:
    """Passes stdout and stderr, merged, to `on_output`. Without `tty`, stdin is empty.

    Our copy of the command's end stays open. The output ends with the tree, not with the pipe,
    which a process outside the tree may have been handed.
    """

    def __init__(self, on_output: Callable[[bytes], None], *, tty: bool = False) -> None:
        self._on_output = on_output
        self._typed_ahead = bytearray()
        self._keyboard = trio.lowlevel.ParkingLot()
        with ExitStack() as stack:
            self._ours, self.stdout = os.openpty() if tty else os.pipe()
            stack.callback(os.close, self._ours)
            stack.callback(os.close, self.stdout)
            os.set_blocking(self._ours, False)
            if tty:
                import termios  # Windows has none, and can import this package.

                termios.tcsetwinsize(self.stdout, _ROWS_AND_COLUMNS)
                self.stdin = self.stdout
            else:
                self.stdin = os.open(os.devnull, os.O_RDONLY)
                stack.callback(os.close, self.stdin)
            self._descriptors = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._descriptors.close()

    def type(self, keys: bytes) -> None:
        """Queue input for a terminal. Raises `ValueError` rather than queue too much."""
        if len(self._typed_ahead) + len(keys) > MAX_TYPED_AHEAD:
            raise ValueError(f"at most {MAX_TYPED_AHEAD} bytes can wait for the command to read")
        self._typed_ahead += keys
        self._keyboard.unpark()

    async def relay_input(self) -> None:
        with suppress(OSError):  # The terminal was hung up.
            while True:
                while not self._typed_ahead:
                    await self._keyboard.park()
                await trio.lowlevel.wait_writable(self._ours)
                with suppress(BlockingIOError):
                    del self._typed_ahead[: os.write(self._ours, self._typed_ahead)]

    async def relay_output(self) -> None:
        while True:
            await trio.lowlevel.wait_readable(self._ours)
            if self._read() == 0:
                return

    def drain(self) -> None:
        """Pass on what has been written so far. A writer that goes on cannot keep us here."""
        left = _LARGEST_PIPE_BYTES
        while left > 0 and (size := self._read()):
            left -= size

    def _read(self) -> int | None:
        """How much was passed on: `None` for nothing yet, and 0 once a terminal is hung up."""
        try:
            data = os.read(self._ours, _PIPE_BYTES)
        except BlockingIOError:
            return None
        except OSError:
            return 0
        self._on_output(data)
        return len(data)

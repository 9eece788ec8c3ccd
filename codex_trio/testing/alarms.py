"""A test runner's time limit, such as pytest-timeout's, during a search.

Its signal raises wherever the search happens to be, which would pass for a failure of that
schedule, or break Trio's loop. A search already stops cleanly for Ctrl-C, so it is sent that.
"""

import signal
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

import trio

#: Code that takes this long to reach a checkpoint is interrupted where it is.
_SECONDS_TO_STOP = 2


@contextmanager
def alarm_as_interrupt() -> Iterator[list[BaseException]]:
    """Gives a list, into which goes what the alarm would have raised."""
    raised: list[BaseException] = []
    can_ring = hasattr(signal, "SIGALRM") and threading.current_thread() is threading.main_thread()
    if not (can_ring and callable(original := signal.getsignal(signal.SIGALRM))):
        yield raised
        return

    @trio.lowlevel.enable_ki_protection  # So Trio holds Ctrl-C back until it is between steps.
    def ring(number: int, frame: FrameType | None) -> None:
        if raised:
            raise KeyboardInterrupt
        try:
            original(number, frame)
        except BaseException as error:
            error.add_note("".join(["The search was at:\n", *traceback.format_stack(frame, 3)]))
            raised.append(error)
            signal.setitimer(signal.ITIMER_REAL, _SECONDS_TO_STOP, _SECONDS_TO_STOP)
            signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGALRM, ring)
    on_interrupt = signal.getsignal(signal.SIGINT)
    if on_interrupt is signal.SIG_IGN:  # As in a shell's background job.
        signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield raised
    finally:
        if raised:
            signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, original)
        if on_interrupt is signal.SIG_IGN:
            signal.signal(signal.SIGINT, on_interrupt)

"""The chat's own commands. Any other line is for the model, even if it starts with a slash."""

import re
from contextlib import suppress

from .. import RollbackFailed, Thread
from .escaping import shortened
from .recovery import prompt_of
from .transcript import Transcript


async def run_slash_command(line: str, thread: Thread, transcript: Transcript) -> bool:
    """False if `line` is not one."""
    match line.split():
        case ["/compact" | "/rollback" as name, *_] if thread.active_turn is not None:
            transcript.error(f"{name} needs an idle thread; wait, or interrupt with Ctrl-C")
        case ["/compact"] if not thread.history:
            transcript.note("There is nothing to compact.")
        case ["/compact"]:
            await thread.compact()
        case ["/rollback"]:
            await _roll_back(1, thread, transcript)
        case ["/rollback", count] if re.fullmatch("[1-9][0-9]{0,8}", count):
            await _roll_back(int(count), thread, transcript)
        case ["/compact" | "/rollback", *_]:
            transcript.error("use /compact, /rollback, or /rollback with a number of turns")
        case _:
            return False
    return True


async def _roll_back(count: int, thread: Thread, transcript: Transcript) -> None:
    if count > len(thread.turns):
        transcript.error(f"cannot take back {count}: this thread has {len(thread.turns)}")
        return
    with suppress(RollbackFailed):  # An `Error` event tells the user.
        for turn in await thread.rollback(count):
            transcript.note(f"Took back: {shortened(prompt_of(turn))}")
        transcript.note("Whatever commands changed stays changed.")

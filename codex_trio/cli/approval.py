"""Putting a command to the user."""

import os
import termios
from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio

from .. import Approve, ApproveForSession, Deny, RequestClosed, Thread, answers, events
from .hosting import first_of
from .output import Output
from .transcript import Transcript

Ask = Callable[[str], Awaitable[answers.Decision]]

_NO = Deny("The user said no.")
_DECISIONS: dict[str, answers.Decision] = {
    spelling: decision
    for word, decision in [("yes", Approve()), ("no", _NO), ("always", ApproveForSession())]
    for spelling in (word, word[0])
}

#: The start of a longer command may have scrolled away, so the question gives its size.
_SHORT_COMMAND = 200


def decision_in(line: str) -> answers.Decision | None:
    return _DECISIONS.get(line.strip().lower())


async def settle(
    thread: Thread, request: events.ExecApprovalRequest, transcript: Transcript, ask: Ask
) -> None:
    """Show the request and answer it, unless it is withdrawn first.

    The caller shows no events meanwhile, so no other output can push the command out of sight.
    """

    async def answer() -> None:
        decision = await ask(_question(request.command[-1]))
        with suppress(RequestClosed):
            await thread.answer(request, decision)

    async def closed() -> None:
        with thread.events() as stream:
            async for _ in stream:
                if request not in thread.requests:
                    return

    # To answer an unfinished turn's request would recover it. If it is recovered, it asks again.
    if transcript.has_begun(request.turn_id) and request in thread.requests:
        transcript.propose(request)
        await first_of(answer, closed)


def _question(script: str) -> str:
    size = ""
    if line_breaks := script.count("\n"):
        size = f" ({line_breaks + 1:,} lines, {len(script):,} characters)"
    elif len(script) > _SHORT_COMMAND:
        size = f" ({len(script):,} characters)"
    return f"Run it{size}? [y]es, [n]o, [a]lways this command:"


async def ask_if_possible(
    output: Output, transcript: Transcript, question: str
) -> answers.Decision:
    """Ask on the terminal, outside the chat. With no terminal, the answer is no."""
    if not can_ask():
        transcript.note("Declined: approval needs a terminal on stdin and stderr.", "yellow")
        return Deny("Nobody is there to approve commands, so do without them.")
    while True:
        line = await ask_line(output, question)
        if decision := decision_in(line) if line.strip() else _NO:
            return decision


def can_ask() -> bool:
    return os.isatty(0) and os.isatty(2)


async def ask_line(output: Output, question: str) -> str:
    """The line that the user types next, with its newline; empty at the end of input."""
    await output.flush()
    termios.tcflush(0, termios.TCIFLUSH)  # What was typed before the question is no answer.
    output.stderr.write(f"{question} ")
    line = ""
    try:
        await output.flush()
        await trio.lowlevel.wait_readable(0)
        line = os.read(0, 4096).decode(errors="replace")
    finally:
        if not line.endswith("\n"):
            output.stderr.write("\n")
    return line

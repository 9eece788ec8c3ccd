"""Deciding what becomes of a turn that was suspended, or whose process died."""

import click

from .. import Thread, turns
from .approval import ask_line, can_ask
from .escaping import shortened
from .output import Output
from .transcript import Transcript


async def should_recover(
    thread: Thread, chosen: bool | None, output: Output, transcript: Transcript, *, has_prompt: bool
) -> bool:
    """`chosen` is `--recover` or `--no-recover`. Without either, ask if there is a terminal."""
    turn = thread.unfinished_turn
    if turn is None or turn.kind != "regular":  # No other kind can be recovered.
        return False
    transcript.note(f"The last turn never finished: {shortened(prompt_of(turn))}", "yellow")
    if chosen is None and can_ask():
        chosen = await _ask(output)
    if chosen or (chosen is None and not has_prompt):
        transcript.note("Recovering it. No command that had begun is run again.")
        return True
    transcript.note("A new message closes it as interrupted. With --recover it is finished first.")
    return False


def prompt_of(turn: turns.Turn) -> str:
    said = [item.text for item in turn.items if isinstance(item, turns.UserMessageItem)]
    return said[0] if said else f"({turn.kind} turn)"


async def _ask(output: Output) -> bool:
    while line := await ask_line(output, "Recover it? [y]es, [n]o:"):
        if (word := line.strip().lower()) in ("y", "yes", "n", "no"):
            return word.startswith("y")
    raise click.Abort

"""Deciding what becomes of a turn that was suspended, or whose process died."""

import click

from .. import Thread, turns
from .display import Page
from .escaping import shortened
from .output import Output
from .questions import Question, ask_plainly, can_ask

_WORDS = {"y": True, "yes": True, "n": False, "no": False}
_QUESTION = Question("Recover it? [y]es, [n]o", {}, lambda line: _WORDS.get(line.lower()))


async def should_recover(
    thread: Thread, chosen: bool | None, output: Output, page: Page, *, has_prompt: bool
) -> bool:
    """`chosen` is `--recover` or `--no-recover`. Without either, ask if there is a terminal."""
    turn = thread.unfinished_turn
    if turn is None or turn.kind != "regular":  # No other kind can be recovered.
        return False
    page.note(f"The last turn never finished: {shortened(prompt_of(turn))}", "yellow")
    if chosen is None and can_ask() and (chosen := await ask_plainly(output, _QUESTION)) is None:
        raise click.Abort
    if chosen or (chosen is None and not has_prompt):
        page.note("Recovering it. No command that had begun is run again.")
        return True
    page.note("A new message closes it as interrupted. With --recover it is finished first.")
    return False


def prompt_of(turn: turns.Turn) -> str:
    said = [item.text for item in turn.items if isinstance(item, turns.UserMessageItem)]
    return said[0] if said else f"({turn.kind} turn)"

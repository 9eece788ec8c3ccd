"""`codex-trio demo`."""

from pathlib import Path

import click

from . import trace_option


@click.command()
@trace_option
def demo(trace: Path | None) -> None:
    """Watch turns being steered, stopped and handed over.

    The model is scripted, so this needs no key and no network. The engine, the store and the
    processes are real, and each claim is checked.
    """
    from ..demo import play
    from ..hosting import host

    host(lambda: play(trace))

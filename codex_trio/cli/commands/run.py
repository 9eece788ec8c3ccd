"""`codex-trio run`."""

import io
import os
import sys
from typing import Any

import click

from . import configuration_options, store_option, trace_option


@click.command()
@click.argument("prompt", required=False)
@configuration_options
@click.option(
    "-s",
    "--sandbox",
    type=click.Choice(["read-only", "workspace-write", "danger-full-access"]),
    help="What the model's commands and patches may do without asking.",
)
@click.option(
    "-a",
    "--ask-for-approval",
    type=click.Choice(["untrusted", "on-request", "on-failure", "never"]),
    help="When to ask: for each action, to leave the sandbox, or never.",
)
@click.option("--resume", metavar="ID", help="Continue a stored thread, in its working folder.")
@click.option("--last", is_flag=True, help="Continue the most recently written thread.")
@click.option(
    "--recover/--no-recover",
    default=None,
    help="Whether to finish a turn that was suspended or crashed. By default, ask; with no "
    "terminal, only if there is no prompt.",
)
@store_option
@click.option("--json", "as_json", is_flag=True, help="Print events, one JSON object a line.")
@trace_option
def run(prompt: str | None, as_json: bool, **flags: Any) -> None:
    """Run a coding agent on PROMPT, or chat if there is none.

    With `-`, or with piped input and no PROMPT, the prompt is read from stdin. The answer goes to
    stdout and everything else to stderr. Settings come from $CODEX_HOME/config.toml, and the key
    from $OPENAI_API_KEY.

    Commands run in a sandbox. Whatever needs your yes is declined if there is no terminal.
    """
    from ..choices import Choices
    from ..hosting import host

    choices = Choices(**flags)
    if choices.last and choices.resume is not None:
        raise click.UsageError("give --resume or --last, not both")
    if choices.recover and not choices.is_resuming:
        raise click.UsageError("--recover needs --resume or --last")
    may_only_recover = prompt is None and choices.is_resuming and choices.recover is not False
    if prompt is not None or not os.isatty(0):
        text = _read_stdin() if prompt is None or prompt == "-" else prompt
        if not text.strip() and not may_only_recover:
            raise click.UsageError("the prompt is empty; give it as PROMPT or on stdin")
    elif os.isatty(2) and not as_json:
        from ..chat import chat

        host(lambda: chat(choices))
    elif may_only_recover:
        text = ""
    else:
        raise click.UsageError("give a PROMPT: the chat needs a terminal, and has no --json")
    from ..one_turn import run_one_turn

    host(lambda: run_one_turn(choices, text if text.strip() else None, as_json=as_json))


def _read_stdin() -> str:
    from ... import Limits

    limit = Limits().message_bytes
    data = sys.stdin.buffer.read(limit + 1) if sys.stdin else b""
    if len(data) > limit:
        raise click.UsageError(f"the prompt on stdin is over {limit:,} bytes; send less")
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise click.UsageError(f"the prompt on stdin is not UTF-8, at byte {error.start}") from None

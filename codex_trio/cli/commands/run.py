"""`codex-trio run`."""

import os
import sys
from pathlib import Path

import click

from . import store_option, trace_option

DEFAULT_MODEL = "gpt-5.5"


@click.command()
@click.argument("prompt", required=False)
@click.option(
    "-m",
    "--model",
    metavar="NAME",
    help=f"The model. By default {DEFAULT_MODEL}, or that of the resumed thread.",
)
@click.option(
    "--base-url",
    metavar="URL",
    help="A server with the Responses API. By default $OPENAI_BASE_URL, or OpenAI.",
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
def run(
    prompt: str | None,
    model: str | None,
    base_url: str | None,
    resume: str | None,
    last: bool,
    recover: bool | None,
    store: str | None,
    as_json: bool,
    trace: Path | None,
) -> None:
    """Run one turn on PROMPT, or chat if there is none.

    With `-`, or with piped input and no PROMPT, the prompt is read from stdin. The answer goes to
    stdout and everything else to stderr. The key comes from $OPENAI_API_KEY.

    The model can ask to run commands. They have no sandbox, so each needs your yes on a terminal.
    """
    from ..conversation import Choices
    from ..hosting import host

    choices = Choices(model, DEFAULT_MODEL, base_url, store, resume, last, recover, trace)
    if last and resume is not None:
        raise click.UsageError("give --resume or --last, not both")
    if recover and not choices.is_resuming:
        raise click.UsageError("--recover needs --resume or --last")
    may_only_recover = prompt is None and choices.is_resuming and recover is not False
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
        return data.decode()
    except UnicodeDecodeError as error:
        raise click.UsageError(f"the prompt on stdin is not UTF-8, at byte {error.start}") from None

"""`codex-trio run`."""

import os
import sys
from pathlib import Path

import click

from . import trace_option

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
@click.option("--json", "as_json", is_flag=True, help="Print events, one JSON object a line.")
@trace_option
def run(
    prompt: str | None,
    model: str | None,
    base_url: str | None,
    resume: str | None,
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

    choices = Choices(model, DEFAULT_MODEL, base_url, resume, trace)
    if prompt is None and os.isatty(0):
        if as_json or not os.isatty(2):
            raise click.UsageError("give a PROMPT: the chat needs a terminal, and has no --json")
        from ..chat import chat

        host(lambda: chat(choices))
    else:
        from ..one_turn import run_one_turn

        text = _read_stdin() if prompt is None or prompt == "-" else prompt
        if not text.strip():
            raise click.UsageError("the prompt is empty; give it as PROMPT or on stdin")
        host(lambda: run_one_turn(choices, text, as_json=as_json))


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

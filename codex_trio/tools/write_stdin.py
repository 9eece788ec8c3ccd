"""The `write_stdin` tool: type into a background terminal, or wait for more of its output."""

from functools import partial
from typing import Annotated, Any

import trio
from attrs import frozen
from msgspec import Meta

from ..ports import PreparedCall, ToolContext, ToolSpec
from ..protocol.arguments import parse_arguments
from ..protocol.errors import ToolError
from ..protocol.events import ToolApprovalRequest
from ..protocol.shapes import Shape
from .terminal import CTRL_C, MaxOutputTokens, Terminal, seconds_to_wait
from .terminals import TERMINALS, OpenTerminals

_DESCRIPTION = (
    "Type into a session that exec_command left running, or just wait for it, and return its new "
    "output. A session without a tty takes no input but Ctrl-C, which is \\u0003."
)


@frozen
class _Arguments:
    session_id: Annotated[int, Meta(description="From the output of exec_command.")]
    chars: Annotated[
        str | None, Meta(description="What to type, with \\n for Enter. Empty to only wait.")
    ] = ""
    yield_time_ms: Annotated[
        int | None,
        Meta(description="How long to wait: 250 to 30000 after input, else 5000 to 300000."),
    ] = None
    max_output_tokens: MaxOutputTokens = None


_SHAPE = Shape(_Arguments)


class WriteStdin:
    """The tool. Its calls run one at a time, so that input arrives in order."""

    spec = ToolSpec(
        "write_stdin", _DESCRIPTION, _SHAPE.schema, services=(TERMINALS,), confined=True
    )

    async def prepare(self, arguments: str, context: ToolContext[Any]) -> PreparedCall:
        call = parse_arguments(self.spec.name, _SHAPE, arguments)
        terminals: OpenTerminals = await context.service(TERMINALS)
        terminal = terminals.use(call.session_id)
        run = partial(_run, call, terminal, terminals)
        if not call.chars or call.chars == CTRL_C:
            return PreparedCall(run)
        if not terminal.tty:
            raise ToolError("Nothing was written: this session was started without tty=true.")
        if terminal.has_ended or not await terminal.input_needs_approval(context):
            return PreparedCall(run)
        command = list(terminal.report.begin.command)
        shown = {"session_id": call.session_id, "command": command, "chars": call.chars}
        return PreparedCall(run, ToolApprovalRequest(self.spec.name, shown))


async def _run(call: _Arguments, terminal: Terminal, terminals: OpenTerminals) -> str:
    began, notes = trio.current_time(), []
    if not call.chars:
        seconds = seconds_to_wait(call.yield_time_ms, 5000, 300_000)
    else:
        seconds = seconds_to_wait(call.yield_time_ms, 250, 30_000)
        try:
            terminal.type(call.chars)
        except ValueError as error:
            notes.append(f"Nothing was written: {error}.")
    await terminal.wait(seconds)
    if terminal.has_ended:
        terminals.forget(call.session_id)
    return terminal.read(trio.current_time() - began, call.max_output_tokens, *notes)

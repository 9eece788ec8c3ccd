"""A server's tools, as the thread's."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from operator import methodcaller
from typing import Any

import trio
from attrs import frozen

from ...ports import PreparedCall, ToolContext, ToolSpec
from ...protocol import events
from ...protocol.arguments import parse_arguments
from ...protocol.errors import ToolError
from ...protocol.items import ToolOutput
from ...protocol.shapes import Shape
from ...protocol.text import truncate
from .approval import is_known_read_only, needs_approval
from .faults import ServerError, ServerLost
from .link import Link, Send
from .names import function_names
from .results import output_of_call
from .servers import ApprovalMode

MAX_DESCRIPTION_TOKENS = 2000


def tools_of(link: Link, prefix: str) -> list["McpTool"]:
    server = link.server
    listed = {tool["name"]: tool for tool in link.listing if server.offers(tool["name"])}
    tools = []
    for name, function in function_names(prefix, listed).items():
        mode = server.tool_approvals.get(name, server.approval)
        hints = listed[name].get("annotations", {})
        spec = ToolSpec(
            function,
            truncate(listed[name].get("description", ""), MAX_DESCRIPTION_TOKENS),
            {"type": "object", "properties": {}} | listed[name]["inputSchema"],
            parallel=server.parallel or is_known_read_only(mode, hints),
        )
        tools.append(McpTool(spec, link, link.identity, name, mode, hints))
    return tools


@frozen(eq=False)
class McpTool:
    spec: ToolSpec
    link: Link
    identity: object
    name: str
    mode: ApprovalMode | None
    hints: Mapping[str, object]

    async def prepare(self, arguments: str, context: ToolContext[Any]) -> PreparedCall:
        values = parse_arguments(self.spec.name, Shape(dict[str, Any]), arguments)
        invocation = events.McpInvocation(self.link.server.name, self.name, values)
        send = methodcaller("call_tool", self.name, values, context.progress)
        run = partial(self._run, invocation, send, context)
        if not needs_approval(self.mode, self.hints, context.settings):
            return PreparedCall(run)
        request = events.ToolApprovalRequest(self.spec.name, values)
        return PreparedCall(run, request, ((self.identity, self.name),))

    async def _run(
        self, invocation: events.McpInvocation, send: Send, context: ToolContext[Any]
    ) -> ToolOutput:
        request = partial(self.link.request, send, context, self.identity)
        return output_of_call(*await announced(invocation, request, context))


async def announced(
    invocation: events.McpInvocation,
    request: Callable[[], Awaitable[dict[str, Any]]],
    context: ToolContext[Any],
) -> tuple[dict[str, Any], float]:
    """The reply to `request` and its seconds, between the two events. Raises `ToolError`."""
    about = context.call_id, context.turn_id, invocation
    context.emit(events.McpToolCallBegin(*about))
    began = trio.current_time()
    result: dict[str, Any] = {"Err": "The call was stopped. It may have taken effect."}
    try:
        result = {"Ok": await request()}
    except ServerError as error:
        doubt = ". It may have taken effect" if isinstance(error, ServerLost) else ""
        result = {"Err": f"The call to {invocation.server} failed: {error}{doubt}."}
        raise ToolError(result["Err"]) from None
    finally:
        seconds = trio.current_time() - began
        context.emit(events.McpToolCallEnd(*about, seconds, result))
    return result["Ok"], seconds

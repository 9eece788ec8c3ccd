"""The tools that list and read the servers' resources."""

from collections.abc import Mapping
from functools import partial
from operator import methodcaller
from typing import Annotated, Any

import trio
from attrs import asdict, frozen
from msgspec import Meta

from ...ports import PreparedCall, Tool, ToolContext, ToolSpec
from ...protocol.arguments import parse_arguments
from ...protocol.errors import ToolError
from ...protocol.events import McpInvocation, ToolApprovalRequest
from ...protocol.items import ToolOutput
from ...protocol.shapes import Shape, dump
from .approval import needs_approval
from .faults import ServerError
from .link import Link
from .results import output_of_resource
from .tools import announced


@frozen
class _Page:
    server: Annotated[str | None, Meta(description="Leave it out for all of them.")] = None
    cursor: Annotated[str | None, Meta(description="That server's nextCursor.")] = None


@frozen
class _Place:
    server: str
    uri: str


def resource_tools(links: Mapping[str, Link]) -> list[Tool]:
    """`links` are those that have resources."""
    if not links:
        return []
    servers = f"The servers are: {', '.join(links)}."
    listers = {
        "resources": "List the files, records and other data that MCP servers offer.",
        "resource_templates": "List the URI patterns that MCP servers offer data at.",
    }
    spec = partial(ToolSpec, parallel=True, idempotent=True)
    tools: list[Tool] = [
        _Lister(spec(f"list_mcp_{kind}", f"{text} {servers}", Shape(_Page).schema), links, kind)
        for kind, text in listers.items()
    ]
    text = f"Read a resource of an MCP server, by a URI from either list. {servers}"
    return [*tools, _Reader(spec("read_mcp_resource", text, Shape(_Place).schema), links)]


@frozen(eq=False)
class _Lister:
    spec: ToolSpec
    links: Mapping[str, Link]
    kind: str

    async def prepare(self, arguments: str, context: ToolContext[Any]) -> PreparedCall:
        page = parse_arguments(self.spec.name, Shape(_Page), arguments)
        if page.cursor and not page.server:
            raise ToolError("A cursor belongs to one server: name it.")
        links = [_find(self.links, page.server)] if page.server else list(self.links.values())
        return PreparedCall(partial(self._run, page, links, context))

    async def _run(self, page: _Page, links: list[Link], context: ToolContext[Any]) -> ToolOutput:
        send = methodcaller(f"list_{self.kind}", page.cursor or None)
        pages: dict[str, Any] = {link.server.name: None for link in links}

        async def ask(link: Link) -> None:
            try:
                pages[link.server.name] = await link.request(send, context, link.identity)
            except ServerError as error:
                pages[link.server.name] = {"error": str(error)}

        async def ask_all() -> dict[str, Any]:
            async with trio.open_nursery() as nursery:
                for link in links:
                    nursery.start_soon(ask, link)
            return pages

        invocation = McpInvocation(", ".join(pages), self.spec.name, asdict(page))
        await announced(invocation, ask_all, context)
        return dump(pages)


@frozen(eq=False)
class _Reader:
    """A server runs outside the sandbox, so reading through it needs a yes like any other call."""

    spec: ToolSpec
    links: Mapping[str, Link]

    async def prepare(self, arguments: str, context: ToolContext[Any]) -> PreparedCall:
        place = parse_arguments(self.spec.name, Shape(_Place), arguments)
        link = _find(self.links, place.server)
        send = methodcaller("read_resource", place.uri)
        request = partial(link.request, send, context, link.identity)

        async def run() -> ToolOutput:
            invocation = McpInvocation(place.server, self.spec.name, asdict(place))
            result, _ = await announced(invocation, request, context)
            return output_of_resource(result)

        if not needs_approval(link.server.approval, {"readOnlyHint": True}, context.settings):
            return PreparedCall(run)
        approval = ToolApprovalRequest(self.spec.name, asdict(place))
        return PreparedCall(run, approval, ((link.identity, self.spec.name, place.uri),))


def _find(links: Mapping[str, Link], name: str) -> Link:
    if name not in links:
        raise ToolError(f"No server named {name!r} has resources. These do: {', '.join(links)}.")
    return links[name]

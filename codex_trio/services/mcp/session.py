"""One connection through the SDK. Only plain JSON and `ServerError` leave this module."""

import importlib
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any, TypeAlias

import mcp_types as types
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from pydantic import BaseModel, ValidationError

from ...ports import ThreadContext
from ...protocol.answers import Elicited
from ...protocol.shapes import dump
from ...protocol.tagged import JsonObject
from .faults import ServerError, ServerLost, SessionExpired, cause_of
from .http import http_transport
from .process import ServerProcess
from .servers import HttpServer, Server
from .stdio import stdio_transport

MAX_PAGES = 100
MAX_TOOLS = 2048
MAX_LISTING_BYTES = 4 * 2**20

Reply: TypeAlias = dict[str, Any]

# This module is imported off the event loop; these would be imported on it, at their first use.
for _name in ("anyio._backends._trio", "httpcore2._backends.trio", "encodings.idna"):
    importlib.import_module(_name)

_CLIENT = types.Implementation(name="codex-trio", version=version("codex-trio"))


class Session:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.has_resources = client.server_capabilities.resources is not None

    async def list_tools(self) -> list[Reply]:
        if self._client.server_capabilities.tools is None:
            return []
        tools: dict[str, Reply] = {}
        cursor, size = None, 0
        followed: set[str | None] = {None}
        for _ in range(MAX_PAGES):
            page = await _reply(self._client.list_tools(cursor=cursor))
            tools |= {tool["name"]: tool for tool in page["tools"]}
            size += len(dump(page))
            if len(tools) > MAX_TOOLS or size > MAX_LISTING_BYTES:
                break
            # "" is a cursor like any other. A server that means the end by it starts over.
            if (cursor := page.get("nextCursor")) in followed:
                return list(tools.values())
            followed.add(cursor)
        limits = f"{MAX_TOOLS:,} tools, {MAX_PAGES} pages or {MAX_LISTING_BYTES:,} bytes"
        raise ServerError(f"it lists more than {limits}")

    async def call_tool(
        self, name: str, arguments: dict[str, Any], report: Callable[[str], None]
    ) -> Reply:
        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            report(message or (f"{progress:g} of {total:g}" if total else f"{progress:g}"))

        return await _reply(self._client.call_tool(name, arguments, progress_callback=on_progress))

    async def list_resources(self, cursor: str | None) -> Reply:
        return await _reply(self._client.list_resources(cursor=cursor))

    async def list_resource_templates(self, cursor: str | None) -> Reply:
        return await _reply(self._client.list_resource_templates(cursor=cursor))

    async def read_resource(self, uri: str) -> Reply:
        return await _reply(self._client.read_resource(uri))


@asynccontextmanager
async def open_session(
    server: Server,
    process: ServerProcess | None,
    thread: ThreadContext,
    last_words: bytearray,
    *,
    elicit: Callable[[JsonObject], Awaitable[Elicited]],
    on_tools_changed: Callable[[], None],
) -> AsyncIterator[Session]:
    async def on_elicitation(
        context: object, params: types.ElicitRequestParams
    ) -> types.ElicitResult | types.ErrorData:
        answer = await elicit(params.model_dump(mode="json", exclude={"meta", "task"}))
        data = {"action": answer.action, "content": answer.content, "_meta": answer.meta}
        try:
            return types.ElicitResult.model_validate(data)
        except ValidationError:
            problem = "The answer has a value that no form can hold."
            return types.ErrorData(code=types.INVALID_PARAMS, message=problem)

    async def on_message(message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            on_tools_changed()

    transport: Any
    if isinstance(server, HttpServer):
        transport = http_transport(server, thread, last_words)
    else:
        assert process is not None
        transport = stdio_transport(process)
    client = Client(
        transport,
        mode=server.protocol,
        client_info=_CLIENT,
        elicitation_callback=on_elicitation,
        message_handler=on_message,
        cache=None,
        validate_tool_results=False,  # A server's regular expression could stall the event loop.
    )
    try:
        async with client:
            yield Session(client)
    except Exception as error:
        raise _translated(error) from error


async def _reply(request: Awaitable[BaseModel]) -> Reply:
    try:
        return (await request).model_dump(mode="json", by_alias=True, exclude_none=True)
    except Exception as error:
        raise _translated(error) from error


def _translated(error: BaseException) -> ServerError:
    match cause := cause_of(error):
        case ServerError():
            return type(cause)(str(cause))
        case SessionNotFoundError():
            return SessionExpired("the server has ended the session")
        case ConnectionClosedError():
            return ServerLost(cause.error.message)
        case MCPError():
            return ServerError(cause.error.message)
        case ValidationError():
            first = cause.errors()[0]
            place = ".".join(map(str, first["loc"]))
            return ServerError(f"the reply is malformed at {place}: {first['msg']}")
    return ServerError(f"{type(cause).__name__}: {cause}")

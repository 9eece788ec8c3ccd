"""The SDK's streamable HTTP transport, with our headers and limits."""

import os
import re
import ssl
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import anyio
import httpx2
import trio
from attrs import frozen
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from ...ports import ThreadContext
from ...protocol.hosts import is_loopback
from .faults import MAX_MESSAGE_BYTES, MAX_UNSENT, TOO_LARGE, ServerError
from .servers import HttpServer


@asynccontextmanager
async def http_transport(
    server: HttpServer, thread: ThreadContext, last_words: bytearray
) -> AsyncIterator[tuple[Any, Any]]:
    """`last_words` is kept at the status of a refused request, which the SDK does not pass on."""

    async def inspect(response: httpx2.Response) -> None:
        if response.request.method == "POST":
            status = f"HTTP {response.status_code} {response.reason_phrase}"
            last_words[:] = status.encode() if response.is_error else b""
        _limit(response)

    tls = await thread.resources.get(__name__, partial(thread.run_blocking, _Tls.load))
    client = await thread.run_blocking(partial(_client, server, tls.context))
    client.event_hooks["response"] = [inspect]
    transport = streamable_http_client(
        server.url,
        http_client=client,
        max_sse_event_size=MAX_MESSAGE_BYTES,
        keep_open_on_network_error=True,
    )
    # With a buffer, a server that has stopped answering cannot hold up an interrupt.
    send, unsent = anyio.create_memory_object_stream[SessionMessage](MAX_UNSENT)

    async def write() -> None:
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for message in unsent:
                await post.send(message)

    with send, unsent:
        try:
            async with transport as (received, post), trio.open_nursery() as nursery:
                nursery.start_soon(write)
                yield received, send
                nursery.cancel_scope.cancel()
        finally:
            with trio.CancelScope(shield=True):
                await client.aclose()


@frozen
class _Tls:
    """The certificates, which are slow to load, once for each engine."""

    context: ssl.SSLContext

    @classmethod
    def load(cls) -> "_Tls":
        return cls(httpx2.create_ssl_context())

    async def aclose(self) -> None:
        return


def _client(server: HttpServer, context: ssl.SSLContext) -> httpx2.AsyncClient:
    """One for each connection, so that no server's cookies reach another thread."""
    return httpx2.AsyncClient(
        headers=_headers(server),
        verify=context,
        timeout=httpx2.Timeout(server.startup_timeout, read=None),
        trust_env=not is_loopback(httpx2.URL(server.url).host),
    )


def _headers(server: HttpServer) -> dict[str, str]:
    headers = {"Accept-Encoding": "identity", **server.headers}
    for header, variable in server.env_headers.items():
        if value := os.environ.get(variable, "").strip():
            headers[header] = value
    if name := server.bearer_token_env_var:
        if not (token := os.environ.get(name, "").strip()):
            raise ServerError(f"the variable {name} is not set")
        headers["Authorization"] = f"Bearer {token}"
    for header, value in headers.items():
        if not (re.fullmatch(r"[!-9;-~]+", header) and re.fullmatch(r"[\t -~]*", value)):
            raise ServerError(f"the header {header!r} has a character that HTTP does not allow")
    return headers


def _limit(response: httpx2.Response) -> None:
    """The SDK limits each event of a stream, but reads any other body whole."""
    headers = response.headers
    is_stream = headers.get("content-type", "").lower().startswith("text/event-stream")
    if not is_stream and isinstance(response.stream, httpx2.AsyncByteStream):
        response.stream = _Limited(response.stream)
    headers.pop("content-encoding", None)  # We asked for none, and it could expand past the limit.


class _Limited(httpx2.AsyncByteStream):
    def __init__(self, body: httpx2.AsyncByteStream) -> None:
        self._body = body
        self._chunks = aiter(body)
        self._size = 0

    def __aiter__(self) -> "_Limited":
        return self

    async def __anext__(self) -> bytes:
        chunk = await anext(self._chunks)
        self._size += len(chunk)
        if self._size > MAX_MESSAGE_BYTES:
            raise httpx2.StreamError(TOO_LARGE)
        return chunk

    async def aclose(self) -> None:
        if isinstance(self._chunks, AsyncGenerator):
            await self._chunks.aclose()
        await self._body.aclose()

"""One attempt at a streamed POST to an OpenAI-style service."""

import contextlib
import functools
import os
import re
from collections.abc import AsyncIterator, Mapping
from typing import Protocol

import httpx2
import trio

from ..ports import Completion, ModelRequest, Resources
from ..protocol.errors import InvalidRequest, ModelError
from ..protocol.hosts import is_loopback
from ..protocol.remote import (
    OPENAI_HOST,
    chosen_headers,
    chosen_url,
    problem_with,
    quoted,
)
from .failures import CHECK_URL, SET_KEY, Failure, cut_short, service_failure, transport_failure
from .pool import shared_client
from .sse import EventSplitter

MAX_ERROR_BYTES = 64 * 2**10

#: How long a body may stay open after its last event, before the connection is given up.
LINGER = 0.05

# Moving a deadline costs as much as reading an event, so a burst of events moves it once.
_RENEWAL_INTERVAL = 0.01

_HEADERS = {
    "accept": "text/event-stream",
    "accept-encoding": "identity",  # A compressor would hold deltas back.
    "content-type": "application/json",
    "user-agent": "codex-trio",
}


class EventReader(Protocol):
    """Turns one response into output. Either method may raise `Failure`."""

    def read(self, data: bytearray) -> Completion | None:
        """Take the data of one event. A completion says that it ends the response."""

    def end(self) -> Completion:
        """The body has ended cleanly, and no event had ended the response."""


class Endpoint:
    """An unusable address or key fails each attempt, and so leaves the thread itself usable."""

    def __init__(
        self,
        path: str,
        *,
        base_url: str | None,
        api_key: str | None,
        extra_headers: Mapping[str, str],
        http_client: httpx2.AsyncClient | None,
        max_retries: int,
        connect_timeout: float,
        idle_timeout: float,
    ) -> None:
        if not (max_retries >= 0 and connect_timeout > 0 and idle_timeout > 0):
            raise InvalidRequest("timeouts must be positive, and max_retries must be 0 or more")
        self._path = path
        self._base_url = chosen_url(base_url, os.environ)
        self._headers = _HEADERS | chosen_headers(api_key, extra_headers, os.environ)
        self._http_client = http_client
        self._max_retries = max_retries
        self._timeouts = {"timeout": httpx2.Timeout(None, connect=connect_timeout).as_dict()}
        self._idle_timeout = idle_timeout

    @functools.cached_property
    def is_openai(self) -> bool:
        return self._url.host == OPENAI_HOST

    async def prewarm(self, resources: Resources) -> None:
        with contextlib.suppress(Failure, ModelError):  # The first request meets it, and says so.
            await self._client(resources)

    async def _client(self, resources: Resources) -> httpx2.AsyncClient:
        return self._http_client or await shared_client(resources, direct=self._is_local)

    async def post(self, request: ModelRequest, body: bytes, reader: EventReader) -> Completion:
        """Send `body`, and pass each event to `reader`. Cancellation closes the connection."""
        url = self._url
        try:
            client = await self._client(request.resources)
            # Only a host's client has headers or cookies to add, and merging them is slow.
            build = client.build_request if self._http_client else httpx2.Request
            message = build(
                "POST", url, content=body, headers=self._checked_headers, extensions=self._timeouts
            )
            return await self._exchange(client, message, reader, request.attempt)
        except Failure as failure:
            raise self._explain(failure, request) from None

    async def _exchange(
        self, client: httpx2.AsyncClient, message: httpx2.Request, reader: EventReader, attempt: int
    ) -> Completion:
        response = completion = None
        try:
            with trio.move_on_after(self._idle_timeout) as idle:
                response = await client.send(message, stream=True)
                async with _body_of(response) as chunks:
                    if not _is_event_stream(response):
                        body = await _read_error(chunks)
                        raise service_failure(body, response.status_code, response.headers)
                    completion = await self._read_events(chunks, reader, idle)
        except httpx2.RequestError as error:
            raise transport_failure(error, answered=response is not None, attempt=attempt) from None
        if completion is None:
            problem = f"sent no event for {self._idle_timeout:g} s"
            raise cut_short(problem, fix="try again, or raise idle_timeout=")
        return completion

    async def _read_events(
        self, chunks: AsyncIterator[bytes], reader: EventReader, idle: trio.CancelScope
    ) -> Completion:
        splitter = EventSplitter()
        renew_at = 0.0
        async for chunk in chunks:
            events = splitter.feed(chunk)
            if events and (now := trio.current_time()) >= renew_at:
                renew_at = now + _RENEWAL_INTERVAL
                idle.deadline = renew_at + self._idle_timeout
            for data in events:
                if completion := reader.read(data):
                    return completion
        return reader.end()

    @functools.cached_property
    def _url(self) -> httpx2.URL:
        try:
            url = httpx2.URL(self._base_url)
            is_valid = url.scheme in ("http", "https") and url.host and 0 <= (url.port or 0) < 2**16
        except (httpx2.InvalidURL, ValueError):
            is_valid = False
        if not is_valid or re.search(r"\s", self._base_url):
            shown = quoted(self._base_url.rpartition("@")[2].partition("?")[0], self._headers)
            message = f"the base URL '{shown}' is not an http:// or https:// address; {CHECK_URL}"
            raise ModelError(message, "bad_request")
        if url.userinfo:  # httpx2 logs every URL.
            message = "the base URL holds credentials; move them to api_key= or extra_headers="
            raise ModelError(message, "bad_request")
        return url.copy_with(path=url.path.rstrip("/") + self._path)

    @functools.cached_property
    def _is_local(self) -> bool:
        return is_loopback(self._url.host)

    @functools.cached_property
    def _checked_headers(self) -> httpx2.Headers:
        if problem := problem_with(self._headers):
            raise ModelError(problem, "bad_request")
        client = self._http_client
        client_signs = client is not None and (client.auth or "authorization" in client.headers)
        if self.is_openai and "authorization" not in self._headers and not client_signs:
            message = f"OpenAI needs an API key; {SET_KEY}, or set OPENAI_BASE_URL to a local model"
            raise ModelError(message, "unauthorized")
        return httpx2.Headers(self._headers)

    def _explain(self, failure: Failure, request: ModelRequest) -> ModelError:
        address = self._url.copy_with(query=None, fragment=None)
        message = f"model {request.settings.model!r}: {address} {failure.problem}"
        if failure.detail:
            message += f" ({quoted(failure.detail, self._headers)})"
        if failure.fix:
            message += f"; {failure.fix}"
        retry_in = failure.retry_in(request.attempt, self._max_retries)
        return ModelError(
            message,
            failure.code,
            http_status_code=failure.status,
            retry_in=retry_in,
            usage=failure.usage,
        )


@contextlib.asynccontextmanager
async def _body_of(response: httpx2.Response) -> AsyncIterator[AsyncIterator[bytes]]:
    chunks = response.aiter_bytes()
    try:
        yield chunks
    finally:
        # A body that is read to its end frees the connection for reuse. One that does not end is
        # cancelled, which unlike `aclose` unwinds all of httpx2's nested generators.
        with trio.move_on_after(LINGER), contextlib.suppress(httpx2.RequestError):
            async for _ in chunks:
                pass


def _is_event_stream(response: httpx2.Response) -> bool:
    """Servers are lax about the type of a stream, so only what is plainly not one is refused."""
    content_type = response.headers.get("content-type", "").lower()
    return response.is_success and not content_type.startswith(("text/html", "application/json"))


async def _read_error(chunks: AsyncIterator[bytes]) -> bytes:
    """As much of the body as comes soon. The status stands even if none does."""
    body = bytearray()
    with trio.move_on_after(5), contextlib.suppress(httpx2.RequestError):
        async for chunk in chunks:
            body += chunk
            if len(body) >= MAX_ERROR_BYTES:
                break
    return bytes(body[:MAX_ERROR_BYTES])

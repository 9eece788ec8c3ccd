"""The WebSocket. Only this module imports `websockets`, and it is imported on first use."""

import logging
import ssl
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from urllib.parse import urlencode, urlsplit

import trio
from websockets import exceptions
from websockets.trio.client import ClientConnection, connect

from ...protocol.errors import RealtimeFailed
from ...protocol.hosts import is_loopback
from ...protocol.remote import OPENAI_HOST, problem_with, quoted

MAX_RECEIVED_BYTES = 4 * 2**20

_SCHEMES = {"http": "ws", "https": "wss", "ws": "ws", "wss": "wss"}
_TOO_BIG = 1009


class _Direct(connect):
    def process_redirect(self, exc: Exception) -> Exception:
        """Follow none: the headers are for this address."""
        return exc


class _NoDebug(logging.LoggerAdapter[logging.Logger]):
    def isEnabledFor(self, level: int) -> bool:
        """At that level `websockets` logs the key, and all that is said."""
        return level > logging.DEBUG and super().isEnabledFor(level)


class Link:
    """A checked address. Making one blocks on the disk, and opens no socket."""

    def __init__(
        self, base_url: str, model: str, headers: Mapping[str, str], *, timeout: float
    ) -> None:
        try:
            url = urlsplit(base_url)
            is_valid = url.scheme in _SCHEMES and url.port != 0 and "@" not in url.netloc
        except ValueError:
            is_valid = False
        if not (is_valid and url.hostname):
            form = "an http(s):// or ws(s):// address, with no credentials in it"
            raise RealtimeFailed(f"the base URL for realtime must be {form}")
        if problem := problem_with(headers):
            raise RealtimeFailed(problem)
        if url.hostname == OPENAI_HOST and "authorization" not in headers:
            raise RealtimeFailed("realtime needs an API key; set OPENAI_API_KEY or pass api_key=")
        path = url.path.rstrip("/").removesuffix("/realtime") + "/realtime"
        self._shown = f"{_SCHEMES[url.scheme]}://{url.netloc}{path}"
        query = f"{url.query}&{urlencode({'model': model})}".lstrip("&")
        self._url = f"{self._shown}?{query}"
        self._is_local = is_loopback(url.hostname)
        self._ssl = ssl.create_default_context() if self._url.startswith("wss:") else None
        self._headers = headers
        self._timeout = timeout

    def quote(self, text: str) -> str:
        return quoted(text, self._headers)

    async def run(
        self,
        opened: Callable[[], None],
        received: Callable[[bytes], None],
        take: Callable[[], Awaitable[bytes | None]],
    ) -> None:
        """Relay until `take` gives `None` or the service closes. Raises `RealtimeFailed`."""
        try:
            async with self._connect() as socket:
                opened()
                problem = await self._relay(socket, received, take)
        except exceptions.InvalidStatus as error:
            body = error.response.body.decode(errors="replace")
            problem = f"answered HTTP {error.response.status_code} {body}"
        except (OSError, ValueError, ImportError, exceptions.WebSocketException) as error:
            problem = f"cannot be reached: {error.__cause__ or error}"
        except trio.BrokenResourceError as error:  # A TLS handshake failed.
            problem = f"cannot be reached: {error.__cause__}"
        if problem:
            raise RealtimeFailed(f"{self._shown} {self.quote(problem)}")

    def _connect(self) -> connect:
        return _Direct(
            self._url,
            ssl=self._ssl,
            additional_headers=self._headers,
            user_agent_header="codex-trio",
            proxy=None if self._is_local else True,
            compression=None,  # It would cost more time than audio gains from it.
            open_timeout=self._timeout,
            close_timeout=0.5,
            max_size=MAX_RECEIVED_BYTES,
            logger=_NoDebug(logging.getLogger("websockets.client")),
        )

    async def _relay(
        self,
        socket: ClientConnection,
        received: Callable[[bytes], None],
        take: Callable[[], Awaitable[bytes | None]],
    ) -> str:
        """Returns what went wrong, if anything did."""
        problem = ""

        async def send_all() -> None:
            nonlocal problem
            with suppress(exceptions.ConnectionClosed):  # The reader reports it.
                while (message := await take()) is not None:
                    with trio.move_on_after(self._timeout) as patience:
                        await socket.send(message, text=True)
                    if patience.cancelled_caught:
                        problem = f"took no data for {self._timeout:g} s"
                        await trio.aclose_forcefully(socket.stream)
                        break
                nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(send_all)
            try:
                while True:
                    received(await socket.recv(decode=False))
            except exceptions.ConnectionClosedOK:
                pass
            except exceptions.ConnectionClosedError as error:
                is_too_big = error.sent is not None and error.sent.code == _TOO_BIG
                too_big = f"sent a message of more than {MAX_RECEIVED_BYTES:,} bytes"
                problem = problem or (too_big if is_too_big else f"broke off: {error}")
            except RealtimeFailed as error:
                problem = str(error)
            nursery.cancel_scope.cancel()
        return problem

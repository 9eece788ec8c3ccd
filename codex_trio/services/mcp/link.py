"""One server in one thread: a task that connects, holds the connection, and connects again."""

import importlib
import importlib.util
import logging
import math
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any, TypeAlias

import trio

from ...ports import ThreadContext, ToolContext
from ...protocol.events import McpStatus
from .calls import Calls
from .faults import ServerError, ServerLost, SessionExpired, cause_of
from .process import open_process
from .servers import Server, StdioServer

if TYPE_CHECKING:
    from .session import Reply, Session

Send: TypeAlias = "Callable[[Session], Awaitable[Reply]]"

_INSTALL = "MCP needs its extra: pip install 'codex-trio[mcp]', or in a clone pip install '.[mcp]'"
_MAX_ERROR = 1000
#: Seconds for a server to take its leave before the next attempt.
_GOODBYE = 2

logger = logging.getLogger("codex_trio")


class Link:
    """`listing` outlasts a lost connection, so that a call can bring the server back."""

    def __init__(
        self,
        server: Server,
        thread: ThreadContext,
        on_status: Callable[["Link"], None],
        on_listing: Callable[["Link"], None],
    ) -> None:
        self.server = server
        #: Stands for the server as it is now set up, in approvals and in calls yet to run.
        self.identity = object()
        self.status = McpStatus("starting")
        self.listing: list[Reply] = []
        self.has_resources = False
        self.scope = trio.CancelScope()
        self._thread = thread
        self._on_status = on_status
        self._on_listing = on_listing
        self._calls = Calls(server.name, thread)
        self._changed = trio.lowlevel.ParkingLot()
        self._session: Session | None = None
        self._loss: ServerLost | None = None
        self._is_wanted = True
        #: From the start of an attempt until the server's turn to speak: the time that is ours.
        self._is_preparing = True
        self._is_listing_stale = self._is_listing = False
        self._patience_ends: float | None = None

    @property
    def is_connecting(self) -> bool:
        is_due = self._is_wanted or self.status.state == "starting"
        return is_due and not self.scope.cancel_called

    @property
    def is_settled(self) -> bool:
        return not (self.is_connecting or self._is_listing_stale or self._is_listing)

    def replace(self, server: Server) -> None:
        self.server, self.identity = server, object()
        self._set_listing([], has_resources=False)
        self.reconnect()

    def reconnect(self) -> None:
        """Once the calls that are under way have ended. A burst of these makes one attempt."""
        if not self.is_connecting:
            self._is_preparing, self._patience_ends = True, None
        self._is_wanted = True
        self._changed.unpark_all()

    def revive(self) -> None:
        if self._session is None and not self.is_connecting:
            self.reconnect()

    async def wait_until_connected(self) -> None:
        """Or until that has failed."""
        await self._wait_while(lambda: self.is_connecting)

    async def wait_a_little(self, seconds: float) -> None:
        """For a new listing. However many steps wait for it, they wait `seconds` in all."""
        await self._wait_while(lambda: self.is_connecting and self._is_preparing)
        if self._patience_ends is None:
            self._patience_ends = trio.current_time() + seconds
        with trio.move_on_at(self._patience_ends):
            await self._wait_while(lambda: not self.is_settled)

    async def request(self, send: Send, context: ToolContext[Any], identity: object) -> "Reply":
        """Raises `ServerError`, with words that the model may see."""
        try:
            return await self._request(send, context, identity)
        except SessionExpired:
            return await self._request(send, context, identity)

    async def _request(self, send: Send, context: ToolContext[Any], identity: object) -> "Reply":
        self.revive()
        await self.wait_until_connected()
        if (session := self._session) is None or identity is not self.identity:
            raise ServerError("the server is not available, so nothing was sent")
        try:
            with self._calls.running(context, self.server.tool_timeout):
                return await send(session)
        except ServerLost as loss:
            if self._session is session:
                self._session, self._loss = None, loss
            raise
        finally:
            self._changed.unpark_all()

    async def run(self) -> None:
        with self.scope:
            try:
                while True:
                    await self._wait_while(lambda: not self._is_wanted)
                    await self._attempt()
            finally:
                self.scope.cancel()
                self._changed.unpark_all()
                if self.status.state == "starting":
                    self._report(McpStatus("cancelled"))

    async def _attempt(self) -> None:
        server, last_words = self.server, bytearray()
        self._is_wanted, self._loss = False, None
        self._report(McpStatus("starting"))
        try:
            with trio.move_on_after(server.startup_timeout) as startup:
                await self._connect_and_hold(server, last_words, startup)
            if startup.cancelled_caught and self.status.state == "starting":
                raise ServerError(f"it was not ready in {server.startup_timeout:g} seconds")
            if self._loss is not None:
                raise self._loss
        except* Exception as group:
            problem = str(cause_of(group))[:_MAX_ERROR]
            if said := last_words.decode(errors="replace").strip():
                problem += f"; it last said: {said}"
            logger.warning("the MCP server %s failed: %r", server.name, problem)
            if self.status.state == "starting":
                self._set_listing([], has_resources=False)
            self._report(McpStatus("failed", problem))

    async def _connect_and_hold(
        self, server: Server, last_words: bytearray, startup: trio.CancelScope
    ) -> None:
        thread, process = self._thread, None
        if await thread.run_blocking(lambda: importlib.util.find_spec("mcp")) is None:
            raise ServerError(_INSTALL)
        async with AsyncExitStack() as stack:
            if isinstance(server, StdioServer):
                process = await stack.enter_async_context(open_process(server, thread, last_words))
            await thread.run_blocking(_import_sdk)
            from .session import open_session

            self._is_preparing = False
            self._changed.unpark_all()
            async with open_session(
                server,
                process,
                thread,
                last_words,
                elicit=self._calls.elicit,
                on_tools_changed=self._note_new_tools,
            ) as session:
                try:
                    await self._list_tools(server, session)
                    startup.deadline = math.inf
                    self._session = session
                    self._report(McpStatus("ready"))
                    await self._hold(server, session)
                finally:
                    self._session, self._is_listing_stale = None, False
                    startup.deadline = min(startup.deadline, trio.current_time() + _GOODBYE)

    async def _hold(self, server: Server, session: "Session") -> None:
        while self._calls or (self._session and not self._is_wanted):
            if self._is_listing_stale:
                with trio.move_on_after(server.startup_timeout):
                    try:
                        await self._list_tools(server, session)
                    except ServerError as error:
                        logger.warning("%s keeps its old tools: %r", server.name, str(error))
            else:
                await self._changed.park()

    async def _list_tools(self, server: Server, session: "Session") -> None:
        self._is_listing_stale, self._is_listing = False, True
        try:
            listing = await session.list_tools()
        finally:
            self._is_listing = False
            self._changed.unpark_all()
        if server is self.server:
            self._patience_ends = None
            self._set_listing(listing, has_resources=session.has_resources)

    def _note_new_tools(self) -> None:
        if self._session is not None or self._is_listing:
            self._is_listing_stale = True
            self._changed.unpark_all()

    def _set_listing(self, listing: list["Reply"], *, has_resources: bool) -> None:
        self.listing, self.has_resources = listing, has_resources
        self._on_listing(self)

    def _report(self, status: McpStatus) -> None:
        self.status = status
        self._on_status(self)
        self._changed.unpark_all()

    async def _wait_while(self, condition: Callable[[], bool]) -> None:
        while condition():
            await self._changed.park()


def _import_sdk() -> None:
    try:
        importlib.import_module(".session", __package__)
    except ImportError as error:  # As with a release of the SDK that is too old.
        raise ServerError(f"{_INSTALL} ({error})") from None

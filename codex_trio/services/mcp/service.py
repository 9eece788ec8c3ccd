"""The service, and its servers in one thread."""

from collections.abc import Iterable

import trio

from ...ports import Extension, RunningService, Stage, ThreadContext
from ...protocol import events
from ...protocol.errors import McpUnavailable
from ...protocol.ops import RefreshMcpServers, Submission
from .link import Link
from .names import prefixes_of
from .resources import resource_tools
from .servers import HttpServer, Server, StdioServer
from .tools import tools_of


class Mcp(Extension):
    """Gives a thread the tools of `servers`: pass it in `services=`.

    Each thread has connections of its own, and starts them as it opens. A model request waits for
    `required` servers, and `wait` seconds for the others. After an assignment to `servers`, each
    thread follows at its next request.
    """

    ops = (RefreshMcpServers,)
    tools = ()
    stage = Stage.MCP
    is_eager = True

    def __init__(self, servers: Iterable[Server] = (), *, wait: float = 1) -> None:
        if not wait >= 0:
            raise ValueError("wait must not be negative")
        self.servers = servers
        self.wait = wait

    @property
    def servers(self) -> tuple[Server, ...]:
        return self._servers

    @servers.setter
    def servers(self, servers: Iterable[Server]) -> None:
        by_name: dict[str, Server] = {}
        for server in servers:
            if not isinstance(server, StdioServer | HttpServer):
                raise TypeError(f"expected StdioServer or HttpServer, not {type(server).__name__}")
            if server.name in by_name:
                raise ValueError(f"two MCP servers are named {server.name!r}")
            by_name[server.name] = server
        self._servers = tuple(by_name.values())

    async def serve(
        self, thread: ThreadContext, *, task_status: trio.TaskStatus[RunningService]
    ) -> None:
        async with trio.open_nursery() as nursery:
            links = _Links(self, thread, nursery)
            links.follow_servers()
            task_status.started(links)
            await trio.sleep_forever()

    async def prewarm(self, thread: ThreadContext) -> None:
        """Have `thread` follow a change of `servers` now, in the background."""
        links: _Links = await thread.service(self)
        links.follow_servers()

    async def before_step(self, thread: ThreadContext, turn_id: str) -> None:
        if thread.role != "review":
            links: _Links = await thread.service(self)
            await links.prepare_step(turn_id)


class _Links:
    def __init__(self, mcp: Mcp, thread: ThreadContext, nursery: trio.Nursery) -> None:
        self._mcp = mcp
        self._thread = thread
        self._nursery = nursery
        self._servers: tuple[Server, ...] = ()
        self._links: dict[str, Link] = {}
        self._prefixes: dict[str, str] = {}
        self._starting: set[Link] = set()
        self._turn_id: str | None = None
        #: A loaded thread that goes on with no new prompt may have calls that need their tools.
        self._may_recover = bool(thread.history)
        thread.watch(self._observe)

    async def handle(self, submission: Submission) -> None:
        """Waits for nothing (MISC-6)."""
        self.follow_servers()
        for link in self._links.values():
            link.reconnect()

    def follow_servers(self) -> None:
        """A server whose settings are the same keeps its connection."""
        if (servers := self._mcp.servers) == self._servers:
            return
        self._servers = servers
        self._prefixes = prefixes_of([server.name for server in servers])
        for name in list(self._links):
            self._thread.set_tools(f"mcp {name}", ())
            if name not in self._prefixes:
                self._links.pop(name).scope.cancel()
        for server in servers:
            if server.name not in self._links:
                link = Link(server, self._thread, self._announce, self._offer)
                self._links[server.name] = link
                self._starting.add(link)
                self._nursery.start_soon(link.run, name=f"mcp {server.name}")
            elif (link := self._links[server.name]).server != server:
                link.replace(server)
            else:
                self._offer(link)
        self._offer_resources()

    async def prepare_step(self, turn_id: str) -> None:
        self.follow_servers()
        is_new_turn, self._turn_id = turn_id != self._turn_id, turn_id
        links = list(self._links.values())
        for link in links:
            if is_new_turn or link.server.required:
                link.revive()
        is_recovering, self._may_recover = self._may_recover, False
        if unsettled := [link for link in links if not link.is_settled]:
            async with trio.open_nursery() as nursery:
                for link in unsettled:
                    if link.server.required or is_recovering:
                        nursery.start_soon(link.wait_until_connected)
                    nursery.start_soon(link.wait_a_little, self._mcp.wait)
        for link in links:
            if link.server.required and (error := link.status.error):
                raise McpUnavailable(f"The required MCP server {link.server.name} failed: {error}")

    def _observe(self, event: events.Event) -> None:
        if isinstance(event.msg, events.UserMessage):
            self._may_recover = False

    def _offer(self, link: Link) -> None:
        name = link.server.name
        if self._links.get(name) is link:
            self._thread.set_tools(f"mcp {name}", tools_of(link, self._prefixes[name]))
            self._offer_resources()

    def _offer_resources(self) -> None:
        links = {name: link for name, link in self._links.items() if link.has_resources}
        self._thread.set_tools("mcp", resource_tools(links))

    def _announce(self, link: Link) -> None:
        self._thread.emit(events.McpStartupUpdate(link.server.name, link.status))
        if link.status.state == "starting":
            self._starting.add(link)
        elif link in self._starting:
            self._starting.remove(link)
            if not self._starting:
                self._thread.emit(self._summary())

    def _summary(self) -> events.McpStartupComplete:
        statuses = [(name, link.status) for name, link in self._links.items()]
        return events.McpStartupComplete(
            ready=tuple(name for name, status in statuses if status.state == "ready"),
            failed=tuple(events.McpFailure(name, s.error) for name, s in statuses if s.error),
            cancelled=tuple(name for name, status in statuses if status.state == "cancelled"),
        )

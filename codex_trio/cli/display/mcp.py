"""MCP calls, and servers that fail."""

import json

from ... import events
from ..escaping import shortened
from .page import Page, Row


def call_row(invocation: events.McpInvocation, margin: str = "") -> Row:
    arguments = shortened(json.dumps(invocation.arguments, ensure_ascii=False), 200)
    return Row(f"Calling {invocation.server}: {invocation.tool} {arguments}", "cyan", margin)


class ServerNews:
    """A failed server is tried again with each turn, so only a change is told."""

    def __init__(self, page: Page) -> None:
        self._page = page
        self._failed: set[str] = set()

    def update(self, server: str, status: events.McpStatus) -> None:
        if status.state == "failed" and server not in self._failed:
            self._failed.add(server)
            self._page.note(f"Warning: the MCP server {server} failed: {status.error}", "yellow")
        elif status.state == "ready" and server in self._failed:
            self._failed.remove(server)
            self._page.note(f"The MCP server {server} works again.")
        elif status.state == "cancelled" and server not in self._failed:
            advice = "to wait for it, set required = true"
            self._page.note(f"The MCP server {server} was still starting; {advice}.", "yellow")

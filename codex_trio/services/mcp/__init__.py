"""Tools and resources from MCP servers.

Only `session`, `stdio` and `http` import the SDK, and they are loaded when a server starts.
"""

from .servers import ApprovalMode, HttpServer, Server, StdioServer
from .service import Mcp

__all__ = ["ApprovalMode", "HttpServer", "Mcp", "Server", "StdioServer"]

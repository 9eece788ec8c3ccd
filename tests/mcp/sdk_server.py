"""An MCP server on the official SDK: on stdio, or with `http` on a port that it prints."""

import socket
import sys

import anyio
from mcp.server.mcpserver import Context, MCPServer
from mcp_types import ElicitRequest, ElicitRequestFormParams, InputRequiredResult
from pydantic import BaseModel

server = MCPServer("shop", log_level="CRITICAL")


class Name(BaseModel):
    name: str


@server.tool()
async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool(structured_output=False)
async def greet(context: Context) -> str:
    answer = await context.elicit("Who is there?", Name)
    return f"Hello, {answer.data.name}" if answer.action == "accept" else answer.action


@server.tool(structured_output=False)
async def greet_in_rounds(context: Context) -> str | InputRequiredResult:
    if answers := context.input_responses:
        return f"Hello, {answers['who'].content['name']}"
    form = ElicitRequestFormParams(message="Who?", requested_schema=Name.model_json_schema())
    return InputRequiredResult(input_requests={"who": ElicitRequest(params=form)})


@server.tool(structured_output=False)
async def header(name: str, context: Context) -> str:
    return context.request_context.request.headers.get(name, "none")


@server.tool(structured_output=False)
async def hang(context: Context) -> str:
    await context.report_progress(1, 2, "Half done")
    await anyio.sleep_forever()


@server.resource("shop://hours")
def hours() -> str:
    return "Nine to five"


@server.resource("shop://orders/{number}")
def order(number: str) -> str:
    return f"Order {number}"


if __name__ == "__main__":
    if sys.argv[1:] == ["http"]:
        import uvicorn

        listener = socket.create_server(("127.0.0.1", 0))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        print(listener.getsockname()[1], flush=True)
        config = uvicorn.Config(server.streamable_http_app(), log_level="critical")
        uvicorn.Server(config).run([listener])
    else:
        server.run()

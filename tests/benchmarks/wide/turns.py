"""Turns that are large in one way."""

import json
import sys
from typing import Annotated, Literal

import trio

from codex_trio import Approve, events, tool

from ...loopback import calls, chunk, completed, finished, function_call, says
from ...mcp.support import PLAIN
from .cases import case, picture, prose, words
from .fronts import AppServer, Cli, Library


@case(1, "MB", Library)
async def function_output(front, size):
    text = prose(size * 140_000)

    @tool
    async def report() -> str:
        return text

    await front.open(tools=[report])
    for _ in front.rounds:
        await front.ask("a function's large output", calls("report"))
    assert front.model.outputs[-1].endswith(text[-1000:])


@case(10, "outputs of 40 kB")
async def outputs(front, size):
    (front.cwd / "log").write_text(text := prose(5500))
    await front.open()
    await front.ask(
        "large outputs, a step each", *(calls("exec_command", cmd="cat log") for _ in range(size))
    )
    for _ in front.rounds:
        await front.ask("a turn after them")
    assert sum(output.endswith(text) for output in front.model.outputs) == size


@case(1000, "kB")
async def viewed_image(front, size):
    picture(front.cwd / "shot.png", size)
    await front.open()
    await front.ask("view_image", calls("view_image", path="shot.png"))
    for _ in front.rounds:
        await front.ask("a turn after it")
    assert len(front.model.outputs[0][0]["image_url"]) > size * 1333


@case(2, "images of 1 MB", Library, AppServer)
async def attached_images(front, size):
    images = [picture(front.cwd / f"{number}.png", 1000) for number in range(size)]
    await front.open()
    await front.ask("a message with images", images=images)
    assert front.model.body.count(b"data:image/png") == size


def _lookup(number):
    async def lookup(
        query: str,
        kind: Literal["order", "refund", "parcel"] = "order",
        tags: list[str] | None = None,
        limit: Annotated[int, "At most this many."] = number,
    ) -> str:
        return f"{query} {limit}"

    lookup.__doc__ = f"{prose(30, number)}\n\nArgs:\n    query: What to look for."
    return lookup


@case(200, "tools", Library)
async def function_tools(front, size):
    functions = list(map(_lookup, range(size)))
    with front.timed("defining tools"):
        tools = [tool(function, name=f"t{number}") for number, function in enumerate(functions)]
    await front.open(tools=tools)
    for _ in front.rounds:
        with front.timed("opening a thread with them"):
            front.thread = await front.engine.start_thread(tools=tools)
        await front.ask("a call to one of them", calls("t7", query="x"))
    assert (len(front.model.request["tools"]), front.model.outputs) == (size, ["x 7"])


@case(200, "tools", AppServer)
async def dynamic_tools(front, size):
    specs = (tool(_lookup(number)).spec for number in range(size))
    tools = [
        {"name": f"t{number}", "description": spec.description, "inputSchema": spec.parameters}
        for number, spec in enumerate(specs)
    ]
    await front.open(dynamicTools=tools)
    for _ in front.rounds:
        await front.ask("a turn with dynamic tools")
    assert len(front.model.request["tools"]) > size


def _with_mcp(front, tools):
    arguments = [*PLAIN, *(f"t{number}" for number in range(tools))]
    front.configure(
        f"[mcp_servers.plain]\ncommand = {json.dumps(sys.executable)}\n"
        f'args = {json.dumps(arguments)}\nrequired = true\ndefault_tools_approval_mode = "approve"'
    )


@case(20, "tools, and calls")
async def mcp(front, size):
    _with_mcp(front, size)
    await front.open()
    texts = [prose(500, number) for number in range(size)]
    moves = [function_call(f"mcp__plain__t{n}", text=text) for n, text in enumerate(texts)]
    await front.ask("MCP", [*moves, completed()])
    assert all(map(str.endswith, front.model.outputs, texts))
    assert len(front.model.outputs) == size


@case(100, "subscribers", Library)
async def subscribers(front, size):
    answer, heard = words(500), []

    async def listen(stream):
        pieces = []
        with stream:
            async for event in stream:
                if isinstance(event.msg, events.AgentMessageContentDelta):
                    pieces.append(event.msg.delta)
                elif isinstance(event.msg, events.TurnComplete):
                    break
        heard.append("".join(pieces))

    await front.open()
    with front.timed("500 deltas to each subscriber"):
        async with trio.open_nursery() as nursery:
            for _ in range(size):
                nursery.start_soon(listen, front.thread.events())
            await front.ask(None, answer=answer)
    assert heard == ["".join(answer)] * size


@case(5000, "deltas")
async def long_answer(front, size):
    await front.open()
    for _ in front.rounds:
        await front.ask("a long answer", answer=words(size))


@case(5000, "deltas", Cli)
async def shown_answer(front, size):
    text = "".join(answer := words(size))
    front.model.script(says(*answer), says(*answer))
    with front.timed("a long answer, on a terminal"):
        shown = await front.turn(show=front.run_on_terminal)
    assert text in shown
    with front.timed("a long answer, with --json"):
        lines = await front.turn(["--json"])
    assert "".join(json.loads(line)["msg"].get("delta", "") for line in lines.split("\n")) == text


@case(5000, "deltas")
async def chat_answer(front, size):
    front.configure(api="chat")
    await front.open()
    for _ in front.rounds:
        await front.ask("ChatCompletions: a long answer", answer=words(size))


@case(2000, "deltas", Library)
async def chat_call(front, size):
    @tool
    async def count(text: str) -> int:
        return len(text)

    def piece(**function):
        return chunk(tool_calls=[{"index": 0, "id": "call_1", "function": function}])

    front.configure(api="chat")
    await front.open(tools=[count])
    pieces = ['{"text":"', *(json.dumps(word)[1:-1] for word in words(size)), '"}']
    reply = [piece(name="count"), *(piece(arguments=p) for p in pieces), *finished("tool_calls")]
    await front.ask("ChatCompletions: long arguments", reply)
    assert front.model.outputs == [str(len("".join(words(size))))]


@case(99, "steers", Library, AppServer)
async def steers(front, size):
    messages = [f"Also {number}: {prose(20, number)}" for number in range(size)]
    await front.open()
    front.model.script(says("Nearly."), says("Done."))
    front.model.answering.clear()
    with front.timed("steers"):
        turn_id = await front.begin()
        for message in messages:
            await front.steer(turn_id, message)
        front.model.answering.set()
        assert await front.finish(turn_id) == "Done."
    assert [item["content"][0]["text"] for item in front.model.request["input"][-size:]] == messages


@case(100, "calls")
async def parallel_calls(front, size):
    picture(front.cwd / "icon.png", 1)
    await front.open()
    moves = [function_call("view_image", path="icon.png") for _ in range(size)]
    await front.ask("parallel calls", [*moves, completed()])
    assert front.model.body.count(b"data:image/png") == size


@case(100, "calls", Library)
async def approvals(front, size):
    @tool(approval=True, parallel=True)
    async def refund(order: int) -> int:
        return order

    async def approve(request):
        return Approve()

    await front.open(tools=[refund], approval_policy="on-request")
    moves = [function_call("refund", order=number) for number in range(size)]
    await front.ask("parallel calls that each ask", [*moves, completed()], on_request=approve)
    assert front.model.outputs == list(map(str, range(size)))

"""A model that calls tools at random and often fails, served from a process of its own."""

import json
import random
import subprocess
import sys
import time
from collections import deque
from contextlib import contextmanager
from pathlib import Path

from ..loopback import (
    CUT,
    DROP,
    Gate,
    Loopback,
    Status,
    completed,
    error,
    function_call,
    message,
)

#: The text of the one failure that is meant to be final.
REFUSAL = "the soak's model refuses"

COMMANDS = [
    "echo done",
    "exit 3",
    "seq 20000",
    "sleep 0.3 | cat",
    "sleep 600",
    "setsid sleep 600 &",
]
AGENTS = ["scout", "critic"]


class Stall(Gate):
    """Opens by itself."""

    def __init__(self, seconds):
        super().__init__()
        self._opens_at = time.monotonic() + seconds

    is_open = property(lambda self: time.monotonic() > self._opens_at, lambda *_: None)


def random_call(offered):
    agent = random.choice(AGENTS)
    calls = [
        (6, "look", {}),
        (3, "dawdle", {"seconds": random.expovariate(2)}),
        (2, "block", {"seconds": random.expovariate(20)}),
        (4, "pay", {"cents": random.choice([1, 2, "many"])}),
        (2, "fail", {"kindly": random.random() < 0.5}),
        (0.5, "linger", {}),
        (2, "exec_command", {"cmd": random.choice(COMMANDS), "yield_time_ms": 250}),
        (0.5, "exec_command", {"cmd": "cat", "tty": True, "yield_time_ms": 250}),
        (2, "spawn_agent", {"task_name": agent, "message": "Help."}),
        (0.5, "followup_task", {"target": agent, "message": "Go on."}),
        (0.5, "wait_agent", {}),
        (0.5, "interrupt_agent", {"target": agent}),
        (0.5, "close_agent", {"target": agent}),
        (6, "mcp__plain__echo", {}),
        (2, "mcp__plain__hang", {}),
        (2, "mcp__plain__exit", {}),
    ]
    calls = [call for call in calls if call[1] in offered]
    [(_, name, arguments)] = random.choices(calls, [weight for weight, *_ in calls])
    return function_call(name, **arguments)


def unpaired(history):
    """What a provider would refuse for ever."""
    calls, outputs = (
        sorted(item["call_id"] for item in history if item.get("type") == kind)
        for kind in ("function_call", "function_call_output")
    )
    return calls != outputs and f"the calls {calls} have the outputs {outputs}"


def reply(request):
    history = request.json["input"]
    if flaw := unpaired(history):
        return Status(400, error(flaw))
    offered = {tool["name"] for tool in request.json.get("tools", ())}
    has_called = history[-1].get("type") == "function_call_output"
    pieces = ["word " * random.choice([1, 1, 200])] * random.choice([1, 5, 20, 80])
    if "format" in request.json.get("text", ()) and random.random() < 0.7:
        pieces = [json.dumps({"outcome": random.choice(["allow", "allow", "deny"])})]
    if random.random() < 0.3:
        pieces.insert(1, Stall(random.expovariate(3)))
    if offered and random.random() < (0.2 if has_called else 0.6):
        steps = [random_call(offered) for _ in range(random.choice([1, 1, 2, 3]))]
    else:
        steps = message(*pieces)
    if random.random() > 0.12:
        return [*steps, completed()]
    some = steps[: random.randint(0, len(steps))]
    return random.choice(
        [
            some,
            [*some, CUT],
            [*some, Gate()],
            DROP,
            Status(500, error("broken")),
            Status(429, error("slow down"), {"retry-after-ms": "100"}),
            Status(400, error(REFUSAL)),
        ]
    )


class Endless:
    def popleft(self):
        return reply


@contextmanager
def running(seed):
    """Yields the base URL."""
    command = [sys.executable, "-m", __name__, str(seed)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], text=True, **pipes) as process:
        yield process.stdout.readline().strip()


if __name__ == "__main__":
    random.seed(int(sys.argv[1]))
    with Loopback() as server:
        server.replies, server.requests = Endless(), deque(maxlen=0)
        print(server.url, flush=True)
        sys.stdin.read()

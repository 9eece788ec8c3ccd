"""An MCP server on stdio that starts at once, and misbehaves on request.

It works in its folder: the file `mood` says how it starts, and `starts` gets a line for each.
"""

import base64
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n").decode()
HINTS = {
    "look": {"readOnlyHint": True},
    "tidy": {"destructiveHint": False, "openWorldHint": False},
    "wipe": {"readOnlyHint": True, "destructiveHint": True},
}
NAMES = [
    *HINTS,
    *("echo", "pid", "env", "exit", "hang", "deaf", "raw", "result", "spawn"),
    *("ask", "ask_later", "answer", "grow", "noisy", "flood", "cancelled"),
]
FORM = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}

mood = Path("mood").read_text() if Path("mood").exists() else ""
names = sys.argv[1:] or NAMES
asking, answers, cancelled = {}, [], []


def write(data):
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def send(**message):
    write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")


def say(id, text):
    send(id=id, result={"content": [{"type": "text", "text": str(text)}]})


def elicit(id, form=FORM):
    params = {"message": "Who is there?", "requestedSchema": form}
    send(id=id, method="elicitation/create", params=params)


def call(id, name, arguments, token):
    match name:
        case "pid":
            say(id, os.getpid())
        case "env":
            say(id, json.dumps({"cwd": str(Path.cwd()), **os.environ}))
        case "exit":
            subprocess.Popen(["sleep", "600"])  # It keeps the pipes open.
            sys.exit("out of luck")
        case "hang" | "deaf":
            send(method="notifications/progress", params={"progressToken": token, "progress": 1})
            if name == "deaf":
                time.sleep(600)
        case "raw":
            line = arguments["line"].replace("ID", str(id)).encode()
            write(line.replace(b"LONG", b"x" * 17 * 2**20).replace(b"BAD", b"\xff"))
        case "result":
            send(id=id, result=arguments)
        case "spawn":
            child = subprocess.Popen(["sh", "-c", arguments["script"]], stdout=subprocess.PIPE)
            say(id, int(child.stdout.readline()))
        case "ask":
            asking[f"q{id}"] = id
            elicit(f"q{id}", **arguments)
        case "ask_later":
            say(id, "later")
            Path("go").read_text()
            elicit("later")
        case "answer":
            say(id, json.dumps(answers))
        case "grow":
            names.append("grown")
            send(method="notifications/tools/list_changed")
            say(id, "grown")
        case "noisy":
            sys.stderr.write("debug\n" * 100_000)
            write(b'hello\n\xff\xfe\n{"id": %d, "level": "info"}\n[]\n{\n' % id * 1000)
            say(id, "heard")
        case "flood":
            for number in range(arguments["count"]):
                elicit(f"flood{number}")
        case "cancelled":
            say(id, len(cancelled))
        case _:
            say(id, arguments.get("text", name))


def list_tools(id, cursor):
    """Two tools on each page."""
    start = int(cursor or 0)
    tools = [
        {"name": name, "inputSchema": {"type": "object"}, "annotations": HINTS.get(name, {})}
        for name in names[start : start + 2]
    ]
    more = {"nextCursor": str(start + 2)} if start + 2 < len(names) or mood == "endless" else {}
    if mood == "empty cursor at the end":
        more = more or {"nextCursor": ""}
    if mood == "empty cursor first" and cursor is None:
        tools, more = [], {"nextCursor": ""}
    if mood != "no listing":
        send(id=id, result={"tools": 7} if mood == "bad listing" else {"tools": tools, **more})


def serve():
    for line in sys.stdin:
        match json.loads(line):
            case {"method": "initialize", "id": id}:
                if mood == "gated":
                    Path("go").read_text()
                info = {"name": "plain", "version": "1"}
                result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
                send(id=id, result=result | {"serverInfo": info})
            case {"method": "tools/list", "id": id} as request:
                list_tools(id, request.get("params", {}).get("cursor"))
            case {"method": "tools/call", "id": id, "params": params}:
                token = params.get("_meta", {}).get("progressToken")
                call(id, params["name"], params["arguments"], token)
            case {"method": "notifications/cancelled"} as notice:
                cancelled.append(notice)
            case {"id": id} as reply if "method" not in reply:
                answers.append(reply.get("result") or reply["error"])
                if id in asking:
                    say(asking.pop(id), json.dumps(answers[-1]))


if __name__ == "__main__":
    with Path("starts").open("a") as starts:
        print(os.getpid(), file=starts)
    if mood == "crash":
        sys.exit("no database")
    if mood == "stubborn":
        signal.signal(signal.SIGTERM, lambda *_: Path("warned").touch())
    serve()
    Path("left").touch()
    while mood == "stubborn":
        time.sleep(600)

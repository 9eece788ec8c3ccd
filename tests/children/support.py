"""What the tests of reviewers, guardians and sub-agents share."""

import json
import os
import subprocess
from collections import deque

from codex_trio import events, items
from codex_trio.testing import ScriptedModel, call, say
from codex_trio.tools import agent_tools

FINDINGS = json.dumps(
    {
        "findings": [
            {
                "title": "The price is negative",
                "body": "Each sale pays the customer.",
                "priority": 0,
                "confidence_score": 0.9,
                "code_location": {
                    "absolute_file_path": "/work/shop.py",
                    "line_range": {"start": 1, "end": 2},
                },
            }
        ],
        "overall_correctness": "patch is incorrect",
        "overall_explanation": "It loses money.",
        "overall_confidence_score": 0.8,
    }
)
ALLOW = '{"outcome": "allow", "risk_level": "low", "rationale": "It was asked for."}'
DENY = '{"outcome": "deny", "risk_level": "high", "rationale": "Nobody asked for it."}'


class Repository:
    def __init__(self, path):
        self.path = path
        path.mkdir(exist_ok=True)
        self.git("init", "--initial-branch=main")

    def git(self, *arguments):
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        argv = ["git", "-c", "user.name=Ann", "-c", "user.email=ann@example.com", *arguments]
        done = subprocess.run(argv, cwd=self.path, env=env, check=True, capture_output=True)
        return done.stdout.decode().strip()

    def write(self, files):
        for name, text in files.items():
            (self.path / name).parent.mkdir(exist_ok=True)
            (self.path / name).write_text(text)

    def commit(self, files):
        self.write(files)
        self.git("add", "--all")
        self.git("commit", "--message=A change")
        return self.git("rev-parse", "HEAD")


class Cast(ScriptedModel):
    """A script for each agent, by its name. One that has run out says `Done.`"""

    def __init__(self, **scripts):
        super().__init__(self._reply)
        self.scripts = {name: deque(script) for name, script in scripts.items()}

    def _reply(self, request):
        script = self.scripts.get(_name_in(request))
        return script.popleft() if script else say("Done.")

    def last_of(self, name):
        return [request for request in self.requests if _name_in(request) == name][-1]

    def options(self, *tools, **options):
        return {"model": self, "tools": [*agent_tools(), *tools], **options}


def _name_in(request):
    first = request.input[0]
    if first.role == "developer" and first.text.startswith("You are the sub-agent "):
        return first.text.partition(".")[0].rpartition("/")[2]
    return "root"


def spawn(name, **arguments):
    return call("spawn_agent", task_name=name, message=f"Work, {name}.", **arguments)


WAIT = call("wait_agent")


def outputs(history):
    return [item.output for item in history if isinstance(item, items.FunctionCallOutput)]


def letters(history):
    """The sender and the content of each piece of mail."""
    return [
        (item.text.split("\n")[2].removeprefix("Sender: "), item.text.partition("Payload:\n")[2])
        for item in history
        if isinstance(item, items.Message) and item.text.startswith("Message Type: ")
    ]


async def from_agent(stream, name, kind):
    """The next event of that kind from that sub-agent."""
    async for event in stream:
        match event.msg:
            case events.AgentEvent(path, msg=msg) if path.endswith(name) and isinstance(msg, kind):
                return msg
    raise AssertionError(f"the stream ended before {kind} from {name}")

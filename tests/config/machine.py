"""A user's folders, and a thread that is opened with what they hold."""

import textwrap
from contextlib import asynccontextmanager

import pytest

from codex_trio import ConfigError, events, load_config, open_thread
from codex_trio.protocol.items import FunctionCallOutput, Message, text_of
from codex_trio.testing import ScriptedModel, say

USER = "home/.codex/config.toml"
PROJECT = "project/.codex/config.toml"
REQUIREMENTS = "etc/requirements.toml"


class Machine:
    def __init__(self, root):
        self.root, self.home, self.project = root, root / "home/.codex", root / "project"
        self.saved = str.encode
        (self.project / ".git").mkdir(parents=True)
        self.home.mkdir(parents=True)

    def write(self, name, text=""):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else self.saved(textwrap.dedent(text)))
        return path

    def skill(self, folder, description="Does a thing.", name=None):
        front = f"name: {name or folder.rpartition('/')[2]}\ndescription: {description}"
        return self.write(f"{folder}/SKILL.md", f"---\n{front}\n---\nThe steps.\n")

    def trust(self, level="trusted", folder=None):
        with (self.root / USER).open("ab") as file:
            file.write(f'\n[projects."{folder or self.project}"]\ntrust_level="{level}"\n'.encode())

    def load(self, *overrides, **arguments):
        arguments = {"cwd": self.project, "system": self.root / "etc"} | arguments
        return load_config(overrides=overrides, **arguments)

    def refusal(self, *overrides, **arguments):
        with pytest.raises(ConfigError) as caught:
            self.load(*overrides, **arguments)
        return str(caught.value)

    def open(self, *overrides, **arguments):
        return agent(**self.load(*overrides, **arguments).options)

    async def briefing(self, *overrides, **arguments):
        """What the model is told in a first turn, and the warnings."""
        async with self.open(*overrides, **arguments) as opened:
            return await opened.told(), opened.warnings


class Agent:
    def __init__(self, thread, model, replies):
        self.thread, self.model, self.replies, self.warnings = thread, model, replies, []

    async def told(self, prompt="Go."):
        first = len(self.model.requests)
        with self.thread.events() as stream:
            await self.thread.run(prompt)
            async for event in stream:
                if isinstance(event.msg, events.Warning):
                    self.warnings.append(event.msg.message)
                elif isinstance(event.msg, events.TurnComplete):
                    break
        return text_in(self.model.requests[first])

    async def output_of(self, move):
        self.replies.append(move)
        await self.thread.run("Go.")
        outputs = [item for item in self.thread.history if isinstance(item, FunctionCallOutput)]
        return outputs[-1].output


def text_in(request):
    return "\n".join(text_of(item.content) for item in request.input if isinstance(item, Message))


@asynccontextmanager
async def agent(**options):
    replies = []
    model = ScriptedModel(lambda _: replies.pop(0) if replies else say("Done."))
    async with open_thread(**options | {"model": model}) as thread:
        yield Agent(thread, model, replies)

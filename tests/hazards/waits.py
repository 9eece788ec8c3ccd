"""Each thing that a turn can wait on."""

from collections.abc import Callable
from dataclasses import dataclass, field

import trio

from codex_trio import (
    Extension,
    Guardian,
    ModelError,
    Stage,
    ToolContext,
    Usage,
    answers,
    events,
    tool,
)
from codex_trio.ports import Completion
from codex_trio.testing import ScriptedModel, call, pause, say
from codex_trio.tools import dynamic_tool

from ..engine.support import FaultyStore

HALF = say("Half a ", "thought", finished=False)
FULL = Completion(Usage(total_tokens=9000))


class Stuck:
    """Code that waits for ever, and takes a moment to clean up."""

    def __init__(self):
        self.is_running = False

    async def __call__(self, *_):
        self.is_running = True
        try:
            await trio.sleep_forever()
        finally:
            with trio.CancelScope(shield=True):
                await trio.sleep(0.1)
            self.is_running = False


def run(thread):
    async def think(request):
        await trio.sleep_forever()

    return thread.run("Second", on_request=think)


@dataclass
class Wait:
    """`replies` bring a turn there. A function among them is awaited in the model's place."""

    replies: list
    options: dict = field(default_factory=dict)
    start: Callable = run
    is_reached: Callable | None = None


@tool(parallel=True)
async def note() -> str:
    return "Noted."


@tool(approval=True)
async def pay() -> str:
    raise AssertionError("nobody said yes")


def in_a_call(waiting, *, is_reached=None, **options):
    """Beside a call that has finished and text that has not, and ahead of another call."""
    reply = [call("note"), call(waiting.spec.name), call("pay"), HALF, pause()]
    tools = [*dict.fromkeys([note, waiting, pay])]
    return Wait([reply], {"tools": tools, **options}, is_reached=is_reached)


def asking(request):
    @tool
    async def ask(context: ToolContext) -> None:
        await context.ask(request)

    return lambda _: in_a_call(ask, is_reached=lambda thread: thread.requests)


class Hook(Extension):
    pass


def in_a_hook(name, *replies):
    def make(stuck):
        def start(thread):
            setattr(hook, name, once)
            return run(thread)

        async def once(*_):
            delattr(hook, name)
            await stuck()

        hook = Hook()
        options = {"extensions": [hook], "tools": [note, pay], "auto_compact_tokens": 9000}
        return Wait(list(replies), options, start)

    return make


def as_a_turn(method, *arguments):
    async def start(thread):
        await thread.wait((await getattr(thread, method)(*arguments)).turn_id)

    return start


def has_calls(thread):
    return any(getattr(item, "status", None) == "in_progress" for item in thread.active_turn.items)


def has_partial_text(thread):
    with thread.events() as stream:
        return stream.snapshot.partial_text


def a_tool(stuck):
    @tool
    async def slow() -> None:
        await stuck()

    return in_a_call(slow)


def a_service_that_starts(stuck):
    class Slow:
        ops, tools, stage = (), (), Stage.TERMINALS

        async def serve(self, thread, *, task_status):
            await trio.sleep_forever()

    @tool
    async def use(context: ToolContext) -> None:
        await context.service(service)

    return in_a_call(use, services=[service := Slow()], is_reached=has_calls)


def the_flush_before_a_call(stuck):
    store = FaultyStore()

    async def reply():
        store.appends.hold()
        trio.lowlevel.spawn_system_task(open_later)
        return call("note")

    async def open_later():
        await trio.sleep(2)
        store.appends.open()

    return Wait([reply], {"store": store, "tools": [note]}, is_reached=has_calls)


def a_retry(stuck):
    busy = ModelError("busy", "server_overloaded", retry_in=3600)
    return Wait([[HALF, busy]], is_reached=lambda thread: not has_partial_text(thread))


def a_reviewer(stuck):
    return Wait([stuck], start=as_a_turn("review", "Look closely."))


def a_users_command(stuck):
    class Shell:
        async def run(self, command, context, report):
            try:
                await stuck()
            finally:
                report("It was stopped.")

    return Wait([], {"shell": Shell()}, as_a_turn("shell", "make"))


def the_guardian(stuck):
    return in_a_call(pay, approvals_reviewer="auto_review", guardian=Guardian(ScriptedModel(stuck)))


NETWORK = answers.Permissions(answers.NetworkPermissions(enabled=True))
WAITS = {
    "the model": lambda stuck: Wait([stuck]),
    "the rest of a message": lambda _: Wait([[HALF, pause()]], is_reached=has_partial_text),
    "a retry": a_retry,
    "a tool": a_tool,
    "a service that starts": a_service_that_starts,
    "the flush before a call": the_flush_before_a_call,
    "an approval": lambda _: in_a_call(pay, is_reached=lambda thread: thread.requests),
    "a question": asking(events.RequestUserInput((events.Question("size", "Which size?"),))),
    "permissions": asking(events.RequestPermissions(NETWORK)),
    "a form": asking(events.ElicitationRequest("shop", 1, {})),
    "the client's tool": lambda _: in_a_call(
        dynamic_tool("find", "Find.", {"type": "object"}), is_reached=lambda thread: thread.requests
    ),
    "the guardian": the_guardian,
    "a reviewer": a_reviewer,
    "a user's command": a_users_command,
    "a summary": lambda stuck: Wait([stuck], start=as_a_turn("compact")),
    "an automatic summary": lambda stuck: Wait(
        [[call("note"), FULL], stuck], {"tools": [note], "auto_compact_tokens": 9000}
    ),
    "before_step": in_a_hook("before_step"),
    "before_call": in_a_hook("before_call", call("note")),
    "decide": in_a_hook("decide", call("pay")),
    "after_call": in_a_hook("after_call", call("note")),
    "before_compaction": in_a_hook("before_compaction", [call("note"), FULL]),
    "after_compaction": in_a_hook("after_compaction", [call("note"), FULL], say("The gist.")),
    "before_finish": in_a_hook("before_finish", say("Done.")),
}

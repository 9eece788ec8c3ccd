"""The agent under test: a scripted model, and tools whose effects go to the ledger."""

import json
import random
from collections import Counter

import trio

from codex_trio import Extension, ToolContext, Usage, events, tool
from codex_trio.ports import Completion
from codex_trio.protocol.items import FunctionCall, FunctionCallOutput, Message
from codex_trio.testing import ScriptedModel, call, say

TOKENS_PER_ITEM = 10


async def dawdle():
    await trio.sleep(random.uniform(0, 0.003))


async def take_effect(call, name, token):
    await dawdle()
    call.context.note(call.thread_id, "effect", tool=name, token=token, key=call.idempotency_key)
    await dawdle()
    return "done"


@tool(approval=True)
async def gated(call: ToolContext, token: str) -> str:
    return await take_effect(call, "gated", token)


@tool(parallel=True)
async def plain(call: ToolContext, token: str) -> str:
    return await take_effect(call, "plain", token)


@tool(parallel=True, idempotent=True)
async def idempotent(call: ToolContext, token: str) -> str:
    return await take_effect(call, "idempotent", token)


TOOLS = gated, plain, idempotent


def options(ledger, tools):
    async def script(request):
        for flaw in flaws_of(request.input):
            ledger.note(request.thread_id, "flaw", flaw=flaw)
        await dawdle()
        moves = calls_for(request) if request.tools else []
        usage = Usage(total_tokens=TOKENS_PER_ITEM * len(request.input))
        return [*(moves or [say("All ", "done.")]), Completion(usage)]

    return {
        "model": ScriptedModel(script),
        "tools": tools,
        "context": ledger,
        "extensions": [NoteEndings()],
        "auto_compact_tokens": 40 * TOKENS_PER_ITEM,
    }


def calls_for(request):
    """Like a real model, this asks again for whatever history does not show as asked for."""
    wanted = {}
    for item in request.input:
        match item:
            case Message(role="user") if item.text.startswith("<summary>"):
                wanted.clear()
            case Message(role="user") if is_prompt(item):
                names = random.Random(item.text).sample([tool.spec.name for tool in TOOLS], k=2)
                wanted = {f"{request.turn_id} {item.text} {name}": name for name in names}
            case FunctionCall():
                wanted.pop(json.loads(item.arguments)["token"], None)
    return [call(name, token=token) for token, name in wanted.items()]


def is_prompt(item):
    return isinstance(item, Message) and item.text.startswith("message-")


def flaws_of(history):
    """Written apart from the library's own check, as a provider's is."""
    waiting = set()
    for item in history:
        if isinstance(item, FunctionCall):
            waiting.add(item.call_id)
        elif isinstance(item, FunctionCallOutput):
            if item.call_id not in waiting:
                yield f"the output of {item.call_id} has no call"
            waiting.discard(item.call_id)
        elif is_prompt(item) and waiting:
            yield f"{item.text} comes between a call and its output"
    yield from (f"{call_id} has no output" for call_id in waiting)
    prompts = Counter(item.text for item in history if is_prompt(item))
    yield from (f"{text} is there {count} times" for text, count in prompts.items() if count > 1)


class NoteEndings(Extension):
    async def on_thread_start(self, thread):
        def observe(event):
            if isinstance(event.msg, events.TerminalEvent):
                thread.context.note(thread.id, "announced", turn=event.msg.turn_id)
            elif isinstance(event.msg, events.Warning) and "end of this turn" in event.msg.message:
                thread.context.note(thread.id, "unsaved", turn=event.id, cause=event.msg.message)

        thread.watch(observe)

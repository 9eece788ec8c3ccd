"""The model of a state machine: it gives the replies that actions have queued for it."""

import json
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any

import trio

from ...ports import Completion, ModelRequest, ToolContext, ToolSpec
from ...services import guardian
from ..scheduling import Run
from ..scripted import CallTool, Delay, Move, cut, error, say
from ..simulation.faults import A_LONG_TIME
from .arguments import arguments_for

#: Each shape of reply, as a list of words. The simplest comes first.
SHAPES = (
    "answer",
    "call",
    "call call",
    "call call call",
    "call hold",
    "text hold answer",
    "commentary answer",
    "commentary call",
    "answer hold",
    "answer continue",
    "",
    "text cut",
    "call cut",
    "error",
    "hold error",
    "call error",
    "overflow",
)
_STEPS_TO_REAP = 5
#: These take their time unless the schedule says otherwise, so that agents overlap.
_SLOW_AGENTS = ("/root/a", "/root/c")
_VERDICTS: tuple[list[Move], ...] = (
    [say('{"outcome": "allow"}')],
    [say('{"outcome": "deny"}')],
    [say("It looks fine.")],
    [error()],
    [Delay(10 * A_LONG_TIME)],
)


class Puppet:
    """A script for `ScriptedModel`. With nothing queued it just answers, sometimes slowly."""

    def __init__(self, run: Run) -> None:
        self.queued: deque[tuple[str, int, int]] = deque()
        #: Calls that the agent at each path makes first, and each thread's path.
        self.deeds: defaultdict[str, list[Move]] = defaultdict(list)
        self.paths: dict[str, str] = {}
        self._run = run

    def __call__(self, request: ModelRequest) -> list[Move]:
        if request.instructions == guardian.INSTRUCTIONS:
            return _VERDICTS[self._run.choose(len(_VERDICTS), "the guardian says no")]
        if request.tools and (deeds := self.deeds.pop(self.paths.get(request.thread_id, ""), None)):
            return deeds
        if self.queued:
            shape, tool, variant = self.queued.popleft()
        else:
            is_usually_slow = self.paths.get(request.thread_id) in _SLOW_AGENTS
            is_slow = self._run.choose(2, "the model changes pace") != is_usually_slow
            shape, tool, variant = "text hold answer" if is_slow else "answer", 0, 0
        return [
            # With an odd variant the calls of one reply are alike, else each is to the next tool.
            _move(word, request.tools, tool + (0 if variant % 2 else index), variant)
            for index, word in enumerate(shape.split())
        ]


class PuppetShell:
    """A user's commands, as a long sleep or a step."""

    def __init__(self, run: Run) -> None:
        self.running = 0
        self._run = run

    async def run(
        self, command: str, context: ToolContext[Any], report: Callable[[str], None]
    ) -> None:
        self.running += 1
        try:
            await trio.sleep(0 if self._run.choose(2, "the command is quick") else A_LONG_TIME)
        finally:
            for _ in range(_STEPS_TO_REAP):
                await trio.lowlevel.cancel_shielded_checkpoint()
            self.running -= 1
            report(command)


def _move(word: str, tools: Sequence[ToolSpec], tool: int, variant: int) -> Move:
    match word:
        case "call" if tools:
            spec = tools[tool % len(tools)]
            return CallTool(spec.name, json.dumps(arguments_for(spec.parameters, variant)))
        case "hold":
            return Delay(A_LONG_TIME)
        case "text":
            return say("So", finished=False)
        case "commentary":
            return say("Working.", phase="commentary")
        case "continue":
            return Completion(end_turn=False)
        case "cut":
            return cut()
        case "error":
            return error()
        case "overflow":
            return error("the context is full", "context_window_exceeded")
    return say("Done.")

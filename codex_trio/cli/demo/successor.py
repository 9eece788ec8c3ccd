"""The second process of the hand-over scene. It knows only what the thread's file holds."""

import json
import os
import sys
from pathlib import Path

import trio

from ... import Approve, events
from ...testing import ScriptedModel, TraceWriter, say
from .stage import next_event, open_thread_in, user_texts


async def finish_the_turn(folder: Path, thread_id: str, trace: Path) -> dict[str, object]:
    model = ScriptedModel([say("Version 2 is published, and I will tell the team.")])
    with trace.open("wb") as file:
        async with open_thread_in(folder, model, thread_id, TraceWriter(file)) as thread:
            with thread.events() as stream:
                await thread.recover()
                await next_event(stream, events.TurnStarted)
                request = await next_event(stream, events.ExecApprovalRequest)
            await thread.answer(request, Approve())
            result = await thread.wait(request.turn_id)
    return {
        "pid": os.getpid(),
        "request": request.id,
        "command": request.command[-1],
        "seen": user_texts(model.requests[0].input),
        "answer": result.text,
    }


if __name__ == "__main__":
    folder, thread_id, trace = sys.argv[1:]
    print(json.dumps(trio.run(finish_the_turn, Path(folder), thread_id, Path(trace))))

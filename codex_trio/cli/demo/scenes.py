"""The scenes. Each opens its own thread, so it can be read alone."""

import os
from typing import Any

from ... import (
    Approve,
    Deny,
    EventStream,
    InternalAgentDied,
    Steered,
    Suspended,
    Thread,
    events,
    inputs,
)
from ...testing import ScriptedModel, call, pause, say
from ..subprocesses import run_child
from .stage import Stage, next_event, user_texts

#: A shell, its child, and a grandchild that is deaf to polite signals. The last prints all three.
STUBBORN_TREE = """\
sh -c '(trap "" HUP INT TERM; exec sh -c "echo $PPID $$ \\$\\$; exec sleep 60") & wait' & wait"""


async def steer(stage: Stage) -> None:
    prompt, correction, midway = "Plan the release.", "Wait: not on a Friday.", pause()
    model = ScriptedModel([[say("We ship on Friday."), midway], say("Then we ship on Monday.")])
    async with stage.open_thread(model) as thread:
        with thread.events() as stream:
            await _send(stage, thread, prompt)
            await _hear(stage, stream)
            routed = await _send(stage, thread, correction)
            midway.release()
            await _hear(stage, stream)
            await next_event(stream, events.TurnComplete)
    stage.check(
        isinstance(routed, Steered) and len(thread.turns) == 1,
        "the second message joined the running turn",
    )
    stage.check(
        user_texts(model.requests[1].input) == [prompt, correction],
        "the model's next request had it, once and in order",
    )


async def approval(stage: Stage) -> None:
    notes, backup = stage.folder / "notes.txt", stage.folder / "notes.bak"
    notes.write_text("Ship on Monday.\n")
    model = ScriptedModel(
        [
            call("exec_command", cmd="rm notes.txt"),
            call("exec_command", cmd="cp notes.txt notes.bak"),
            say("I kept the notes, and made a copy."),
        ]
    )
    async with stage.open_thread(model) as thread:
        with thread.events() as stream:
            await _send(stage, thread, "Tidy up my notes.")
            request = await _hear_request(stage, stream)
            stage.line("you", "(deny)")
            await thread.answer(request, Deny("Copy them instead."))
            request = await _hear_request(stage, stream)
            stage.check(notes.exists(), "the denied command did not run: notes.txt is still there")
            stage.check(not backup.exists(), "the other waits for an answer: no notes.bak yet")
            stage.line("you", "(approve)")
            await thread.answer(request, Approve())
            await _hear(stage, stream)
            await next_event(stream, events.TurnComplete)
    stage.check(backup.exists(), "the approved command ran: notes.bak exists")


async def interrupt(stage: Stage) -> None:
    afterthought = "Run the linter too."
    model = ScriptedModel([call("exec_command", cmd=STUBBORN_TREE), say("Yes, I am here.")])
    async with stage.open_thread(model) as thread:
        with thread.events() as stream:
            await _send(stage, thread, "Run the slow build.")
            request = await next_event(stream, events.ExecApprovalRequest)
            stage.line("model", "(asks to run a shell whose grandchild ignores SIGINT and SIGTERM)")
            stage.line("you", "(approve)")
            await thread.answer(request, Approve())
            pids = (await next_event(stream, events.ExecCommandOutputDelta)).chunk.decode().split()
            stage.check(sum(map(_exists, pids)) == 3, f"processes {', '.join(pids)} are running")
            await _send(stage, thread, afterthought)
            stage.line("you", "(interrupt)")
            await thread.interrupt()
            stage.check(not any(map(_exists, pids)), "all three are gone when interrupt() returns")
            aborted = await next_event(stream, events.TurnAborted)
            stage.check(
                [given.text for given in aborted.undelivered if isinstance(given, inputs.UserInput)]
                == [afterthought],
                "the message that the model never saw was handed back",
            )
            await _send(stage, thread, "Are you still there?")
            await _hear(stage, stream)
            ending = await next_event(stream, events.TurnComplete)
    stage.check(ending.error is None, "the thread goes on")


async def shutdown(stage: Stage) -> None:
    prompt = "Write the changelog."
    model = ScriptedModel([[say("Version 2 brings", finished=False), pause()]])
    async with stage.open_thread(model) as thread:
        with thread.events() as stream:
            await _send(stage, thread, prompt)
            begun = await next_event(stream, events.AgentMessageContentDelta)
            stage.line("model", f"{begun.delta}…")
            stage.line("you", "(shut down)")
            await thread.shutdown()
            endings = [type(event.msg) async for event in stream][-2:]
        stage.check(
            endings == [events.TurnAborted, events.ShutdownComplete],
            "the last events were TurnAborted, then ShutdownComplete",
        )
        stage.check(await _refuses_input(thread), "later input gets an error, and does not hang")
    async with stage.open_thread(ScriptedModel([]), resume=thread.id) as resumed:
        stage.check(
            resumed.history == thread.history and prompt in user_texts(resumed.history),
            "a new engine resumes the thread from its file, with the same history",
        )


async def hand_over(stage: Stage) -> None:
    prompt, afterthought, log = "Publish it.", "Then tell the team.", stage.folder / "published"
    model = ScriptedModel([call("exec_command", cmd="echo v2 >> published")])
    async with stage.open_thread(model) as thread:
        with thread.events() as stream:
            await _send(stage, thread, prompt)
            request = await _hear_request(stage, stream)
            await _send(stage, thread, afterthought)
            stage.line("host", f"(process {os.getpid()} suspends the turn, as for a deploy)")
            outcome = await thread.suspend()
    stage.check(
        outcome == Suspended(request.turn_id) and not log.exists(),
        "the turn is suspended, and its command has not run",
    )
    told: dict[str, Any] = {}
    trace = stage.folder / "successor.jsonl"
    arguments = str(stage.folder), thread.id, str(trace)
    await run_child(f"{__package__}.successor", *arguments, hear=told.update)
    stage.add_to_trace(trace)
    stage.line("host", f"(process {told['pid']} opens the thread's file, and recovers the turn)")
    stage.line("model", f"(asks to run: {told['command']})")
    stage.line("you", "(approve)")
    stage.line("model", told["answer"])
    stage.check(told["request"] == request.id, "the second process got the same request")
    stage.check(told["seen"] == [prompt, afterthought], "the waiting message came along, once")
    stage.check(log.read_text() == "v2\n", "the command ran once")
    async with stage.open_thread(ScriptedModel([]), resume=thread.id) as resumed:
        stage.check(
            [(turn.id, turn.status) for turn in resumed.turns] == [(request.turn_id, "completed")],
            "the file holds one turn, completed",
        )


SCENES = {
    "Steer: a message reaches a turn that is already running": steer,
    "Approval: only a yes runs a command": approval,
    "Interrupt: the whole process tree ends, and no input is lost": interrupt,
    "Shutdown: the thread ends in order, and can be resumed": shutdown,
    "Hand-over: a turn that awaits approval moves to another process": hand_over,
}


async def _send(stage: Stage, thread: Thread, text: str) -> inputs.Routed:
    stage.line("you", text)
    return await thread.start_or_steer(text)


async def _hear(stage: Stage, stream: EventStream) -> None:
    stage.line("model", (await next_event(stream, events.AgentMessage)).message)


async def _hear_request(stage: Stage, stream: EventStream) -> events.ExecApprovalRequest:
    request = await next_event(stream, events.ExecApprovalRequest)
    stage.line("model", f"(asks to run: {request.command[-1]})")
    return request


async def _refuses_input(thread: Thread) -> bool:
    try:
        await thread.start_or_steer("Hello?")
    except InternalAgentDied:
        return True
    return False


def _exists(pid: str) -> bool:
    try:
        os.kill(int(pid), 0)  # Signal 0 only asks.
    except ProcessLookupError:
        return False
    return True

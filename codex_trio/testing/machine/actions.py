"""The one definition of what can happen to a thread, for Hypothesis and for `check` alike.

An async action is a client: it runs in a task of its own, so the schedule decides when its Op
arrives. A plain one happens between two steps. The first option of a parameter is the simplest.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import trio
from attrs import evolve

from ...engine.hosting import open_host_nursery
from ...engine.requests import op_for
from ...engine.thread import Thread
from ...protocol import answers, events, inputs, items, ops
from ...protocol.answers import Abort, Approve, ApproveForSession, Deny
from ...protocol.errors import TurnNotCompleted
from ...protocol.records import InputAccepted
from ...protocol.review import Custom, ReviewRequest
from ...protocol.settings import CollaborationMode, ModeSettings, ThreadSettingsOverrides
from ..simulation import InjectedFault
from .puppet import SHAPES
from .stage import Stage

F = TypeVar("F", bound=Callable[..., object])


class Kind(NamedTuple):
    function: Callable[..., Any]
    weight: int
    options: dict[str, Sequence[Any]]
    group: str


KINDS: dict[str, Kind] = {}
#: A client may act several times in a row, as people and retrying programs do.
_TIMES = (1, 1, 2, 2, 3, 3)


def action(weight: int, *, group: str = "any", **options: Sequence[Any]) -> Callable[[F], F]:
    """`weight` says how often `check` picks it, and `group` which machines have it.

    An option that is repeated is likelier.
    """

    def register(function: F) -> F:
        repeats = {"times": _TIMES} if inspect.iscoroutinefunction(function) else {}
        KINDS[function.__name__] = Kind(function, weight, options | repeats, group)
        return function

    return register


_PATCHES = {
    "none": ThreadSettingsOverrides(),
    "model": ThreadSettingsOverrides(model="other"),
    "invalid": ThreadSettingsOverrides(model="third", cwd="relative"),
    "plan": ThreadSettingsOverrides(
        collaboration_mode=CollaborationMode("plan", ModeSettings("m"))
    ),
    "work": ThreadSettingsOverrides(
        collaboration_mode=CollaborationMode("default", ModeSettings("m"))
    ),
    "tight": ThreadSettingsOverrides(max_steps=2, auto_compact_tokens=15),
}
_DECISIONS = {"yes": Approve(), "no": Deny(), "always": ApproveForSession(), "abort": Abort()}
_RARELY = (False, False, True)
#: The Ops that leave the slot alone: a service's, or ones that nothing here handles.
_OTHER_OPS = (
    ops.CleanBackgroundTerminals(),
    ops.UnknownOp("from_the_future", {}),
    ops.SetThreadMemoryMode("disabled"),
    ops.RefreshMcpServers(),
    ops.ReloadUserConfig(),
    ops.PatchApproval("none", Approve()),
    ops.ResolveElicitation("none", 1, "accept"),
    ops.RequestPermissionsResponse("none", answers.PermissionGrant()),
    ops.DynamicToolResponse("none", answers.DynamicToolResult((), True)),
)


async def _send(thread: Thread, op: ops.Op, bare: bool) -> None:
    await (thread.submit if bare else thread.perform)(op)


def _turn_id(thread: Thread, which: str) -> str | None:
    """The id of the `current` turn or the `last` one to end, as a client would know it."""
    turns = [
        turn.id for turn in thread.turns if which == "current" or turn.completed_at_ms is not None
    ]
    return None if which == "any" else turns[-1] if turns else "none"


# Input


@action(
    14,
    mode=("start_or_steer", "start_or_steer", "start_if_idle", "steer"),
    content=("text",) * 8 + ("resend", "resend", "conflict", "empty", "item", "schema", "context"),
    patch=("none",) * 12 + tuple(_PATCHES)[1:],
    bare=_RARELY,
)
async def send(
    stage: Stage, thread: Thread, n: int, mode: str, content: str, patch: str, bare: bool
) -> None:
    given: inputs.Input = inputs.UserInput((inputs.Text(f"u{n}"),), f"c{n}")
    if content in ("resend", "conflict") and stage.last_sent is not None:
        given = stage.last_sent
        given = given if content == "resend" else evolve(given, content=(inputs.Text("other"),))
    elif content == "empty":
        given = inputs.UserInput(())
    elif content == "item":
        given = inputs.ItemInput(items.Message.of("developer", f"i{n}"))
    if content == "text" and isinstance(given, inputs.UserInput):
        stage.last_sent = given
    request = inputs.TurnInputRequest(
        given,
        _PATCHES[patch],
        inputs.TurnStartOptions({"type": "object"} if content == "schema" else None),
        {"page": inputs.ContextEntry(f"p{n}")} if content == "context" else {},
    )
    turn_id = _turn_id(thread, "current") or ""
    if bare:
        how = inputs.Steer(turn_id) if mode == "steer" else inputs.TurnInputMode.variants[mode]()
        await thread.submit(ops.TurnInput(request, how))
        return
    routed = await (
        thread.steer(request, turn_id) if mode == "steer" else getattr(thread, mode)(request)
    )
    if getattr(routed, "saved", False):
        stored = stage.sim.store.records(thread.id)
        is_stored = any(isinstance(r, InputAccepted) and r.input == given for r in stored)
        stage.sim.monitors.require("G9", is_stored, f"{given} was called saved, and is not")


@action(3, decision=("yes", "no", "fails"), patience=(None, None, None, 1, 2, 4))
async def run(stage: Stage, thread: Thread, n: int, decision: str, patience: int | None) -> None:
    """With `patience`, the caller is cancelled after about that many steps."""
    async with open_host_nursery() as nursery:
        if patience is not None:
            nursery.start_soon(_give_up, nursery.cancel_scope, patience)
        await _run(stage, thread, n, decision)


async def _give_up(scope: trio.CancelScope, steps: int) -> None:
    for _ in range(steps):
        await trio.lowlevel.checkpoint()
    scope.cancel()


async def _run(stage: Stage, thread: Thread, n: int, decision: str) -> None:
    require = stage.sim.monitors.require
    try:
        result = await thread.run(f"u{n}", on_request=partial(_handle, decision))
    except TurnNotCompleted:
        pass
    except trio.Cancelled:
        active = thread.active_turn
        is_ours = active and any(getattr(item, "text", "") == f"u{n}" for item in active.items[:1])
        is_stopped = not is_ours or not thread.statistics().open_handles or stage.has_moved_a_turn
        require("G2", is_stopped, "a turn outlived the cancelled call of run")
        raise
    else:
        is_active = thread.active_turn and thread.active_turn.id == result.turn_id
        require("G1", not is_active, "run returned before its turn had ended")


def _handle(decision: str, request: events.Request) -> answers.Answer:
    if decision == "fails":
        raise InjectedFault
    return _DECISIONS[decision] if isinstance(request, events.ApprovalRequest) else Deny()


@action(5, trigger=(True, False), bare=(True, False))
async def mail(stage: Stage, thread: Thread, n: int, trigger: bool, bare: bool) -> None:
    letter = inputs.Mail("/root/a", "/root", f"m{n}", trigger)
    await _send(thread, ops.InterAgentCommunication(letter), bare)


@action(
    7,
    decision=("yes", "yes", "yes", "no", "always", "abort"),
    which=("oldest", "oldest", "newest", "stale", "next", "next"),
    bare=_RARELY,
    again=(False, True),
)
async def answer(
    stage: Stage, thread: Thread, n: int, decision: str, which: str, bare: bool, again: bool
) -> None:
    if which == "next":
        with thread.events() as stream:
            async for event in stream:
                if isinstance(event.msg, events.Request):
                    stage.last_answered = event.msg
                    break
    elif which != "stale" and (open_now := thread.requests):
        stage.last_answered = open_now[0 if which == "oldest" else -1]
    request = stage.last_answered or events.ToolApprovalRequest("none", {}, id="none")
    op = op_for(request, _handle(decision, request))
    if bare:
        await thread.submit(op)
    elif request in thread.requests:
        await thread.answer(request, _handle(decision, request))
    else:
        again = True
    if again:  # `answer` would refuse it on sight, yet it may go stale while it is in the queue.
        await thread.perform(evolve(op, expected_request_id=request.id))


# Control


@action(5, which=("any", "any", "current", "last"), bare=_RARELY, undo=_RARELY)
async def interrupt(
    stage: Stage, thread: Thread, n: int, which: str, bare: bool, undo: bool
) -> None:
    running = thread.active_turn
    await _send(thread, ops.Interrupt(_turn_id(thread, which)), bare)
    if undo and running is not None:
        await _send(thread, ops.RecoverTurn(running.id), bare)


@action(2, patch=tuple(_PATCHES), bare=_RARELY)
async def settings(stage: Stage, thread: Thread, n: int, patch: str, bare: bool) -> None:
    await _send(thread, ops.ThreadSettings(_PATCHES[patch]), bare)


@action(2, bare=_RARELY)
async def compact(stage: Stage, thread: Thread, n: int, bare: bool) -> None:
    await _send(thread, ops.Compact(), bare)


@action(2, bare=_RARELY)
async def shell(stage: Stage, thread: Thread, n: int, bare: bool) -> None:
    await _send(thread, ops.RunUserShellCommand(f"s{n}"), bare)


@action(1, blank=_RARELY, bare=_RARELY)
async def review(stage: Stage, thread: Thread, n: int, blank: bool, bare: bool) -> None:
    await _send(thread, ops.Review(ReviewRequest(Custom(" " if blank else f"r{n}"))), bare)


@action(2, num_turns=(1, 1, 2, 0, 9))
async def rollback(stage: Stage, thread: Thread, n: int, num_turns: int) -> None:
    await thread.rollback(num_turns)


@action(2, drain=(None, None, None, 0, 30))
async def suspend(stage: Stage, thread: Thread, n: int, drain: float | None) -> None:
    await (thread.suspend() if drain is None else stage.suspend_all(thread, drain))


@action(2, which=("any", "current", "last"))
async def recover(stage: Stage, thread: Thread, n: int, which: str) -> None:
    await thread.recover(_turn_id(thread, which))


@action(1)
async def shutdown(stage: Stage, thread: Thread, n: int) -> None:
    await thread.shutdown()


@action(2, op=range(len(_OTHER_OPS)), bare=_RARELY)
async def other_op(stage: Stage, thread: Thread, n: int, op: int, bare: bool) -> None:
    await _send(thread, _OTHER_OPS[op], bare)


# The world


@action(12, shape=SHAPES + ("call", "call call") * 3, tool=range(28), variant=range(64))
def model_reply(stage: Stage, shape: str, tool: int, variant: int) -> None:
    stage.puppet.queued.append((shape, tool, variant))


@action(3)
def time_passes(stage: Stage) -> None:
    stage.pass_time()


@action(1)
def cancel_caller(stage: Stage) -> None:
    stage.cancel_newest_client()


@action(1, how=("last_handle", "leave", "cancel"))
def close(stage: Stage, how: str) -> None:
    stage.close(how)


@action(2, how=("dies", "dies", "loses_lease"))
def worker(stage: Stage, how: str) -> None:
    stage.lose_worker(dies=how == "dies")

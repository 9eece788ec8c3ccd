"""Every method but `initialize`. Each is a call or two of the library."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias, TypeVar

from .. import (
    ErrorInfo,
    NotSubmitted,
    Started,
    Steered,
    Suspended,
    Thread,
    ThreadSettingsOverrides,
    TurnError,
    inputs,
    ops,
)
from ..tools import background_terminals
from . import content, params, settings, shown
from .threads import Threads
from .wire import INTERNAL_ERROR, INVALID_REQUEST, Json, RpcError

P = TypeVar("P", bound=params.Params)
Method: TypeAlias = tuple[type[params.Params], Callable[[Threads, Any], Awaitable[Json]]]


def _on_thread(cls: type[P], act: Callable[[Thread, P], Awaitable[Json]]) -> Method:
    return cls, lambda threads, given: act(threads.relay(given.thread_id).thread, given)


async def _start_turn(thread: Thread, given: params.TurnStart) -> Json:
    routed = await thread.start_or_steer(content.request_in(given))
    return {"turn": shown.running_turn(_turn_id(routed, INTERNAL_ERROR))}  # The code is Codex's.


async def _steer(thread: Thread, given: params.TurnSteer) -> Json:
    routed = await thread.steer(content.request_in(given), given.expected_turn_id)
    return {"turnId": _turn_id(routed)}


async def _interrupt(thread: Thread, given: params.TurnInterrupt) -> Json:
    if not await thread.interrupt(given.turn_id):
        raise RpcError(INVALID_REQUEST, f"no active turn to interrupt has the id {given.turn_id!r}")
    return {}


async def _recover(thread: Thread, given: params.TurnRecover) -> Json:
    return {"turn": shown.running_turn(_turn_id(await thread.recover(given.turn_id)))}


async def _review(thread: Thread, given: params.ReviewStart) -> Json:
    started = await thread.review(content.target_in(given))
    return {"turn": shown.running_turn(started.turn_id), "reviewThreadId": thread.id}


async def _compact(thread: Thread, given: params.OfThread) -> Json:
    await thread.compact()
    return {}


async def _shell(thread: Thread, given: params.ShellCommand) -> Json:
    await thread.shell(given.command)
    return {}


async def _update_settings(thread: Thread, given: params.SettingsUpdate) -> Json:
    await thread.perform(ops.ThreadSettings(ThreadSettingsOverrides(**settings.changes_in(given))))
    return {}


async def _list_terminals(thread: Thread, given: params.OfThread) -> Json:
    data = [
        {
            "itemId": terminal.call_id,
            "processId": str(terminal.session_id),
            "command": terminal.command[-1],
            "cwd": terminal.cwd,
        }
        for terminal in background_terminals(thread)
    ]
    return {"data": data, "nextCursor": None}


async def _clean_terminals(thread: Thread, given: params.OfThread) -> Json:
    await thread.perform(ops.CleanBackgroundTerminals())
    return {}


async def _roll_back(threads: Threads, given: params.Rollback) -> Json:
    thread = threads.relay(given.thread_id).thread
    calls = await threads.calls_of(thread)
    await thread.rollback(given.num_turns)
    return {"thread": threads.show(thread, calls)}


async def _suspend(threads: Threads, given: params.OfThread) -> Json:
    relay = threads.relay(given.thread_id)
    if threads.is_ephemeral(given.thread_id):
        raise RpcError(INVALID_REQUEST, "an ephemeral thread cannot be suspended: it is not stored")
    outcome = await relay.thread.suspend()
    if not isinstance(outcome, Suspended):
        return {"outcome": shown.camel(outcome.tag), "turnId": None}
    threads.forget(relay)  # The next request may already be to resume it.
    return {"outcome": "suspended", "turnId": outcome.turn_id}


def _turn_id(routed: Started | Steered | NotSubmitted, code: int = INVALID_REQUEST) -> str:
    """Clients match on the wording of the first two, to start a turn or to steer again."""
    if not isinstance(routed, NotSubmitted):
        return routed.turn_id
    match reason := routed.reason:
        case inputs.NoActiveTurn():
            raise RpcError(code, "no active turn to steer")
        case inputs.ExpectedTurnMismatch(expected, actual):
            raise RpcError(code, f"expected active turn id `{expected}` but found `{actual}`")
        case inputs.ActiveTurnNotSteerable(kind):
            info = ErrorInfo("active_turn_not_steerable", turn_kind=kind)
            error = TurnError(f"a {kind} turn takes no input", info)
            raise RpcError(code, error.message, shown.error(error))
    raise RpcError(code, f"the request was refused: {reason.tag.replace('_', ' ')}")


METHODS: dict[str, Method] = {
    "thread/start": (params.ThreadStart, Threads.start),
    "thread/resume": (params.ThreadReopen, Threads.resume),
    "thread/fork": (params.ThreadReopen, Threads.fork),
    "thread/read": (params.ThreadRead, Threads.read),
    "thread/list": (params.ThreadList, Threads.list),
    "thread/unsubscribe": (params.OfThread, Threads.unsubscribe),
    "thread/rollback": (params.Rollback, _roll_back),
    "thread/suspend": (params.OfThread, _suspend),
    "thread/compact/start": _on_thread(params.OfThread, _compact),
    "thread/shellCommand": _on_thread(params.ShellCommand, _shell),
    "thread/settings/update": _on_thread(params.SettingsUpdate, _update_settings),
    "thread/backgroundTerminals/list": _on_thread(params.OfThread, _list_terminals),
    "thread/backgroundTerminals/clean": _on_thread(params.OfThread, _clean_terminals),
    "turn/start": _on_thread(params.TurnStart, _start_turn),
    "turn/steer": _on_thread(params.TurnSteer, _steer),
    "turn/interrupt": _on_thread(params.TurnInterrupt, _interrupt),
    "turn/recover": _on_thread(params.TurnRecover, _recover),
    "review/start": _on_thread(params.ReviewStart, _review),
}

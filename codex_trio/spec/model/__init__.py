"""The reference model: what a thread may do, without saying how.

A run is a sequence of actions. `step(state, action)` gives the next state and the rules that the
action relied on, or raises `Forbidden` with the rule that it breaks. Nothing here picks an
action: the search tries them all, and the verifier reads them from a trace.

Rules named like ROUTE-3 are Codex's. G1 to G13 are this project's guarantees.

Where the rules fix an order, the state holds a list of duties, to be done first to last. There
are two lists, which interleave freely: what the loop owes the Op in hand, and what the life cycle
owes. Where the rules leave the order open, as between tool calls, guards say what may come next.

Read `state`, the table below, then `submissions`, `life`, `steps`, `calls`, `thread` and `store`.
`tree` has the few rules that span threads.
"""

from collections.abc import Callable, Mapping

from . import calls, life, steps, store, submissions, thread
from .duties import fulfil
from .state import Action, Forbidden, Move, State

#: Every kind of action, with what its `id` and `value` hold.
ACTIONS: Mapping[str, Callable[[State, Action], Move]] = {
    # Clients
    "submit": submissions.submit,  # submission, Op
    "dispatch": submissions.dispatch,  # submission, Op
    "open": thread.open_thread,  # -, whether it is resumed
    "close": thread.close,  # -, "handles" (the last one closed) or "host" (it was cancelled)
    "drain": thread.drain,  # -, whether it begins or is called off
    # The world
    "said": steps.said,  # turn, whether the message is final
    "called": calls.called,  # turn, Call
    "model_ended": steps.model_ended,  # turn, outcome
    "tool_ended": calls.tool_ended,  # turn, call id
    "flush_ended": store.flush_ended,  # -, whether it worked
    "warning": store.warning,  # any; also how a flush's deadline shows
    "die": store.die,  # -, the Stored that survives
    "forget_mail": store.forget_mail,  # -, how many
    # The thread, where no trace shows it
    "schedule": life.schedule,  # the new turn
    "finish": life.finish,  # turn
    "release": thread.release,
    "hand_over": thread.hand_over,
    # The thread
    "configured": thread.configured,  # -, model
    "reply": submissions.reply,  # submission, Reply
    "applied": fulfil,  # submission
    "rolled_back": fulfil,  # submission
    "hook": steps.hook,  # turn, name
    "started": life.started,  # turn, whether in Plan mode
    "delivered": steps.delivered,  # turn, Input
    "echoed": fulfil,  # turn, client id
    "noted": steps.noted,  # turn, text
    "model_requested": steps.model_requested,  # turn, model
    "compaction": steps.compaction,  # turn, whether it begins or ends
    "review_entered": steps.review_entered,  # turn
    "review_exited": steps.review_exited,  # turn
    "shown": steps.shown,  # turn
    "asked": calls.asked,  # turn, Request
    "answered": calls.answered,  # turn, request id
    "withdrawn": calls.withdrawn,  # turn, request id
    "decided": calls.decided,  # turn, (call id, whether it is a yes)
    "tool_began": calls.tool_began,  # turn, (call id, gated, parallel)
    "call_closed": calls.call_closed,  # turn, (call id, status)
    "flush_began": store.flush_began,
    "error": steps.error,  # any
    "ended": life.ended,  # turn, Ending
    "stage_began": thread.stage_began,  # -, stage
    "stage_ended": thread.stage_ended,  # -, stage
    "shutdown_complete": thread.shutdown_complete,  # submission
    "closed": thread.closed,  # -, whether everything is saved
}

_AFTER_THE_END = frozenset(
    {
        "submit",
        "open",
        "reply",
        "model_ended",
        "tool_ended",
        "flush_ended",
        "die",
        "drain",
        "closed",
    }
)


def step(state: State, action: Action) -> Move:
    if state.phase in ("done", "closed") and action.kind not in _AFTER_THE_END:
        raise Forbidden("CLOSE-2", "nothing more from a thread that has ended")
    return ACTIONS[action.kind](state, action)

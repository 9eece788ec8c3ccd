"""The verifier on hand-overs, replacements and crashes, with traces that are finished by hand."""

import pytest

from codex_trio import events, from_json, ops, to_json
from codex_trio.protocol import trace
from codex_trio.protocol.turns import ThreadEnd
from codex_trio.spec import Violation

from .traces import Trace, fed, recorded

FLUSH = [trace.FlushBegan("t"), trace.FlushEnded("t", True)]


def sampling():
    """A real trace that stops with a turn's request open, and that turn's id."""
    entries = recorded("start_or_steer a", script=["stall"])
    return entries, entries[entries.at("turn_input")].submission.id


def dispatched(id, op):
    return trace.Dispatched("t", ops.Submission(id, op, reply=print))


def emitted(id, msg):
    return trace.Emitted("t", events.Event(id, msg))


def hook(name, turn_id=None):
    return trace.HookCalled("t", name, turn_id)


def reopening(entries):
    configured = entries[entries.at("session_configured")]
    return [trace.Opened("t", True), hook("on_thread_start"), hook("on_thread_resume"), configured]


def answering(turn_id):
    return [
        hook("on_turn_start", turn_id),
        emitted(turn_id, events.TurnStarted(turn_id)),
        trace.ModelRequested("t", turn_id, "scripted"),
        trace.ModelEnded("t", turn_id, "completed"),
        hook("on_turn_stop", turn_id),
        *FLUSH,
        emitted(turn_id, events.TurnComplete(turn_id=turn_id)),
        hook("on_thread_idle"),
    ]


def handed_over(recover=None):
    entries, turn_id = sampling()
    return Trace(
        [
            *entries,
            dispatched("s", ops.SuspendTurnAndShutdown()),
            trace.ModelEnded("t", turn_id, "cancelled"),
            hook("on_thread_stop"),
            emitted("s", events.ShutdownComplete()),
            trace.Replied("t", "s", {"type": "suspended", "turn_id": turn_id}),
            trace.Closed("t", ThreadEnd("shutdown")),
            *reopening(entries),
            dispatched(recover or turn_id, ops.RecoverTurn(recover or turn_id)),
            trace.Replied("t", recover or turn_id, {"type": "started", "turn_id": turn_id}),
            *answering(turn_id),
        ]
    )


def test_a_suspended_turn_is_recovered_under_its_id():
    verifier = fed(handed_over())
    verifier.finish()
    assert {"SUSPEND-3", "SUSPEND-5", "RECOVER-1"} <= set(verifier.exercised)
    with pytest.raises(Violation, match="G7"):
        fed(handed_over(recover="another"))


def test_a_suspended_turn_has_no_terminal_event():
    _, turn_id = sampling()
    aborted = emitted(turn_id, events.TurnAborted(turn_id=turn_id, reason="interrupted"))
    with pytest.raises(Violation, match="SUSPEND-5"):
        fed(handed_over().plus(aborted, after="model_ended"))


def compacted(reason):
    entries, turn_id = sampling()
    return [
        *entries,
        dispatched("c", ops.Compact()),
        trace.ModelEnded("t", turn_id, "cancelled"),
        *FLUSH,
        emitted(turn_id, events.TurnAborted(turn_id=turn_id, reason=reason)),
        hook("on_turn_abort", turn_id),
        trace.Replied("t", "c"),
        *answering("c"),
        dispatched("r", ops.ThreadRollback(1)),
        emitted("r", events.ThreadRolledBack(1)),
        trace.Replied("t", "r"),
    ]


def test_compaction_replaces_the_turn():
    verifier = fed(compacted("replaced"))
    verifier.finish()
    assert {"COMPACT-1", "ROLLBACK-4"} <= set(verifier.exercised)
    with pytest.raises(Violation, match="TASK-13"):
        fed(compacted("interrupted"))


def test_doubts_about_client_ids_do_not_pile_up_over_many_crashes():
    """Each crash may or may not keep a turn that had ended, and nothing later says which."""
    entries = recorded("start_or_steer a as k", "wait idle")
    unsaved = [e for e in entries.until("on_turn_stop") if not e.tag.startswith("flush")]
    start = unsaved.index(entries[entries.at("turn_input")])
    turn_id, lines = unsaved[start].submission.id, [to_json(e) for e in unsaved[start:]]
    crashes = unsaved[:start]
    for n in range(25):
        for line in lines:
            line = line.replace(turn_id.encode(), b"turn%d" % n).replace(b'"k"', b'"k%d"' % n)
            crashes.append(from_json(line, trace.TraceEntry))
        crashes += reopening(entries)
    verifier = fed(crashes, slots_known=False)
    verifier.finish()
    assert verifier.exercised["RECOVER-6"] == 25


def test_a_suspension_may_not_drop_a_request_in_silence():
    entries = recorded("start_or_steer a", "wait request", "suspend", script=["gated"])
    fed(entries).finish()
    del entries[entries.at("request_withdrawn")]
    with pytest.raises(Violation):
        fed(entries)

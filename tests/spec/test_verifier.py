"""The verifier against the real engine's traces, as they are and after tampering."""

import attrs
import pytest

from codex_trio import Text, events, inputs, ops
from codex_trio.protocol import trace
from codex_trio.spec import Verifier, Violation
from codex_trio.spec.rules import CHECKED_RULES, GUARANTEES

from .traces import fed, recorded
from .workload import play

START = "start_or_steer a as k"


def simple():
    return recorded(START, "wait idle", "shutdown")


def steered():
    steps = (START, "wait request", "steer b", "steer c", "approve", "wait idle")
    return recorded(*steps, script=["gated"])


def denied():
    return recorded(START, "wait request", "deny", "approve", "wait idle", script=["gated"])


def parked():
    return recorded(START, "wait request", "steer b", "interrupt", script=["gated"])


def stalled():
    return recorded(START, "wait sampling", "interrupt", "interrupt first", script=["stall"])


def hung():
    return recorded(START, "wait tool", "interrupt", script=["hang"])


def mailed():
    return recorded(START, "wait sampling", "trigger_mail m", "interrupt", script=["stall"])


def shut():
    return recorded(START, "wait sampling", "trigger_mail m", "shutdown", script=["stall"])


def busy():
    steps = (START, "wait sampling", "start_if_idle b", START, "model other", "interrupt")
    return recorded(*steps, "start_or_steer c", script=["stall"])


def failed():
    return recorded(START, script=["fail"])


def after_last_flush(entries, which):
    """The word for the last flush to end before an entry."""
    return "flush_ended", sum(isinstance(e, trace.FlushEnded) for e in entries.until(which)) - 1


def last_reply(entries):
    return entries[entries.at(("replied", -1))]


def with_failed_flush(entries, which):
    return entries.changing(after_last_flush(entries, which), ok=False)


WRONG_REASON = {"type": "not_submitted", "reason": "no_active_turn"}
TAMPERED = {
    "a lost first message": ("TURN-3", lambda: simple().without("UserMessage")),
    "a lost steer": ("TURN-3", lambda: steered().without(("UserMessage", 2), ("user_message", 2))),
    "a doubled steer": (
        "TURN-2",
        lambda: steered().copying(("UserMessage", 2), after=("user_message", 2)),
    ),
    "steers out of order": (
        "TURN-3",
        lambda: steered().moving(("UserMessage", 2), after="ToolCall"),
    ),
    "a steer not handed back": ("G3", lambda: parked().changing("turn_aborted", undelivered=())),
    "the wrong client id": ("TURN-2", lambda: simple().changing("user_message", client_id="x")),
    "a resend taken as new": (
        "G3",
        lambda: busy().changing(("replied", 2), result={"type": "steered", "turn_id": "x"}),
    ),
    "two endings": ("TASK-12", lambda: simple().copying("task_complete", after="on_thread_idle")),
    "no ending": ("TASK-12", lambda: simple().until("on_turn_stop")),
    "a delta after the ending": (
        "G1",
        lambda: simple().copying("agent_message_content_delta", after="task_complete"),
    ),
    "an event after ShutdownComplete": (
        "CLOSE-2",
        lambda: simple().copying("token_count", after="shutdown_complete"),
    ),
    "a turn in teardown": (
        "CLOSE-1",
        lambda: shut().copying("task_started", after="on_turn_abort"),
    ),
    "stranded mail": (
        "MAIL-4",
        lambda: mailed().until("on_turn_abort").plus(last_reply(mailed()), after="on_turn_abort"),
    ),
    "the wrong refusal": ("ROUTE-7", lambda: busy().changing(("replied", 1), result=WRONG_REASON)),
    "a stale interrupt": ("TASK-14", lambda: stalled().changing(("replied", 2), result=True)),
    "a stale answer": ("WAIT-4", lambda: denied().changing(("replied", 2), result=True)),
    "an abort from nowhere": (
        "TASK-3",
        lambda: stalled().without("interrupt", ("replied", 1)),
    ),
    "a call with no yes": (
        "G5",
        lambda: steered().without("exec_approval", "request_answered", ("replied", 3)),
    ),
    "a tool ahead of its flush": (
        "G7",
        lambda: steered().moving("tool_began", after="request_answered"),
    ),
    "a tool after a failed flush": ("G7", lambda: with_failed_flush(steered(), "tool_began")),
    "an ending ahead of its flush": (
        "G9",
        lambda: simple().moving("task_complete", after="on_turn_stop"),
    ),
    "a failed flush with no warning": ("G9", lambda: with_failed_flush(simple(), "task_complete")),
    "a request not withdrawn": ("G5", lambda: parked().without("request_withdrawn")),
    "a request left streaming": ("G2", lambda: stalled().without("model_ended")),
    "a tool left running": ("G2", lambda: hung().without("tool_ended")),
    "a reply ahead of the abort": (
        "TASK-2",
        lambda: stalled().moving(("replied", 1), after="interrupt"),
    ),
    "an unanswered caller": ("ROUTE-2", lambda: simple().without("replied")),
    "a second reply": ("QUEUE-5", lambda: simple().copying("replied", after="task_started")),
    "hooks out of order": (
        "HOOK-3",
        lambda: simple().moving("on_turn_start", after="task_started"),
    ),
    "no abort hook": ("HOOK-4", lambda: shut().without("on_turn_abort")),
    "no error hook": ("TURN-13", lambda: failed().without("on_turn_error")),
    "a hidden failure": ("EVENT-5", lambda: failed().changing("task_complete", error=None)),
    "old settings": (
        "SETTINGS-6",
        lambda: busy().changing(("model_requested", 1), model="scripted"),
    ),
    "a dispatch during an ending": (
        "G1",
        lambda: simple().moving("shutdown", after="on_turn_stop"),
    ),
}
REAL = [simple, steered, denied, parked, stalled, hung, mailed, shut, busy, failed]


@pytest.mark.parametrize("scenario", REAL)
@pytest.mark.parametrize("rules", ["strict", "codex"])
def test_a_real_trace_passes(scenario, rules):
    verifier = fed(scenario(), rules)
    verifier.finish()
    assert verifier.exercised["TASK-12"] >= 1
    assert set(verifier.exercised) <= CHECKED_RULES
    assert bool(GUARANTEES & set(verifier.exercised)) == (rules == "strict")


@pytest.mark.parametrize(("rule", "tamper"), TAMPERED.values(), ids=TAMPERED)
def test_a_tampered_trace_fails_with_its_rule(rule, tamper):
    entries = tamper()
    with pytest.raises(Violation) as caught:
        fed(entries).finish()
    assert caught.value.rule == rule


@pytest.mark.parametrize(
    "fault",
    [
        "a steer not handed back",
        "a delta after the ending",
        "an ending ahead of its flush",
        "a request not withdrawn",
        "a tool ahead of its flush",
    ],
)
def test_the_codex_rules_leave_out_our_guarantees(fault):
    verifier = fed(TAMPERED[fault][1](), "codex")
    verifier.finish()
    assert "TASK-12" in verifier.exercised


def test_a_rule_that_the_codex_rules_let_pass_is_not_called_exercised():
    assert "TURN-9" in fed(parked(), "codex").exercised
    assert "TURN-9" not in fed(TAMPERED["a steer not handed back"][1](), "codex").exercised
    with_mail = recorded(START, "wait request", "mail m", "interrupt", script=["gated"])
    assert "MAIL-12" in fed(with_mail).exercised
    assert "MAIL-12" not in fed(with_mail, "codex").exercised


def test_a_violation_names_the_entry_and_what_was_expected():
    entries = simple().without("on_turn_start")
    with pytest.raises(Violation, match=r"HOOK-3 is broken at entry .* 'on_turn_start'") as caught:
        fed(entries)
    assert caught.value.number == entries.at("task_started") + 1
    assert caught.value.entry is entries[entries.at("task_started")]


def test_an_empty_trace_never_passes():
    with pytest.raises(Violation, match="at least one entry"):
        Verifier().finish()


def test_threads_may_interleave():
    other = [attrs.evolve(entry, thread_id="other") for entry in steered()]
    verifier = fed(entry for pair in zip(steered(), other, strict=True) for entry in pair)
    verifier.finish()
    assert verifier.exercised["TASK-12"] == 2


def test_a_quiet_thread_may_wait_for_the_world_but_not_for_itself():
    fed(steered().until(("replied", 2))).check_quiet()
    fed(hung().until("tool_began")).check_quiet()
    with pytest.raises(Violation, match="ROUTE-2"):
        fed(simple().until("turn_input")).check_quiet()


def test_a_hook_is_an_excuse_only_while_timers_run():
    verifier = fed(simple().until("on_turn_stop"))
    verifier.check_quiet()
    with pytest.raises(Violation, match="TASK-12"):
        verifier.check_quiet(timers=False)


def test_input_is_not_saved_before_its_flush():
    input = inputs.UserInput((Text("a"),), "k")
    fed(simple().until("task_complete")).check_saved("t", input)
    with pytest.raises(Violation, match="G9"):
        fed(simple().until("replied")).check_saved("t", input)


def reopened(entries, *, closing):
    """The thread crashes after `entries`. Its next turn closes the old one, with this input."""
    later = recorded("start_or_steer z", "wait idle").changing("opened", resumed=True)
    later = later.plus(trace.HookCalled("t", "on_thread_resume"), after="on_thread_start")
    old = entries[entries.at("turn_input")].submission.id
    undelivered = tuple(inputs.UserInput((Text(text),)) for text in closing)
    aborted = events.TurnAborted(turn_id=old, reason="interrupted", undelivered=undelivered)
    return [
        *entries,
        *(entry for entry in later.until("turn_input") if not entry.tag.startswith("flush")),
        trace.FlushBegan("t"),
        trace.FlushEnded("t", True),
        trace.Emitted("t", events.Event(old, aborted)),
    ]


def test_a_crash_keeps_any_prefix_of_what_was_not_flushed():
    entries = steered().until(("replied", 1))
    for closing in ([], ["b"]):
        assert "G1" in fed(reopened(entries, closing=closing)).exercised
    with pytest.raises(Violation, match="G1"):
        fed(reopened(entries, closing=["b", "c"]))


def test_a_crash_keeps_what_was_flushed():
    entries = steered().until("tool_began")
    fed(reopened(entries, closing=["b", "c"]))
    with pytest.raises(Violation, match="G1"):
        fed(reopened(entries, closing=["b"]))


def test_an_op_that_the_runtime_claims_to_support_must_work():
    submission = ops.Submission("s", ops.Compact(), reply=print)
    entries = [
        *simple().until("session_configured"),
        trace.Dispatched("t", submission),
        trace.Replied("t", "s", error="UnsupportedOperation"),
    ]
    fed(entries).finish()
    fed(entries, ops=["turn_input"]).finish()
    with pytest.raises(Violation, match="HOOK-3"):
        fed(entries, ops=["compact"]).finish()


def test_random_runs_with_faults_and_crashes_pass():
    exercised = set()
    for seed in range(60):
        verifier = Verifier()
        play(seed, verifier)
        exercised |= set(verifier.exercised)
    assert len(exercised) > 80

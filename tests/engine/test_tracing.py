"""OpenTelemetry spans."""

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from codex_trio import (
    Text,
    TurnFailed,
    TurnInputRequest,
    events,
    inputs,
    items,
    open_thread,
    ops,
    tool,
)
from codex_trio.protocol import trace
from codex_trio.testing import ScriptedModel, call, error, pause, say

from ..children.support import WAIT, Cast, spawn
from .support import Trace, begin, expect, mail
from .test_services import FakeService

TRACE_ID, SPAN_ID = 0xABC, 0xDEF
CARRIER = inputs.TraceCarrier(f"00-{TRACE_ID:032x}-{SPAN_ID:016x}-01", "vendor=1")


class Telemetry:
    def __init__(self):
        self.exporter, self.provider = InMemorySpanExporter(), TracerProvider()
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.span = self.provider.get_tracer("host").start_as_current_span

    def open_thread(self, *script, **options):
        return open_thread(model=ScriptedModel(script), tracer_provider=self.provider, **options)

    @property
    def finished(self):
        return self.exporter.get_finished_spans()

    def __getitem__(self, name):
        [span] = [span for span in self.finished if span.name == name]
        return span


@pytest.fixture
def otel():
    return Telemetry()


async def test_a_submission_carries_the_span_of_its_caller(otel):
    """TRACE-1: as it was at enqueue time."""
    async with otel.open_thread() as thread:
        with otel.span("request"):
            await thread.submit(ops.Interrupt())
    assert otel["op.dispatch.interrupt"].parent.span_id == otel["request"].context.span_id


async def test_an_explicit_carrier_is_kept(otel):
    """TRACE-1: whatever span the caller is in."""
    async with otel.open_thread() as thread:
        with otel.span("request"):
            await thread.submit(ops.Interrupt(), trace=CARRIER)
    parent = otel["op.dispatch.interrupt"].parent
    assert (parent.trace_id, parent.span_id) == (TRACE_ID, SPAN_ID)
    assert parent.trace_state["vendor"] == "1"


@pytest.mark.parametrize("method", ["run", "start_or_steer", "start_if_idle"])
async def test_the_trace_of_a_request_becomes_the_carrier(otel, method):
    """TRACE-2: and `TurnStarted` names that trace."""
    request = TurnInputRequest(inputs.UserInput((Text("Hello"),)), trace=CARRIER)
    async with otel.open_thread(say("Hi.")) as thread:
        with thread.events() as stream, otel.span("request"):
            await getattr(thread, method)(request)
            assert (await expect(stream, events.TurnStarted)).trace_id == f"{TRACE_ID:032x}"
    assert otel["op.dispatch.turn_input"].parent.span_id == SPAN_ID


async def test_the_trace_of_a_recovery_becomes_the_carrier(otel):
    """TRACE-2: the turn goes on in that trace."""
    held = pause()
    async with otel.open_thread(held, say("Hi.")) as thread:
        turn_id = await begin(thread, held)
        await thread.interrupt()
        with thread.events() as stream, otel.span("request"):
            await thread.submit(ops.RecoverTurn(turn_id), trace=CARRIER)
            assert (await expect(stream, events.TurnStarted)).trace_id == f"{TRACE_ID:032x}"
    assert otel["op.dispatch.recover_turn"].parent.span_id == SPAN_ID


async def test_a_turn_that_mail_starts_later_is_not_in_the_last_callers_trace(otel):
    held = pause()
    async with otel.open_thread([say("Hi."), held], say("Awake.")) as thread:
        with thread.events() as stream:
            with otel.span("request"):
                await begin(thread, held)
            await thread.perform(mail("Wake up", trigger=True))
            held.release()
            first = await expect(stream, events.TurnStarted)
            second = await expect(stream, events.TurnStarted)
    assert first.trace_id != second.trace_id


async def test_each_dispatch_has_a_span(otel):
    """TRACE-3: named for its Op, and no child of the span that the thread was opened in."""
    with otel.span("start-up"):
        opening = otel.open_thread()
        thread = await opening.__aenter__()
    submission_id = await thread.submit(ops.Interrupt())
    await opening.__aexit__(None, None, None)
    span = otel["op.dispatch.interrupt"]
    assert span.parent is None
    assert span.attributes["submission.id"] == submission_id
    assert span.attributes["codex.op"] == "interrupt"


@pytest.mark.parametrize("traceparent", ["nonsense", f"00-{0:032x}-{0:016x}-01"])
async def test_an_invalid_carrier_is_ignored(otel, traceparent, caplog):
    """TRACE-4: it is logged, and the Op still runs."""
    async with otel.open_thread() as thread:
        await thread.submit(ops.Shutdown(), trace=inputs.TraceCarrier(traceparent))
    assert thread.status.state == "shutdown"
    assert otel["op.dispatch.shutdown"].parent is None
    assert "invalid trace carrier" in caplog.text


async def test_only_realtime_audio_is_at_debug_level(otel):
    """TRACE-5: the level is an attribute."""
    audio = ops.RealtimeConversationAudio(ops.AudioFrame("AAA=", 24000, 1))
    text = ops.RealtimeConversationText("Hi")
    async with otel.open_thread(services=[FakeService(type(audio), type(text))]) as thread:
        for op in (audio, text, ops.Interrupt()):
            await thread.submit(op)
    assert [span.attributes["level"] for span in otel.finished] == ["debug", "info", "info"]


async def test_a_turn_has_a_span_that_outlives_its_dispatch(otel):
    """TRACE-6: and the spans of its tools nest under it."""

    @tool
    async def look() -> None:
        """Look something up."""
        with otel.span("query"):
            pass

    held = pause()
    async with otel.open_thread(call("look"), held, tools=[look]) as thread:
        await thread.start_or_steer("Look")
        await held.reached.wait()
        assert {span.name for span in otel.finished} == {
            "op.dispatch.turn_input",
            "chat scripted",
            "execute_tool look",
            "query",
        }
    turn = otel["session_task.turn"]
    assert turn.parent.span_id == otel["op.dispatch.turn_input"].context.span_id
    assert otel["execute_tool look"].parent.span_id == turn.context.span_id
    assert otel["query"].parent.span_id == otel["execute_tool look"].context.span_id


async def test_one_trace_runs_from_the_caller_to_a_sub_agent(otel):
    model = Cast(root=[spawn("scout"), WAIT])
    async with open_thread(tracer_provider=otel.provider, **model.options()) as thread:
        with otel.span("request"):
            await thread.run("Go")
        [scout] = thread.agents
    by_id = {span.context.span_id: span for span in otel.finished}
    [span] = [
        span
        for span in otel.finished
        if span.name == "chat scripted"
        and span.attributes["gen_ai.conversation.id"] == scout.thread_id
    ]
    chain = [span]
    while chain[-1].parent is not None:
        chain.append(by_id[chain[-1].parent.span_id])
    assert [(span.name, span.attributes.get("gen_ai.agent.name")) for span in chain[::-1]] == [
        ("request", None),
        ("op.dispatch.turn_input", None),
        ("session_task.turn", "/root"),
        ("execute_tool spawn_agent", None),
        ("op.dispatch.inter_agent_communication", None),
        ("session_task.turn", "/root/scout"),
        ("chat scripted", None),
    ]


async def test_spans_have_genai_attributes_and_none_of_the_text(otel):
    @tool
    async def look(query: str) -> None:
        raise ValueError(query)

    script = [say("A secret"), call("look", query="secret")], error("a secret")
    async with otel.open_thread(*script, tools=[look], instructions="secret") as thread:
        with pytest.raises(TurnFailed):
            await thread.run("My secret")
    answered, failed = [span for span in otel.finished if span.name == "chat scripted"]
    assert dict(answered.attributes) == {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "scripted",
        "gen_ai.conversation.id": thread.id,
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 5,
    }
    assert failed.attributes["error.type"] == "ModelError"
    assert dict(otel["execute_tool look"].attributes) == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "look",
        "gen_ai.tool.call.id": "call_1_1",
        "error.type": "ValueError",
    }
    assert otel["session_task.turn"].attributes["gen_ai.operation.name"] == "invoke_agent"
    assert not [span.name for span in otel.finished if "secret" in span.to_json()]


async def test_a_reviewer_is_in_its_reviews_trace(otel):
    async with otel.open_thread(say("Fine.")) as thread:
        await thread.wait((await thread.review("Look.")).turn_id)
    assert otel["chat scripted"].context.trace_id == otel["session_task.review"].context.trace_id


async def test_a_compaction_has_a_span_of_its_own(otel):
    """TRACE-6: it too outlives its dispatch."""
    held = pause()
    async with otel.open_thread(held, history=[items.Message.of("assistant", "Hi.")]) as thread:
        await thread.compact()
        await held.reached.wait()
        assert [span.name for span in otel.finished] == ["op.dispatch.compact"]
    dispatch = otel["op.dispatch.compact"]
    assert otel["session_task.compact"].parent.span_id == dispatch.context.span_id


async def test_shutdown_reports_the_number_of_user_turns(otel):
    """CLOSE-2: a turn that no user began does not count."""
    async with otel.open_thread(*[say("Hi.")] * 3) as thread:
        await thread.run("One")
        await thread.run(inputs.ItemInput(items.Message.of("developer", "Carry on.")))
        await thread.run("Two")
        await thread.shutdown()
    assert otel["op.dispatch.shutdown"].attributes["codex.turn_count"] == 2


async def test_closing_the_last_handle_reports_no_turn_count(otel):
    """CLOSE-5: on any span."""
    with otel.span("host"):
        async with otel.open_thread(say("Hi.")) as thread:
            await thread.run("Hello")
    assert not any("codex.turn_count" in span.attributes for span in otel.finished)


async def test_a_trace_callback_sees_a_thread_from_opening_to_closing():
    log = Trace()
    async with open_thread(model=ScriptedModel([]), trace=log) as thread:
        submission_id = await thread.submit(ops.Interrupt())
    assert (type(log[0]), type(log[-1])) == (trace.Opened, trace.Closed)
    assert [entry.submission.id for entry in log.of(trace.Dispatched)] == [submission_id]


async def test_a_failing_trace_callback_does_not_stop_the_thread(caplog):
    async with open_thread(model=ScriptedModel([say("Hi.")]), trace=lambda _: 1 / 0) as thread:
        assert (await thread.run("Hello")).text == "Hi."
    assert "ZeroDivisionError" in caplog.text

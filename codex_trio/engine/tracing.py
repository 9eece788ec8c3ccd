"""Two kinds of tracing: OpenTelemetry spans, and the entries for a `trace=` callback."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from ..ports import ModelRequest
from ..protocol import ops
from ..protocol.inputs import TraceCarrier
from ..protocol.items import Call
from ..protocol.trace import Found, LastTurn, TraceEntry
from ..protocol.turns import TurnKind
from ..protocol.usage import Usage
from ..rollout import ThreadState
from .jobs import first_leaf, logger

_W3C = TraceContextTextMapPropagator()


class TraceLog:
    def __init__(self, thread_id: str, callback: Callable[[TraceEntry], object] | None) -> None:
        self._thread_id = thread_id
        self._callback = callback

    def __call__(self, entry: Callable[..., TraceEntry], *fields: object) -> None:
        """Report `entry(thread_id, *fields)`. It is not even built if nobody listens."""
        if self._callback is not None:
            try:
                self._callback(entry(self._thread_id, *fields))
            except Exception:
                logger.exception("the trace callback failed, and will not be called again")
                self._callback = None

    def close(self) -> None:
        self._callback = None


def found_in(state: ThreadState) -> Found:
    mailbox = tuple(received.mail for received in state.mailbox)
    if (turn := state.open_turn or state.interrupted_turn) is None:
        return Found(None, mailbox)
    ended = turn is not state.open_turn
    pending = () if ended else tuple(accepted.input for accepted in turn.pending)
    schema = turn.options.final_output_json_schema
    return Found(LastTurn(turn.id, turn.kind, turn.settings.model, ended, schema, pending), mailbox)


def current_carrier() -> TraceCarrier | None:
    headers: dict[str, str] = {}
    _W3C.inject(headers)
    return TraceCarrier(**headers) if headers else None


def current_trace_id() -> str | None:
    context = trace.get_current_span().get_span_context()
    return trace.format_trace_id(context.trace_id) if context.is_valid else None


def annotate(key: str, value: int) -> None:
    trace.get_current_span().set_attribute(key, value)


def annotate_usage(usage: Usage | None) -> None:
    if usage is not None:
        annotate("gen_ai.usage.input_tokens", usage.input_tokens)
        annotate("gen_ai.usage.output_tokens", usage.output_tokens)


def _span(
    tracer: trace.Tracer,
    name: str,
    attributes: Mapping[str, str],
    parent: Context | None = None,
    kind: trace.SpanKind = trace.SpanKind.INTERNAL,
) -> AbstractContextManager[None]:
    """Making a span current is the costly part, and pointless if nobody traces."""
    started = tracer.start_span(name, parent, kind, attributes)
    is_untraced = started is trace.INVALID_SPAN and trace.get_current_span() is started
    return nullcontext() if is_untraced else _current(started)


@contextmanager
def _current(span: trace.Span) -> Iterator[None]:
    """An error's message may quote a prompt, so only its class is recorded."""
    with trace.use_span(span, True, record_exception=False, set_status_on_exception=False):
        try:
            yield
        except BaseException as error:
            span.set_attribute("error.type", type(first_leaf(error)).__name__)
            span.set_status(trace.StatusCode.ERROR)
            raise


def turn_span(
    tracer: trace.Tracer, thread: ThreadState, kind: TurnKind
) -> AbstractContextManager[None]:
    attributes = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": thread.created.agent_path,
        "gen_ai.conversation.id": thread.created.thread_id,
    }
    return _span(tracer, f"session_task.{'turn' if kind == 'regular' else kind}", attributes)


def model_span(tracer: trace.Tracer, request: ModelRequest) -> AbstractContextManager[None]:
    model = request.settings.model
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": model,
        "gen_ai.conversation.id": request.thread_id,
    }
    return _span(tracer, f"chat {model}", attributes, kind=trace.SpanKind.CLIENT)


def tool_span(tracer: trace.Tracer, call: Call, parent: Context) -> AbstractContextManager[None]:
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": call.name,
        "gen_ai.tool.call.id": call.call_id,
    }
    return _span(tracer, f"execute_tool {call.name}", attributes, parent)


def dispatch_span(tracer: trace.Tracer, submission: ops.Submission) -> AbstractContextManager[None]:
    kind = submission.op.tag or "unknown"
    is_audio = isinstance(submission.op, ops.RealtimeConversationAudio)
    attributes = {
        "submission.id": submission.id,
        "codex.op": kind,
        "level": "debug" if is_audio else "info",
    }
    return _span(tracer, f"op.dispatch.{kind}", attributes, _parent(submission.trace))


def _parent(carrier: TraceCarrier | None) -> Context:
    if carrier is None:
        return Context()
    headers = {"traceparent": carrier.traceparent or "", "tracestate": carrier.tracestate or ""}
    context = _W3C.extract(headers, Context())
    if not trace.get_current_span(context).get_span_context().is_valid:
        logger.warning("ignoring the invalid trace carrier %r", carrier)
    return context

"""Two kinds of tracing: OpenTelemetry spans, and the entries for a `trace=` callback."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from ..protocol import ops
from ..protocol.inputs import TraceCarrier
from ..protocol.trace import Found, LastTurn, TraceEntry
from ..rollout import ThreadState
from .jobs import logger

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


def span(
    tracer: trace.Tracer,
    name: str,
    parent: Context | None = None,
    attributes: Mapping[str, str] | None = None,
) -> AbstractContextManager[object]:
    """A current span. Making one current is the costly part, and pointless if nobody traces."""
    started = tracer.start_span(name, parent, attributes=attributes)
    is_untraced = started is trace.INVALID_SPAN and trace.get_current_span() is started
    return nullcontext() if is_untraced else trace.use_span(started, end_on_exit=True)


def dispatch_span(
    tracer: trace.Tracer, submission: ops.Submission
) -> AbstractContextManager[object]:
    kind = submission.op.tag or "unknown"
    is_audio = isinstance(submission.op, ops.RealtimeConversationAudio)
    attributes = {
        "submission.id": submission.id,
        "codex.op": kind,
        "level": "debug" if is_audio else "info",
    }
    return span(tracer, f"op.dispatch.{kind}", _parent(submission.trace), attributes)


def _parent(carrier: TraceCarrier | None) -> Context:
    if carrier is None:
        return Context()
    headers = {"traceparent": carrier.traceparent or "", "tracestate": carrier.tracestate or ""}
    context = _W3C.extract(headers, Context())
    if not trace.get_current_span(context).get_span_context().is_valid:
        logger.warning("ignoring the invalid trace carrier %r", carrier)
    return context

"""Trace entries in a few words, for a timeline."""

from ...protocol import events, inputs, ops, trace, turns

_UNTOLD = (
    events.RawResponseItem,
    events.TextDelta,
    events.TokenCount,
    events.UserMessage,
    events.AgentMessage,
    events.SessionConfigured,
    events.ItemStarted,
)


def narrate(entry: trace.TraceEntry) -> str | None:
    match entry:
        case trace.Dispatched(submission=submission):
            return f"dispatch {_op(submission.op)} as {submission.id}"
        case trace.Replied(id=id, result=result, error=error):
            if isinstance(result, dict):
                result = " ".join(map(str, result.values())) if "type" in result else "ok"
            return f"reply to {id}: {error or ('ok' if isinstance(result, list) else result)}"
        case trace.Emitted(event=event):
            return None if isinstance(event.msg, _UNTOLD) else _event(event)
        case trace.ModelRequested():
            return "model request"
        case trace.ModelEnded():
            return f"model {entry.outcome}"
        case trace.ToolBegan() | trace.ToolEnded():
            return f"{entry.call_id} {entry.tag.removeprefix('tool_')}"
        case trace.FlushEnded():
            return "flushed" if entry.ok else "flush failed"
        case trace.HookCalled():
            return entry.hook
    return entry.tag.replace("_", " ")


def _op(op: ops.Op) -> str:
    match op:
        case ops.TurnInput(request, mode):
            text = request.input.text if isinstance(request.input, inputs.UserInput) else "item"
            return f"{mode.tag}({text!r})"
        case ops.InterAgentCommunication(mail):
            return f"{'trigger mail' if mail.trigger_turn else 'mail'}({mail.content!r})"
        case ops.ExecApproval():
            return f"{op.decision.tag}({op.id})"
    return op.tag or "an unknown Op"


def _event(event: events.Event) -> str:
    msg, name = event.msg, type(event.msg).__name__
    match msg:
        case events.ItemCompleted(item=turns.UserMessageItem() as item):
            return f"{item.text!r} enters history"
        case events.ItemCompleted(item=turns.MailItem(mail=mail)):
            return f"{mail.content!r} enters history"
        case events.ItemCompleted(item=turns.AgentMessageItem() as item):
            return f"model says {item.text!r}{' (partial)' if item.partial else ''}"
        case events.ItemCompleted(item=turns.ToolCallItem() as item):
            return f"{item.id} {item.tool}({item.arguments}) {item.status}"
        case events.Request():
            return f"{name} {msg.id}"
        case events.RequestAnswered() | events.RequestWithdrawn():
            return f"{name} {msg.request_id}"
        case events.Error() | events.Warning():
            return f"{name}: {msg.message}"
        case events.TerminalEvent(undelivered=undelivered) if undelivered:
            return f"{name} {event.id}, {len(undelivered)} undelivered"
    return f"{name} {event.id}"

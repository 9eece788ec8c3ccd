"""Events that each become one notification, whatever came before."""

from attrs import asdict

from .. import ErrorInfo, TurnError, events
from . import shown
from .wire import Json


def notification(turn_id: str, msg: events.EventMsg) -> tuple[str, Json] | None:
    """The method, and its params but for the thread's id."""
    match msg:
        case events.TokenCount(info) if info is not None:
            usage = {
                "total": shown.usage(info.total_token_usage),
                "last": shown.usage(info.last_token_usage),
                "modelContextWindow": info.model_context_window,
            }
            return "thread/tokenUsage/updated", {"turnId": turn_id, "tokenUsage": usage}
        case events.TurnDiff(diff):
            return "turn/diff/updated", {"turnId": turn_id, "diff": diff}
        case events.PlanUpdate(plan, why):
            steps = [{"step": step.step, "status": shown.camel(step.status)} for step in plan]
            return "turn/plan/updated", {"turnId": turn_id, "plan": steps, "explanation": why}
        case events.StreamError(message, cause, details):
            # Codex gives every retry this class, whatever its cause.
            status = cause.http_status_code if cause else None
            cut = TurnError(message, ErrorInfo("response_stream_disconnected", status))
            params = {"turnId": turn_id, "error": shown.error(cut, details), "willRetry": True}
            return "error", params
        case events.Warning(message) | events.Error(message):
            return "warning", {"message": message}
        case events.GuardianWarning(message):
            return "guardianWarning", {"message": message}
        case events.GuardianAssessment(status="denied" | "timed_out"):
            message = f"The guardian did not approve an action. {msg.rationale or ''}"
            return "guardianWarning", {"message": message.strip()}
        case events.McpStartupUpdate(server, now):
            params = {"name": server, "status": now.state, "error": now.error}
            return "mcpServer/startupStatus/updated", params
        case events.HookStarted():
            return "hook/started", _hook(msg)
        case events.HookCompleted():
            return "hook/completed", _hook(msg)
    return None


def _hook(msg: events.HookStarted | events.HookCompleted) -> Json:
    run = {shown.camel(name): value for name, value in asdict(msg.run).items()}
    run |= {"eventName": shown.camel(msg.run.event_name), "handlerType": "command"}
    run |= {"scope": "turn" if msg.turn_id else "thread", "displayOrder": 0}
    return {"turnId": msg.turn_id, "run": run}

"""Items, turns and threads, as the protocol shows them."""

from collections.abc import Sequence

from .. import ErrorInfo, StoredThread, Thread, Turn, TurnError, Usage, events, review, turns
from .content import content_out, returned
from .stored_calls import StoredCalls
from .wire import Json

#: The release of Codex whose protocol this is. Clients read it to know what they may send.
CODEX_VERSION = "0.150.0"

_WITH_STATUS = (
    "http_connection_failed",
    "response_stream_connection_failed",
    "response_stream_disconnected",
    "response_too_many_failed_attempts",
)
#: Codex's `badRequest` blames the client, so a request that the provider rejects is `other`.
_OTHER = ("bad_request", "max_steps_exceeded", "invalid_output")


def camel(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(map(str.title, rest))


def item(given: turns.TurnItem) -> Json | None:
    """None for what has no item of its own. Calls are shown by what they do: see `calls`."""
    match given:
        case turns.UserMessageItem(id, content, client_id):
            parts = content_out(content)
            return {"type": "userMessage", "id": id, "clientId": client_id, "content": parts}
        case turns.AgentMessageItem(id, text, phase, partial=False):
            return {"type": "agentMessage", "id": id, "text": text, "phase": phase}
        case turns.ReasoningItem(id, summary):
            summaries = [summary] if summary else []
            return {"type": "reasoning", "id": id, "summary": summaries, "content": ()}
        case turns.CompactionItem(id):
            return {"type": "contextCompaction", "id": id}
        case turns.EnteredReviewItem(id, request):
            hint = request.user_facing_hint or _hint(request.target)
            return {"type": "enteredReviewMode", "id": id, "review": hint}
        case turns.ExitedReviewItem(id, output):
            return {"type": "exitedReviewMode", "id": id, "review": str(output or review.NO_RESULT)}
    return None


def _hint(target: review.ReviewTarget) -> str:
    match target:
        case review.Custom(instructions):
            return instructions.strip()
        case review.BaseBranch(branch):
            return f"changes since {branch}"
        case review.Commit(sha, title):
            return f"commit {sha[:7]} {title or ''}".strip()
    return "uncommitted changes"


def error_info(info: ErrorInfo | None) -> Json | str:
    if info is None or info.code in _OTHER:
        return "other"
    if info.code in _WITH_STATUS:
        return {camel(info.code): {"httpStatusCode": info.http_status_code}}
    if info.code == "active_turn_not_steerable":
        return {camel(info.code): {"turnKind": info.turn_kind}}
    return camel(info.code)


def error(given: TurnError | events.Error, details: str | None = None) -> Json:
    info = error_info(given.codex_error_info)
    return {"message": given.message, "codexErrorInfo": info, "additionalDetails": details}


def usage(given: Usage) -> Json:
    return {
        "totalTokens": given.total_tokens,
        "inputTokens": given.input_tokens,
        "cachedInputTokens": given.cached_input_tokens,
        "cacheWriteInputTokens": given.cache_write_input_tokens,
        "outputTokens": given.output_tokens,
        "reasoningOutputTokens": given.reasoning_output_tokens,
    }


def running_turn(id: str, started_at: int | None = None) -> Json:
    return {
        "id": id,
        "items": (),
        "itemsView": "notLoaded",
        "status": "inProgress",
        "error": None,
        "startedAt": started_at,
        "completedAt": None,
        "durationMs": None,
    }


def ended_turn(end: events.TerminalEvent, last_message: Json | None) -> Json:
    shown = running_turn(end.turn_id, end.started_at)
    shown |= {"status": "interrupted", "completedAt": end.completed_at}
    shown["durationMs"] = end.duration_ms
    if isinstance(end, events.TurnComplete):
        shown["status"] = "failed" if end.error else "completed"
        shown["error"] = end.error and error(end.error)
        if last_message is not None:
            shown |= {"items": [last_message], "itemsView": "summary"}
    return shown


def stored_turn(turn: Turn, calls: StoredCalls | None, *, is_running: bool) -> Json:
    listed = (
        calls.item(one) if calls and isinstance(one, turns.ToolCallItem) else item(one)
        for one in turn.items
    )
    status = "interrupted" if turn.status == "in_progress" else turn.status
    began, ended = turn.started_at_ms, turn.completed_at_ms
    shown = {
        "id": turn.id,
        "items": [*filter(None, listed), *(calls.of_user(turn.id) if calls else ())],
        "itemsView": "full",
        "status": "inProgress" if is_running else status,
        "error": turn.error and error(turn.error),
        "startedAt": began // 1000,
        "completedAt": ended and ended // 1000,
        "durationMs": ended and ended - began,
    }
    if turn.undelivered:
        shown["returnedMessages"] = returned(turn.undelivered)
    if turn.status == "in_progress" and turn.kind == "regular" and not is_running:
        shown["recoverable"] = True
    return shown


def status(*, is_active: bool, requests: Sequence[events.Request]) -> Json:
    if not is_active:
        return {"type": "idle"}
    flags = {
        "waitingOnUserInput" if isinstance(asked, events.RequestUserInput) else "waitingOnApproval"
        for asked in requests
        if not isinstance(asked, events.DynamicToolCallRequest)
    }
    return {"type": "active", "activeFlags": sorted(flags)}


def thread(
    given: Thread | StoredThread, provider: str, calls: StoredCalls | None, *, is_ephemeral: bool
) -> Json:
    """Without `calls`, its turns are left out."""
    all_turns, state, active = given.turns, {"type": "notLoaded"}, None
    if isinstance(given, Thread):
        active = given.active_turn
        state = status(is_active=active is not None, requests=given.requests)
    said = (i.text for t in all_turns for i in t.items if isinstance(i, turns.UserMessageItem))
    times = [turn.completed_at_ms or turn.started_at_ms for turn in all_turns[-1:]]
    return {
        "id": given.id,
        "sessionId": given.id,
        "forkedFromId": given.forked_from_id,
        "projectId": None,
        "preview": next(said, ""),
        "ephemeral": is_ephemeral,
        "modelProvider": provider,
        "createdAt": given.created_at_ms // 1000,
        "updatedAt": max([given.created_at_ms, *times]) // 1000,
        "status": state,
        "path": None,
        "cwd": given.settings.cwd,
        "cliVersion": CODEX_VERSION,
        "source": "appServer",
        "turns": [
            stored_turn(turn, calls, is_running=active is not None and turn.id == active.id)
            for turn in (all_turns if calls else ())
        ],
    }

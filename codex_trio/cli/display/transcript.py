"""What each event looks like."""

from ... import Usage, events, inputs, turns
from ..escaping import inert, shortened
from ..output import Sink
from .diffs import patch_rows, short_path
from .executions import Execution
from .mcp import ServerNews, call_row
from .others import agent_rows, assessment_rows, review_rows
from .page import Page, Row

_APPLIED_LINES = 40
#: The subject of a block that the lines of other threads share.
_OTHERS = "other threads"
_STEPS = {
    "completed": ("dim", "  ✓ "),
    "in_progress": ("bold cyan", "  → "),
    "pending": ("none", "  · "),
}


class Transcript:
    """If there is an `answers`, it gets the last message of each completed turn, whole: unlike the
    stream, that holds no commentary and nothing from an attempt that was retried.
    """

    def __init__(self, page: Page, cwd: str, answers: Sink | None) -> None:
        self.page = page
        #: That of the last turn with a patch.
        self.diff = ""
        #: How full the model's context is, once a reply has said so.
        self.context_tokens: int | None = None
        #: The last action that the guardian denied, which the user may overrule.
        self.denial: events.GuardianAssessment | None = None
        self._cwd = cwd
        self._answers = answers
        self._running: dict[str, Execution] = {}
        self._servers = ServerNews(page)
        # These are about the current turn.
        self._streamed: set[str] = set()
        self._began: set[str] = set()
        self._asked: set[str] = set()
        self._is_review = False
        self._usage = Usage()
        self._window: int | None = None

    def show(self, msg: events.EventMsg) -> None:
        page = self.page
        match msg:
            case events.TurnStarted(turn_id, model_context_window=window):
                self._began, self._streamed, self._asked = {turn_id}, set(), set()
                self._usage, self._window, self._is_review = Usage(), window, False
            case events.AgentMessageContentDelta(item_id=item_id, delta=text):
                self._streamed.add(item_id)
                page.speak(item_id, text)
            case events.ItemCompleted(item=item) if not self._is_review:  # It repeats the findings.
                self._complete(item)
            case events.ExecCommandBegin(call_id):
                self._began.add(call_id)
                self._running[call_id] = Execution(page, msg, self._cwd)
            case events.ExecCommandOutputDelta(call_id, _, chunk):
                self._running[call_id].add(chunk)
            case events.TerminalInteraction(call_id, _, keys) if call_id in self._running:
                self._running[call_id].typed(keys)
            case events.ExecCommandEnd(call_id):
                self._running.pop(call_id).end(msg)
            case events.Request(call_id=call_id, agent=turns.ROOT_PATH):
                self._asked.add(call_id)
            case events.PatchApplyEnd(call_id, success=True, changes=changes):
                limit = 0 if call_id in self._asked else _APPLIED_LINES
                page.block([Row("Patched", "cyan"), *patch_rows(changes, self._cwd, limit=limit)])
            case events.TurnDiff(diff):
                self.diff = diff
            case events.PlanUpdate(plan, explanation):
                title = Row(f"Plan: {explanation}" if explanation else "Plan", "cyan")
                page.block([title, *(Row(step.step, *_STEPS[step.status]) for step in plan)])
            case events.ViewImageToolCall(_, path):
                page.block([Row(f"Viewed the image {short_path(path, self._cwd)}", "cyan")])
            case events.McpToolCallBegin(invocation=invocation):
                page.block([call_row(invocation)])
            case events.McpStartupUpdate(server, status):
                self._servers.update(server, status)
            case events.TokenCount(events.TokenUsageInfo(_, last)):
                self._usage += last
                self.context_tokens = last.total_tokens
            case events.ItemStarted(item=turns.CompactionItem()):
                page.note("Summarising the history…")
            case events.ContextCompacted():
                self.context_tokens = None
                page.note("The history is now a summary.")
            case events.StreamError():
                self._retry(msg)
            case events.AgentEvent(msg=events.TokenCount(events.TokenUsageInfo(_, last))):
                self._usage += last
            case events.AgentEvent() if rows := list(agent_rows(msg, self._cwd)):
                if page.subject == _OTHERS:
                    page.add(rows)
                else:
                    page.block(rows, _OTHERS)
            case events.EnteredReviewMode():
                self._is_review = True
                page.note("Reviewing…")
            case events.ExitedReviewMode(found) if found:
                page.block(review_rows(found, self._cwd))
            case events.GuardianAssessment() if rows := list(assessment_rows(msg)):
                page.block(rows)
                if msg.status == "denied":
                    self._asked.add(msg.target_item_id or "")
                    self.denial = msg
            case events.Warning(message) | events.GuardianWarning(message):
                page.note(f"Warning: {message}", "yellow")
            case events.Error(message):
                page.error(message)
            case events.TerminalEvent():
                self._end_turn(msg)

    def has_begun(self, turn_id: str) -> bool:
        return turn_id in self._began

    def _complete(self, item: turns.TurnItem) -> None:
        match item:
            case turns.AgentMessageItem(item_id, text):
                if item_id not in self._streamed:
                    self.page.speak(item_id, text)
                self.page.end_line()
            case turns.ToolCallItem(call_id, status="completed") if call_id in self._running:
                self._running[call_id].goes_on()
            case turns.ToolCallItem(call_id, tool, status=status, output=output):
                # A command tells its own end, and the user knows what they have declined.
                was_asked = status == "declined" and call_id in self._asked
                if status in ("failed", "declined") and not (call_id in self._began or was_asked):
                    problem = f"The model's call to {tool} failed: {output}"
                    self.page.block([Row(shortened(problem, 400), "yellow")])

    def _retry(self, retry: events.StreamError) -> None:
        info = retry.codex_error_info
        if info is not None and info.code == "http_connection_failed":
            return  # These give up within seconds, and then the error says it all.
        cause = (retry.additional_details or "").rpartition("; ")[0]
        void = (
            ", which replaces the text above" if self._streamed & {*retry.dropped_item_ids} else ""
        )
        self.page.note(f"{retry.message}{void}: {cause or retry.additional_details}", "yellow")

    def _end_turn(self, end: events.TerminalEvent) -> None:
        page = self.page
        if not self.has_begun(end.turn_id):
            page.note("The previous turn never finished, and now counts as interrupted.")
        elif self._usage.total_tokens:
            fullness = context_use(self.context_tokens, self._window)
            page.block([Row(" · ".join(filter(None, [token_use(self._usage), fullness])), "dim")])
        match end:
            case events.TurnAborted() if self.has_begun(end.turn_id):
                page.note("Interrupted.", "yellow")
            case events.TurnComplete(error=None, last_agent_message=str(text)) if self._answers:
                self._answers.write(inert(text).removesuffix("\n") + "\n")
        for handed_back in end.undelivered:
            if isinstance(handed_back, inputs.UserInput):
                page.note("The model never saw this message:", "yellow")
                page.add(Row(line, margin="  ") for line in handed_back.text.split("\n"))


def token_use(usage: Usage) -> str:
    cached = f" ({usage.cached_input_tokens:,} cached)" if usage.cached_input_tokens else ""
    return (
        f"{usage.total_tokens:,} tokens: {usage.input_tokens:,} in{cached}, "
        f"{usage.output_tokens:,} out"
    )


def context_use(tokens: int | None, window: int | None) -> str:
    return f"context {tokens / window:.0%} full" if tokens is not None and window else ""

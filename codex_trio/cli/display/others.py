"""What reviewers, guardians and sub-agents do, in a line or a few."""

import json
from collections.abc import Iterator

from ... import ReviewOutput, events
from ..escaping import shortened
from .diffs import patch_rows, short_path
from .mcp import call_row
from .page import Row

_VERDICTS = {"approved": "allowed", "denied": "denied", "timed_out": "ran out of time over"}


def agent_rows(event: events.AgentEvent, cwd: str) -> Iterator[Row]:
    """Each row names its agent, since several may be at work."""
    name = event.agent.rpartition("/")[2]
    if name == ":guardian":  # Its assessment says all that matters.
        return
    is_reviewer = name == ":review"
    margin = "[reviewer] " if is_reviewer else f"[{event.agent}] "
    match event.msg:
        case events.ExecCommandBegin(command=command):
            yield Row(f"$ {shortened(command[-1], 400)}", "cyan", margin)
        case events.McpToolCallBegin(invocation=invocation):
            yield call_row(invocation, margin)
        case events.Warning(message) | events.GuardianWarning(message):
            yield Row(f"Warning: {message}", "yellow", margin)
        case _ if is_reviewer:  # The review's own turn tells how it ends.
            pass
        case events.PatchApplyEnd(success=True, changes=changes):
            for row in patch_rows(changes, cwd, limit=0):
                yield Row(row.text, row.style, margin)
        case events.GuardianAssessment() as assessment:
            for row in assessment_rows(assessment):
                yield Row(row.text, row.style, margin)
        case events.TurnStarted():
            yield Row("Started.", "dim", margin)
        case events.TurnAborted():
            yield Row("Interrupted.", "yellow", margin)
        case events.TurnComplete(error=error) if error:
            yield Row(f"Failed: {shortened(error.message, 400)}", "red", margin)
        case events.TurnComplete(last_agent_message=text):
            yield Row(f"Done: {shortened(text, 200)}" if text else "Done.", "green", margin)


def assessment_rows(assessment: events.GuardianAssessment) -> Iterator[Row]:
    if (verdict := _VERDICTS.get(assessment.status)) is None:
        return
    style = "dim" if assessment.status == "approved" else "yellow"
    yield Row(f"The guardian {verdict}: {shortened(_gist(assessment), 200)}", style)
    if assessment.rationale:
        risk = f" (risk: {assessment.risk_level})" if assessment.risk_level else ""
        yield Row(f"{shortened(assessment.rationale, 400)}{risk}", style, "  ")


def _gist(assessment: events.GuardianAssessment) -> str:
    match assessment.action:
        case {"command": [*_, script]}:
            return str(script)
        case {"changes": dict(changes)}:
            return f"a patch to {', '.join(changes)}"
        case {"tool": tool, "arguments": arguments}:
            return f"{tool} {json.dumps(arguments, ensure_ascii=False)}"
    return json.dumps(assessment.action, ensure_ascii=False)


def review_rows(found: ReviewOutput, cwd: str) -> Iterator[Row]:
    if not found.findings:
        yield from map(Row, str(found).split("\n"))
        return
    yield from map(Row, (found.overall_explanation or found.overall_correctness).split("\n"))
    for finding in found.findings:
        path, lines = finding.code_location.absolute_file_path, finding.code_location.line_range
        yield Row("")
        yield Row(finding.title, "bold", f"[P{finding.priority}] ")
        yield Row(f"{short_path(path, cwd)}:{lines.start}-{lines.end}", "cyan", "     ")
        yield from (Row(line, margin="     ") for line in finding.body.split("\n"))

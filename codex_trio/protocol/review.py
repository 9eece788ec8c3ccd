"""What to review, and what a review or a guardian found."""

from typing import Literal

import msgspec

from .data import frozen
from .tagged import JsonObject, Tagged

#: What stands for the output of a review that was stopped, or failed.
NO_RESULT = "The review ended with no result."


class ReviewTarget(Tagged):
    """What a reviewer is to look at."""

    __slots__ = ()


@frozen
class UncommittedChanges(ReviewTarget):
    """Staged and unstaged changes, and new files that are not ignored."""

    tag = "uncommittedChanges"


@frozen
class BaseBranch(ReviewTarget):
    """The tracked files as they are now, against their merge base with `branch`."""

    tag = "baseBranch"
    branch: str


@frozen
class Commit(ReviewTarget):
    """One commit, against its first parent."""

    sha: str
    title: str | None = None


@frozen
class Custom(ReviewTarget):
    """Whatever `instructions` describe. It needs no repository."""

    instructions: str


@frozen
class ReviewRequest:
    """A target, and how a client is to name it."""

    target: ReviewTarget
    user_facing_hint: str | None = None


@frozen
class LineRange:
    """The first and the last line."""

    start: int
    end: int


@frozen
class CodeLocation:
    """Where a finding is."""

    absolute_file_path: str
    line_range: LineRange


@frozen
class Finding:
    """`priority` runs from 0, the most urgent, to 3."""

    title: str
    body: str
    code_location: CodeLocation
    priority: int | None = None
    confidence_score: float = 0

    @property
    def label(self) -> str:
        return "" if self.priority is None else f"[P{self.priority}] "


@frozen
class ReviewOutput:
    """If the reviewer answered in prose, that is the `overall_explanation`, and all there is."""

    findings: tuple[Finding, ...]
    overall_correctness: str = ""
    overall_explanation: str = ""
    overall_confidence_score: float = 0

    def __str__(self) -> str:
        verdict = (self.overall_explanation or self.overall_correctness).strip()
        findings = (
            f"{finding.label}{finding.title} ({place.absolute_file_path}:"
            f"{place.line_range.start}-{place.line_range.end})\n{finding.body}"
            for finding in self.findings
            for place in [finding.code_location]
        )
        return "\n\n".join(filter(None, (verdict, *findings))) or "The reviewer reported nothing."


def parse_review(text: str) -> ReviewOutput:
    """The JSON between the outermost braces, or else the whole text as prose (REVIEW-6)."""
    try:
        return msgspec.json.decode(text[text.index("{") : text.rindex("}") + 1], type=ReviewOutput)
    except (ValueError, RecursionError):
        return ReviewOutput((), overall_explanation=text)


@frozen
class Assessment:
    """A guardian's view of one action."""

    id: str
    turn_id: str
    action: JsonObject
    status: Literal["in_progress", "approved", "denied", "timed_out", "aborted"]
    rationale: str | None = None
    risk_level: Literal["low", "medium", "high", "critical"] | None = None
    target_item_id: str | None = None

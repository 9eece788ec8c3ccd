"""What to review, and what a review or a guardian found."""

from typing import Literal

from attrs import frozen

from .tagged import JsonObject, Tagged


class ReviewTarget(Tagged):
    __slots__ = ()


@frozen
class UncommittedChanges(ReviewTarget):
    tag = "uncommittedChanges"


@frozen
class BaseBranch(ReviewTarget):
    tag = "baseBranch"
    branch: str


@frozen
class Commit(ReviewTarget):
    sha: str
    title: str | None = None


@frozen
class Custom(ReviewTarget):
    instructions: str


@frozen
class ReviewRequest:
    target: ReviewTarget
    user_facing_hint: str | None = None


@frozen
class ReviewOutput:
    findings: tuple[JsonObject, ...]
    overall_correctness: str
    overall_explanation: str
    overall_confidence_score: float


@frozen
class Assessment:
    """A guardian's view of one action."""

    id: str
    turn_id: str
    action: JsonObject
    status: Literal["in_progress", "approved", "denied", "timed_out", "aborted"]
    rationale: str | None = None

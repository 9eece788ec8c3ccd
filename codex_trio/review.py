"""What to review, and what a review or a guardian found."""

from .protocol.review import *

__all__ = [
    "NO_RESULT",
    "Assessment",
    "BaseBranch",
    "CodeLocation",
    "Commit",
    "Custom",
    "Finding",
    "LineRange",
    "ReviewOutput",
    "ReviewRequest",
    "ReviewTarget",
    "UncommittedChanges",
]

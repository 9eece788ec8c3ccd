"""What a client can answer to a request."""

from .protocol.answers import *

__all__ = [
    "Abort",
    "AmendNetworkPolicy",
    "Answer",
    "Approve",
    "ApproveForSession",
    "ApproveMcpTool",
    "ApproveWithRule",
    "Decision",
    "Deny",
    "DynamicToolResult",
    "ElicitationAction",
    "Elicited",
    "FilePermissions",
    "NetworkPermissions",
    "NetworkRule",
    "PermissionGrant",
    "Permissions",
    "QuestionAnswer",
    "TimedOut",
    "UserAnswers",
]

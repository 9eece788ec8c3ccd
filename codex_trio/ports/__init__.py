"""The interfaces through which the engine meets the outside world."""

from .children import Children, Errand, Reviewer, Role
from .extensions import Extension, IdleCause, RunningService, Service, Stage, ThreadContext
from .model import Completion, DeltaKind, EncodedHistory, Model, ModelOutput, ModelRequest
from .shell import UserShell
from .store import Rollout, ThreadInfo, ThreadPage, ThreadStore
from .system import Resources, System
from .tools import PreparedCall, Tool, ToolContext, ToolSpec

__all__ = [
    "Children",
    "Completion",
    "DeltaKind",
    "EncodedHistory",
    "Errand",
    "Extension",
    "IdleCause",
    "Model",
    "ModelOutput",
    "ModelRequest",
    "PreparedCall",
    "Resources",
    "Reviewer",
    "Role",
    "Rollout",
    "RunningService",
    "Service",
    "Stage",
    "System",
    "ThreadContext",
    "ThreadInfo",
    "ThreadPage",
    "ThreadStore",
    "Tool",
    "ToolContext",
    "ToolSpec",
    "UserShell",
]

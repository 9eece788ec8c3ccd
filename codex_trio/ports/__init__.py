"""The interfaces through which the engine meets the outside world."""

from ..protocol.records import Record, ThreadCreated, check_thread_id
from .children import Children, Errand, Reviewer, Role
from .extensions import Extension, IdleCause, RunningService, Service, Stage, ThreadContext
from .model import Completion, DeltaKind, EncodedHistory, Model, ModelOutput, ModelRequest
from .shell import UserShell
from .store import Rollout, ThreadInfo, ThreadPage, ThreadStore
from .system import Resources
from .system import System as System  # Not promised: only the simulation stands in for it.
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
    "Record",
    "Resources",
    "Reviewer",
    "Role",
    "Rollout",
    "RunningService",
    "Service",
    "Stage",
    "ThreadContext",
    "ThreadCreated",
    "ThreadInfo",
    "ThreadPage",
    "ThreadStore",
    "Tool",
    "ToolContext",
    "ToolSpec",
    "UserShell",
    "check_thread_id",
]

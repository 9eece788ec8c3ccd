"""The names that the package root offers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import answers, events, inputs, items, ops, review, turns
from .api import open_engine, open_thread
from .engine.engine import Engine
from .engine.following import TurnStream
from .engine.handle import HandleClosed
from .engine.options import Limits, ThreadOptions
from .engine.subscriptions import EventStream, Snapshot
from .engine.thread import Thread
from .engine.view import StoredThread
from .ports import Extension, Service, Stage, ThreadContext, ThreadInfo, ThreadPage, ToolContext
from .protocol.answers import Abort, Approve, ApproveForSession, Deny
from .protocol.codec import from_json, to_json
from .protocol.errors import (
    AgentLimitReached,
    CodexError,
    ConfigError,
    ErrorInfo,
    Fatal,
    HandingOver,
    InternalAgentDied,
    InvalidOutput,
    InvalidRequest,
    Lagged,
    LimitExceeded,
    ModelError,
    RealtimeFailed,
    ReentrantCall,
    RequestClosed,
    ReviewFailed,
    RollbackFailed,
    RolloutDamaged,
    StoreError,
    ThreadBusy,
    ThreadExists,
    ThreadLocked,
    ThreadNotFound,
    ToolError,
    TurnError,
    TurnFailed,
    TurnInterrupted,
    TurnNotCompleted,
    TurnSuspended,
    UnsupportedFormat,
    UnsupportedOperation,
)
from .protocol.inputs import (
    Image,
    LocalImage,
    Mail,
    NotSubmitted,
    Started,
    Steered,
    Text,
    TurnInputRequest,
)
from .protocol.review import ReviewOutput
from .protocol.settings import (
    CollaborationMode,
    Granular,
    ModeSettings,
    PolicyName,
    ReasoningSummary,
    SandboxMode,
    SandboxPolicy,
    Settings,
    ThreadSettingsOverrides,
)
from .protocol.turns import (
    HasLiveDescendants,
    NotActive,
    Suspended,
    ThreadEnd,
    Turn,
    TurnResult,
    UnsupportedTask,
)
from .protocol.usage import Usage
from .services.guardian import Guardian
from .services.review import GitReviewer
from .tools import tool

if TYPE_CHECKING:
    from .config import Config, load_config
else:

    def __getattr__(name: str) -> Any:
        """Configuration brings a provider and the coding tools, which many hosts never import."""
        if name not in __all__:
            raise AttributeError(f"module 'codex_trio' has no attribute {name!r}")
        return getattr(import_module("codex_trio.config"), name)


__all__ = [
    "Abort",
    "AgentLimitReached",
    "Approve",
    "ApproveForSession",
    "CodexError",
    "CollaborationMode",
    "Config",
    "ConfigError",
    "Deny",
    "Engine",
    "ErrorInfo",
    "EventStream",
    "Extension",
    "Fatal",
    "GitReviewer",
    "Granular",
    "Guardian",
    "HandingOver",
    "HandleClosed",
    "HasLiveDescendants",
    "Image",
    "InternalAgentDied",
    "InvalidOutput",
    "InvalidRequest",
    "Lagged",
    "LimitExceeded",
    "Limits",
    "LocalImage",
    "Mail",
    "ModeSettings",
    "ModelError",
    "NotActive",
    "NotSubmitted",
    "PolicyName",
    "RealtimeFailed",
    "ReasoningSummary",
    "ReentrantCall",
    "RequestClosed",
    "ReviewFailed",
    "ReviewOutput",
    "RollbackFailed",
    "RolloutDamaged",
    "SandboxMode",
    "SandboxPolicy",
    "Service",
    "Settings",
    "Snapshot",
    "Stage",
    "Started",
    "Steered",
    "StoreError",
    "StoredThread",
    "Suspended",
    "Text",
    "Thread",
    "ThreadBusy",
    "ThreadContext",
    "ThreadEnd",
    "ThreadExists",
    "ThreadInfo",
    "ThreadLocked",
    "ThreadNotFound",
    "ThreadOptions",
    "ThreadPage",
    "ThreadSettingsOverrides",
    "ToolContext",
    "ToolError",
    "Turn",
    "TurnError",
    "TurnFailed",
    "TurnInputRequest",
    "TurnInterrupted",
    "TurnNotCompleted",
    "TurnResult",
    "TurnStream",
    "TurnSuspended",
    "UnsupportedFormat",
    "UnsupportedOperation",
    "UnsupportedTask",
    "Usage",
    "answers",
    "events",
    "from_json",
    "inputs",
    "items",
    "load_config",
    "open_engine",
    "open_thread",
    "ops",
    "review",
    "to_json",
    "tool",
    "turns",
]

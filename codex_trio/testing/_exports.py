"""The names that `codex_trio.testing` offers."""

from ..spec import BadFile, TraceWriter, read_trace, verify_trace
from .exploring import explore
from .machine import Coverage, EngineMachine, ThreadMachine, TreeMachine, check, replay_machine
from .overrides import ScheduleFailure
from .scheduling import (
    PCT,
    Exhaustive,
    ReplayStringError,
    Report,
    RunLimits,
    Starving,
    Sticky,
    Uncontrolled,
    Uniform,
    portfolio,
)
from .scripted import Move, Pause, ScriptedModel, call, cut, delay, error, pause, say
from .simulation import FAULTS, Crashed, Sim
from .store_contract import StoreContract

__all__ = [
    "FAULTS",
    "PCT",
    "BadFile",
    "Coverage",
    "Crashed",
    "EngineMachine",
    "Exhaustive",
    "Move",
    "Pause",
    "ReplayStringError",
    "Report",
    "RunLimits",
    "ScheduleFailure",
    "ScriptedModel",
    "Sim",
    "Starving",
    "Sticky",
    "StoreContract",
    "ThreadMachine",
    "TraceWriter",
    "TreeMachine",
    "Uncontrolled",
    "Uniform",
    "call",
    "check",
    "cut",
    "delay",
    "error",
    "explore",
    "pause",
    "portfolio",
    "read_trace",
    "replay_machine",
    "say",
    "verify_trace",
]

"""The names that `codex_trio.testing` offers."""

from ..spec import TraceWriter
from .machine import EngineMachine, ThreadMachine, check, replay_machine
from .overrides import ScheduleFailure
from .scripted import ScriptedModel, call, cut, delay, error, pause, say
from .simulation import FAULTS, Crashed, Sim
from .store_contract import StoreContract

__all__ = [
    "FAULTS",
    "Crashed",
    "EngineMachine",
    "ScheduleFailure",
    "ScriptedModel",
    "Sim",
    "StoreContract",
    "ThreadMachine",
    "TraceWriter",
    "call",
    "check",
    "cut",
    "delay",
    "error",
    "pause",
    "replay_machine",
    "say",
]

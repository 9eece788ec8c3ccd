"""State machines that draw Ops, faults and a schedule, with the reference model as the oracle."""

from .base import ThreadMachine
from .checking import Coverage, check, replay_machine
from .engine_machine import EngineMachine

__all__ = ["Coverage", "EngineMachine", "ThreadMachine", "check", "replay_machine"]

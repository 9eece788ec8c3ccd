"""State machines that draw Ops, faults and a schedule, with the reference model as the oracle."""

from .base import ThreadMachine
from .checking import Coverage, check, replay_machine
from .engine_machine import EngineMachine
from .tree_machine import TreeMachine

__all__ = ["Coverage", "EngineMachine", "ThreadMachine", "TreeMachine", "check", "replay_machine"]

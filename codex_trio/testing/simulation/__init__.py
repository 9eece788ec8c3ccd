"""The real engine under the controlled scheduler, with faults at its ports, and checked."""

from .faults import FAULTS, InjectedFault
from .monitors import Broken, failure_kind
from .sim import Crashed, Sim

__all__ = ["FAULTS", "Broken", "Crashed", "InjectedFault", "Sim", "failure_kind"]

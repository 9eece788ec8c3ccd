"""The fold from records to a thread's state. Pure: no Trio and no I/O.

A live thread changes its state only by appending a record, so it cannot differ from a resumed one.
"""

from .backlog import Backlog
from .forking import records_for_fork
from .open_turn import OpenTurn
from .state import ThreadState
from .well_formed import check_well_formed

__all__ = ["Backlog", "OpenTurn", "ThreadState", "check_well_formed", "records_for_fork"]

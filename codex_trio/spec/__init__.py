"""The reference model of a thread, and what is built on it. Nothing here uses Trio.

`model` holds the rules. `search` explores them, `Verifier` holds a trace to them, and `litmus`
lists the outcomes that they allow for a small race.
"""

from .errors import BadFile, Violation
from .search import Bound, Counterexample, SearchResult, search
from .tracefile import TraceHeader, TraceWriter, read_trace, trace_schema, verify_trace
from .verifier import Verifier

__all__ = [
    "BadFile",
    "Bound",
    "Counterexample",
    "SearchResult",
    "TraceHeader",
    "TraceWriter",
    "Verifier",
    "Violation",
    "read_trace",
    "search",
    "trace_schema",
    "verify_trace",
]

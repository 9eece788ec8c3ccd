"""One process of `codex-trio check`. It prints its running totals as lines of JSON."""

import gc
import json
import signal
import sys
import time

from ...testing import EngineMachine, Report, TreeMachine, check
from ..reports import account_of

_SECONDS_BETWEEN_LINES = 0.2


def search(seed: int, seconds: float, schedules: float, *, tree: bool) -> None:
    began, next_line = time.monotonic(), 0.0
    for coverage in check(seed, TreeMachine if tree else EngineMachine):
        elapsed, failure = time.monotonic() - began, coverage.failure
        is_last = failure is not None or elapsed >= seconds or coverage.schedules >= schedules
        if is_last or elapsed >= next_line:
            next_line = elapsed + _SECONDS_BETWEEN_LINES
            totals = {
                "schedules": coverage.schedules,
                "steps": coverage.steps,
                "seconds": elapsed,
                "ops": coverage.ops,
                "rules": coverage.rules,
                "failure": failure and _as_data(failure, seed),
            }
            print(json.dumps(totals), flush=True)
        if is_last:
            return


def _as_data(failure: Report, seed: int) -> dict[str, object]:
    return {
        "seed": seed,
        "rule": getattr(failure.error, "rule", None),
        "error": f"{type(failure.error).__name__}: {failure.error}",
        "actions": list(map(str, failure.actions)),
        "timeline": failure.timeline,
        "replay": failure.replay,
        "report": account_of(failure),
    }


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # If the parent is killed, the next line ends it.
    gc.freeze()  # This process is ours, and each schedule leaves thousands of objects in cycles.
    gc.set_threshold(20_000)
    search(int(sys.argv[1]), float(sys.argv[2]), float(sys.argv[3]), tree=sys.argv[4] == "True")

"""Search the package on the path for a failure: `hunt.py FOLDER MACHINE SCHEDULER CPU_SECONDS`."""

import gc
import json
import sys
import time

import codex_trio
from codex_trio.testing import EngineMachine, TreeMachine, check
from codex_trio.testing.scheduling import Uniform, portfolio


class TrioOrder(Uniform):
    """Trio's own order: each task of a batch takes one step, and half the batches are reversed."""

    batch = ()

    def _pick_task(self, ready, default):
        self.batch = [task for task in self.batch if task in ready]
        if not self.batch:
            self.batch = list(ready if self._random.random() < 0.5 else reversed(ready))
        return self.batch.pop()


def main(folder, machine, scheduler, seconds):
    assert codex_trio.__file__.startswith(folder), "the unpatched package was imported"
    gc.set_threshold(20_000)  # As in `codex-trio check`.
    is_ours, searched = scheduler == "ours", 0
    machine = {"engine": EngineMachine, "tree": TreeMachine}[machine]
    strategy = portfolio if is_ours else TrioOrder
    for coverage in check(0, machine, strategy=strategy, explain=is_ours):
        if coverage.failure is None:  # The last round also holds the time spent on reducing.
            searched = time.process_time()
            if searched > float(seconds):
                break
    result = {"schedules": coverage.schedules, "seconds": searched, "rule": None}
    if (report := coverage.failure) is not None:
        result["rule"] = getattr(report.error, "rule", type(report.error).__name__)
        result["size"] = len(report.actions) + len(report.schedule)
    print(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])

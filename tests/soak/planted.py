"""A short soak with a leak of each kind and a broken trace. It prints the checks that failed."""

import os
import subprocess
import threading

import trio

from codex_trio import events
from codex_trio.protocol.trace import Emitted

from . import gauges
from .rounds import Soak

#: Enough of each to show in one round, whatever the engine's pools hold.
LEAKS = {
    "tasks": lambda: trio.lowlevel.spawn_system_task(trio.sleep_forever),
    "OS threads": lambda: threading.Thread(target=threading.Event().wait, daemon=True).start(),
    "processes": lambda: subprocess.Popen(["cat"], stdin=subprocess.PIPE),  # Ends with this one.
    "descriptors": lambda: os.open(os.devnull, os.O_RDONLY),
    "Python blocks": object,
    "resident MiB": lambda: b"x" * 2**20,
}


class Leaky(Soak):
    async def one_round(self, number, residents):
        await super().one_round(number, residents)
        if number == self.rounds:
            self.leaked = [
                leak() for name, leak in LEAKS.items() for _ in range(2 * gauges.SLACK[name] + 1)
            ]
            end_no_turn(residents[0])

    def keep(self, trace):
        return "planted"


def end_no_turn(conversation):
    ending = events.Event("none", events.TurnComplete(turn_id="none"))
    conversation.writer(Emitted(conversation.id, ending))


if __name__ == "__main__":
    print(*Leaky(seed=1, threads=1, rate=1, rounds=2, seconds=0.2).run().findings, sep=",")

"""A controlled scheduler for unmodified Trio code: it picks each task step, on a virtual clock.

A *step* runs one task to its next checkpoint. In the *default order*, a task runs until it blocks
or has spun for 20 steps, and then the one that has been ready longest takes over; the clock
advances only when no task is ready, and every `choose` gives 0. A *schedule* is a run's
*departures* from that order. `@explore` and the machines are built on what follows.

Code under test reaches its run through `current_run()`: ``choose(2, "flush fails")`` is a fault
point, ``note(event)`` adds to the timeline, and ``freeze(task)`` crashes a tree of tasks. A
function that sets ``__tracebackhide__`` is passed over when a task is located.

**Crank a `Run` by hand**, from synchronous code::

    with Run(portfolio(seed)) as run:
        task = run.spawn(client, name="client")
        run.step()                  # the strategy's pick, or one of run.ready()
        run.strategy = Uniform(7)
        run.drain(5)                # at most 5 steps; with no number, until none is ready
        run.advance()               # to the next deadline
        run.finish(task)            # both, until it is done; or raises a Hang

The step in which a spawned task raises, raises that too. A step that waits for a worker thread,
a subprocess or real I/O raises `Uncontrolled`. Threads started without Trio, and I/O that never
has to wait, are not seen.

**Minimise your own actions** together with the schedule. Keep a list of what you did to a run
("submit this", "drain 5", "advance"), and write a ``play(run, actions)`` that does it again::

    scenario = Scenario(play, simpler=fewer_steps)
    report = scenario.explain(Attempt(closed_run, error), actions)
    schedule, actions = decode_replay(report.replay)
    scenario.replay(schedule, actions)

Strategies are `Uniform`, `Sticky`, `Starving`, `PCT`, a `portfolio` of those four, `Exhaustive`
and `Replay`. With ``race_timers=True`` a timer may also fire while tasks are ready.
"""

from .errors import (
    Deadlock,
    EndlessTime,
    Hang,
    Livelock,
    Nondeterminism,
    ReplayStringError,
    Uncontrolled,
)
from .locations import Location
from .minimising import failure_kind, minimise
from .replay_string import Recording, decode_replay, encode_replay
from .reports import Attempt, Report, Scenario
from .run import Run, RunLimits, current_run
from .schedule import Choice, Departure, Point, Strategy, Switch
from .strategies import PCT, Exhaustive, Replay, Starving, Sticky, Uniform, portfolio
from .task import Task
from .timeline import Timeline

__all__ = [
    "PCT",
    "Attempt",
    "Choice",
    "Deadlock",
    "Departure",
    "EndlessTime",
    "Exhaustive",
    "Hang",
    "Livelock",
    "Location",
    "Nondeterminism",
    "Point",
    "Recording",
    "Replay",
    "ReplayStringError",
    "Report",
    "Run",
    "RunLimits",
    "Scenario",
    "Starving",
    "Sticky",
    "Strategy",
    "Switch",
    "Task",
    "Timeline",
    "Uncontrolled",
    "Uniform",
    "current_run",
    "decode_replay",
    "encode_replay",
    "failure_kind",
    "minimise",
    "portfolio",
]

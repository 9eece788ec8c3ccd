import trio

from codex_trio.testing.scheduling import Exhaustive, Run, Uniform

from . import programs
from .searching import search

GOLDEN = """\
step  main
      | deposit
      | | deposit#2
   1  *      main       waits at programs.py:17
   2  | *    deposit    - read 0
      | !               preempted at programs.py:14
 3-4  | | *  deposit#2  - read 0
      | | *             ends
   5  | *    deposit    ends
   6  *      main       ends with AssertionError"""


def test_the_golden_trace():
    report = search(programs.lost_update, strategy=Exhaustive(1))
    assert report.timeline == GOLDEN
    assert str(report) == (
        f"AssertionError: an update was lost\n\n{report.timeline}\n\nReplay: {report.replay}"
    )


def test_a_long_run_is_folded_around_what_matters():
    with Run(tracing=True) as run:
        run.spawn(programs.crowd)
        run.drain()
        run.advance()
        run.drain(3)
        run.note("a note " * 20)
        run.step(run.ready()[-1])
        run.finish()
    lines = str(run.timeline).splitlines()
    assert run.steps > 300
    assert len(lines) < 45
    assert max(map(len, lines)) <= 100
    for text in "a note", "runs ahead of member c", "steps)":
        assert any(text in line for line in lines)


def test_a_run_full_of_departures_still_fits():
    with Run(Uniform(0), tracing=True) as run:
        run.spawn(programs.crowd)
        run.spawn(programs.crowd)
        run.finish()
    lines = str(run.timeline).splitlines()
    assert len(lines) < 200
    assert max(map(len, lines)) <= 100


def test_names_and_notes_cannot_drive_the_terminal():
    with Run(tracing=True) as run:
        run.note("two\nlines")
        run.finish(run.spawn(trio.sleep, 0, name="\x1b[2J"))
    assert r"two\nlines" in str(run.timeline)
    assert "\x1b" not in str(run.timeline)


def test_a_run_that_is_not_traced_does_not_format_notes():
    class Costly:
        def __str__(self):
            raise AssertionError

    with Run() as run:
        run.note(Costly())
    assert run.timeline is None

"""The pytest plugin. Every pytest run loads it, so it imports the rest only for a test of ours."""

# Annotations stay unevaluated, so that an old pytest which lacks one of the names still starts.
from __future__ import annotations

import argparse
import inspect
import shlex
from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from pluggy import Result

_NOTE = "codex_trio"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("codex_trio", "schedules of @explore tests and ThreadMachines")
    group.addoption("--schedules", type=_positive, metavar="N", help="try N schedules of each test")
    group.addoption("--schedule-seed", type=int, metavar="N", help="draw them from this seed")
    group.addoption("--replay", metavar="STRING", help="run only the schedule in a failure report")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number of at least 1, not {text!r}")
    return int(text)


def _is_explored(item: pytest.Item) -> bool:
    return isinstance(item, pytest.Function) and hasattr(item.function, "is_explored")


def _name(item: pytest.Item) -> str | None:
    """What a replay string calls this test; None if the test is not one of ours."""
    if _is_explored(item):
        return item.nodeid
    return getattr(getattr(item, "cls", None), "thread_machine_name", None)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(session: pytest.Session, items: list[pytest.Item]) -> None:
    string = session.config.getoption("replay")
    if string is None or session.testsfailed:  # An error in collection says more than we could.
        return
    wanted = _test_in(string)
    if not (chosen := [item for item in items if _name(item) == wanted]):
        raise pytest.UsageError(f"--replay: the string is for {wanted!r}, which is not selected")
    session.config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
    items[:] = chosen


def _test_in(string: str) -> str:
    from .scheduling import ReplayStringError, decode_replay

    try:
        payload = decode_replay(string).payload
    except ReplayStringError as error:
        raise pytest.UsageError(f"--replay: {error}") from None
    match payload:
        case {"test": str(name)} | {"machine": str(name)}:
            return name
    raise pytest.UsageError("--replay: the string is not from @explore or a ThreadMachine")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    if not (isinstance(item, pytest.Function) and _is_explored(item)):
        return
    # Else pytest-trio would refuse, as not async, a test in a module that is marked `trio`.
    item.function._trio_test_runner_wrapped = True
    if names := _function_scoped_fixtures(item):
        pytest.fail(
            f"{names[0]!r} is a function-scoped fixture. It would be made once and shared by all "
            "schedules, so make that state in the body of the test, or give it a wider scope.",
            pytrace=False,
        )


def _function_scoped_fixtures(item: pytest.Function) -> list[str]:
    # pytest has no public way to ask this before it sets the fixtures up.
    definitions = item._fixtureinfo.name2fixturedefs
    automatic = set(item.session._fixturemanager._getautousenames(item))
    marked = [name for mark in item.iter_markers("usefixtures") for name in mark.args]
    return [
        name
        for name in (*inspect.signature(item.function).parameters, *marked)
        if name in definitions and name not in automatic
        if definitions[name][-1].scope == "function"
        if definitions[name][-1].func.__module__ != "_pytest.python"  # A value from parametrize.
    ]


@pytest.hookimpl(hookwrapper=True, trylast=True)  # Inside the one that sets a time limit.
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Result[None], None]:
    if (name := _name(item)) is None:
        yield
        return
    from .alarms import alarm_as_interrupt
    from .overrides import OVERRIDES, Overrides

    config = item.config
    here = config.invocation_params.dir
    file = str(item.path.relative_to(here) if item.path.is_relative_to(here) else item.path)
    token = OVERRIDES.set(
        Overrides(
            schedules=config.getoption("schedules"),
            seed=config.getoption("schedule_seed"),
            replay=config.getoption("replay"),
            test=name,
            replay_command=f"pytest {shlex.quote(file)} --replay=",
            tell=lambda text: item.user_properties.append((_NOTE, text)),
        )
    )
    with alarm_as_interrupt() as raised:
        result = yield
    OVERRIDES.reset(token)
    if raised:
        result.force_exception(raised[0])


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, Result[pytest.TestReport], None]:
    report = (yield).get_result()
    if report.failed and call.excinfo is not None and _name(item) is not None:
        from .overrides import ScheduleFailure

        if call.excinfo.errisinstance(ScheduleFailure):
            report.longrepr = call.excinfo.getrepr(style="value", chain=False)


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    for report in terminalreporter.stats.get("passed", ()):
        for key, text in report.user_properties:
            if key == _NOTE:
                terminalreporter.line(f"{report.nodeid}: {text}")

"""`codex-trio litmus`."""

import difflib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NoReturn

from ..testing import litmus
from .escaping import inert, one_line
from .hosting import finish
from .output import ERASE_LINE, write_all
from .reading import reading
from .status import COMPLETED, FAILED, Refused

_MAX_BYTES_READ = 1024 * 1024  # Well past what `parse` accepts.


def tests_for(name_or_path: str | None) -> list[litmus.Litmus]:
    shipped = litmus.builtin()
    if name_or_path is None:
        return list(shipped.values())
    if name_or_path in shipped:
        return [shipped[name_or_path]]
    if name_or_path != "-" and not Path(name_or_path).exists():
        close = difflib.get_close_matches(name_or_path, shipped, 1)
        hint = f"did you mean {close[0]}?" if close else "`codex-trio litmus` lists the tests"
        raise Refused(f"there is no test or file {name_or_path!r}; {hint}")
    with reading(name_or_path) as file:
        return [litmus.parse(file.read(_MAX_BYTES_READ), Path(name_or_path).stem)]


def export(tests: Sequence[litmus.Litmus], folder: Path) -> NoReturn:
    exported = {test.name: litmus.export(test) for test in tests}
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in exported.items():
        (folder / f"{name}.json").write_text(json.dumps(data, indent=2) + "\n")
    finish(one_line(f"Wrote {len(exported)} to {folder}."), COMPLETED)


def tabulate(tests: Sequence[litmus.Litmus], schedules: int, seed: int) -> NoReturn:
    width, failures = max(len(test.name) for test in tests), list[str]()
    write_all(1, f"{'TEST':{width}}  ALLOWED  REACHED\n")
    for test in tests:
        found = _search(test, schedules, seed)
        reached = "FAILED" if found.failure else len(found.allowed) - len(found.unreached)
        write_all(1, f"{test.name:{width}}  {len(found.allowed):7}  {reached:>7}  {test.about}\n")
        failures += _failure(test, found, seed)
    verdict = f"\nNo other outcome in {schedules:,} schedules each. Give a name to see a test."
    finish("\n".join(failures) or verdict, FAILED if failures else COMPLETED)


def detail(test: litmus.Litmus, schedules: int, seed: int) -> NoReturn:
    write_all(1, inert("\n".join(_statement(test))) + "\n")
    found = _search(test, schedules, seed)
    lines = [
        f"\nThe model allows {len(found.allowed)}, and in {found.schedules:,} schedules the "
        f"engine reached {len(found.allowed) - len(found.unreached)}."
    ]
    for number, (outcome, count) in enumerate(zip(found.allowed, found.counts, strict=True), 1):
        lines += [f"\n{number}. " + (f"Reached in {count:,}" if count else "Not reached")]
        lines += _outcome(outcome)
    lines += _failure(test, found, seed)
    finish("\n".join(lines), FAILED if found.failure else COMPLETED)


def _search(test: litmus.Litmus, schedules: int, seed: int) -> litmus.Findings:
    is_watched = os.isatty(2)
    try:
        for found in litmus.search(test, seed):
            if found.schedules == schedules:
                break
            if is_watched and found.schedules % 50 == 0:
                write_all(2, f"{ERASE_LINE}{found.schedules:,} of {schedules:,} schedules")
    finally:
        if is_watched:
            write_all(2, ERASE_LINE)
    return found


def _statement(test: litmus.Litmus) -> Iterator[str]:
    yield one_line(f"{test.name}: {test.about}" if test.about else test.name)
    rows = [("setup", test.setup), *test.clients.items(), ("model", map(" ".join, test.script))]
    for name, steps in rows:
        if program := "; ".join(map(str, steps)):
            yield one_line(f"  {name:6} {program}")


def _outcome(outcome: litmus.Outcome) -> Iterator[str]:
    yield from (f"   {reply}" for reply in outcome["replies"])
    yield from (f"   turn {number}: {turn}" for number, turn in enumerate(outcome["turns"], 1))
    yield f"   the thread is {outcome['thread'][0]}"


def _failure(test: litmus.Litmus, found: litmus.Findings, seed: int) -> Iterator[str]:
    if (report := found.failure) is None:
        return
    yield f"\nFAILED: {one_line(test.name)}, in schedule {found.schedules} of --seed {seed}.\n"
    if isinstance(report.error, litmus.ForbiddenOutcome):
        yield "The model does not allow this outcome:"
        yield from _outcome(report.error.outcome)
    else:
        yield f"{type(report.error).__name__}: {report.error}"
    yield f"\n{report.timeline}"

"""`codex-trio litmus`."""

from pathlib import Path

import click

FOR_ONE, FOR_EACH_OF_ALL = 2000, 200


@click.command()
@click.argument("test", metavar="[NAME|FILE]", required=False)
@click.option(
    "--schedules",
    type=click.IntRange(1),
    metavar="N",
    help=f"How many to try. By default {FOR_ONE}, or {FOR_EACH_OF_ALL} for each test of the table.",
)
@click.option("--seed", type=click.IntRange(0), metavar="N", default=0, help="By default 0.")
@click.option(
    "--export",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Run nothing, and write each test with its allowed outcomes to DIR/NAME.json.",
)
def litmus(test: str | None, schedules: int | None, seed: int, export: Path | None) -> None:
    """List the outcomes that the rules allow for a small race.

    The race also runs on the real engine, to see which of them it reaches. Any other outcome gives
    status 1. With no NAME or FILE, this prints a table of all the tests that ship.
    """
    from ... import LimitExceeded
    from .. import races
    from ..hosting import reporting_errors
    from ..status import Refused

    with reporting_errors():
        tests = races.tests_for(test)
        try:
            if export is not None:
                races.export(tests, export)
            elif test is None:
                races.tabulate(tests, schedules or FOR_EACH_OF_ALL, seed)
            else:
                races.detail(tests[0], schedules or FOR_ONE, seed)
        except LimitExceeded as error:
            raise Refused(str(error)) from None

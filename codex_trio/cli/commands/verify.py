"""`codex-trio verify`."""

from collections.abc import Iterator
from typing import Any, Literal

import click

from . import json_option


@click.command()
@click.argument("trace")
@click.option(
    "--rules",
    type=click.Choice(["codex", "strict"]),
    default="strict",
    help="By default strict. With codex, the guarantees G1 to G13 are left out.",
)
@json_option
def verify(trace: str, rules: Literal["codex", "strict"], as_json: bool) -> None:
    """Name the first line of a trace that breaks a rule.

    TRACE is a file of JSON Lines, as from `run --trace`, or `-` for stdin.
    """
    from ...testing import verify_trace
    from ..hosting import finish
    from ..reading import reading
    from ..status import COMPLETED, FAILED

    with reading(trace) as file:
        verdict = verify_trace(file, rules)
    finish(
        verdict if as_json else "\n".join(_lines(verdict)), COMPLETED if verdict["ok"] else FAILED
    )


def _lines(verdict: dict[str, Any]) -> Iterator[str]:
    from ..escaping import one_line
    from ..reports import paragraph

    if broken := verdict["violation"]:
        yield f"Line {broken['line']} breaks {broken['rule']}."
        yield f"  Expected: {one_line(broken['expected'])}"
        yield f"  Found:    {one_line(broken['found'])}"
    else:
        yield f"The {verdict['rules']} rules allow all {verdict['entries']:,} entries."
        yield paragraph(f"Exercised ({len(verdict['exercised'])})", verdict["exercised"])
        yield paragraph(f"Unchecked ({len(verdict['unchecked'])})", verdict["unchecked"])

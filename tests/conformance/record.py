"""Store what $CONFORMANCE_SERVER does as the expectation of the scenarios that are named."""

import click

from .client import OTHER
from .scenario import RECORDED, Scenario


@click.command(help=__doc__)
@click.argument("names", nargs=-1, required=True, type=click.Choice(RECORDED), metavar="NAME...")
@click.option("--repeat", type=click.IntRange(1), default=5, help="Runs that must all agree.")
def record(names, repeat):
    if not OTHER:
        raise click.UsageError("set CONFORMANCE_SERVER to the command of the real Codex")
    for name in names:
        scenario = Scenario.load(RECORDED[name])
        first, *others = (scenario.observe() for _ in range(repeat))
        if "stuck" in first:
            raise click.ClickException(f"{name} is stuck at {first['stuck']}")
        if different := [other for other in others if other != first]:
            raise click.ClickException(f"{name} varies:\n{first}\n{different[0]}")
        scenario.record(first)
        click.echo(f"recorded {name}")


if __name__ == "__main__":
    record()

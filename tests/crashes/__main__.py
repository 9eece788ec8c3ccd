"""`python -m tests.crashes`: run a campaign, print what it did, and fail on any finding."""

import random
import sys
import time
from contextlib import contextmanager
from functools import partial

import click

from ..postgres import running_server
from . import faults
from .campaigns import disrupt_fleet, kill_repeatedly, warm_up

SMALL_FLEET = {"workers": 3, "threads": 12, "disruptions": 3, "lease": 0.3, "longest_pause": 0.4}
#: Its longest pause also outlasts the engine's deadline for a flush.
FULL_FLEET = {"workers": 4, "threads": 200, "disruptions": 45, "lease": 2, "longest_pause": 14}
ROUNDS_TO_FIND_A_FAULT = 50

store_option = click.option("--store", type=click.Choice(["files", "postgres"]), default="files")


@click.group()
@click.option("--seed", default=1, help="Seeds the draws; the timing is still the machine's.")
@click.option("--url", help="A PostgreSQL database to fill, instead of a throw-away server.")
@click.pass_context
def main(context, seed, url):
    random.seed(seed)
    warm_up()
    context.obj = url


@contextmanager
def database(store):
    if store == "files":
        yield None
    elif url := click.get_current_context().obj:
        yield url
    else:
        with running_server() as server:
            yield server.url


def show(campaign):
    began = time.monotonic()
    report = campaign()
    for name, count in sorted(report.counts.items()):
        print(f"{count:>8} {name}")
    for check, detail in report.findings:
        print(f"FAILED {check}: {detail}")
    print(f"{len(report.findings):>8} findings in {time.monotonic() - began:.0f} s")
    sys.exit(bool(report.findings))


@main.command()
@store_option
@click.option("--count", default=1000)
def kills(store, count):
    """Kill one worker after another."""
    with database(store) as url:
        show(partial(kill_repeatedly, url, count))


@main.command()
@click.option("--small", is_flag=True)
@click.option("--longest-pause", type=float, help="In seconds.")
def fleet(small, longest_pause):
    """Kill, pause and drain workers that share PostgreSQL."""
    shape = SMALL_FLEET if small else FULL_FLEET
    if longest_pause is not None:
        shape = shape | {"longest_pause": longest_pause}
    with database("postgres") as url:
        show(partial(disrupt_fleet, url, **shape))


@main.command("faults")
@store_option
def find_faults(store):
    """Plant faults, and fail unless the checks notice them."""
    with database(store) as url:
        planted, campaign = faults.UNDER_KILLS, partial(kill_repeatedly, url, 3)
        if url is not None:
            planted, campaign = faults.IN_A_FLEET, partial(disrupt_fleet, url, **SMALL_FLEET)
        for parts, checks in planted:
            missed = set(checks)
            for _ in range(ROUNDS_TO_FIND_A_FAULT):
                missed -= {check for check, _ in campaign(parts=parts).findings}
                if not missed:
                    break
            else:
                sys.exit(f"never noticed: {', '.join(sorted(missed))}")
            print(*(f"noticed: {check}" for check in sorted(checks)), sep="\n")


if __name__ == "__main__":
    main()

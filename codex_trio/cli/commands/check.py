"""`codex-trio check`."""

import math
import secrets

import click

from . import json_option

DEFAULT_SECONDS = 10
MAX_JOBS = 256


@click.command()
@click.option(
    "--seconds",
    type=float,
    metavar="N",
    help=f"How long to search. By default {DEFAULT_SECONDS}, unless --schedules is given.",
)
@click.option("--schedules", type=click.IntRange(1), metavar="N", help="How many to try, in all.")
@click.option("--seed", type=click.IntRange(0), metavar="N", help="By default a random one.")
@click.option(
    "--jobs",
    type=click.IntRange(1, MAX_JOBS),
    metavar="N",
    default=1,
    help="How many processes. Each takes the next seed.",
)
@click.option("--tree", is_flag=True, help="Search a tree of sub-agents, not one thread.")
@json_option
def check(
    seconds: float | None,
    schedules: int | None,
    seed: int | None,
    jobs: int,
    tree: bool,
    as_json: bool,
) -> None:
    """Search the engine's interleavings for a broken rule.

    Each schedule draws Ops, faults and an order of task steps, and runs the real engine on a
    virtual clock, with the reference model as the oracle. A failure gives status 1.
    """
    from ..check import run_check
    from ..hosting import host

    if seconds is None:
        seconds = DEFAULT_SECONDS if schedules is None else math.inf
    if not seconds > 0:
        raise click.BadParameter("it must be more than 0", param_hint="--seconds")
    first_seed = secrets.randbelow(10**9) if seed is None else seed
    host(lambda: run_check(first_seed, jobs, seconds, schedules, tree=tree, as_json=as_json))

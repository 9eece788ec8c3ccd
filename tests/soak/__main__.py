"""`python -m tests.soak`: print the readings and what was done, and fail on any finding."""

import sys
import time

import click

from .rounds import Soak


def positive(kind):
    return kind(min=0, min_open=True)


@click.command(context_settings={"show_default": True})
@click.option("--minutes", default=20.0, type=positive(click.FloatRange), help="Under load.")
@click.option("--threads", default=500, type=positive(click.IntRange))
@click.option(
    "--rate", default=100, type=positive(click.IntRange), help="Ops a second, on average."
)
@click.option("--rounds", default=10, type=click.IntRange(2), help="The first third warm up.")
@click.option("--seed", default=1, help="Seeds the draws; the timing is still the machine's.")
def main(minutes, **shape):
    began = time.monotonic()
    report = Soak(seconds=60 * minutes, **shape).run()
    for name, count in sorted(report.counts.items()):
        print(f"{count:>10} {name}")
    took = f"{time.monotonic() - began:.0f} s, with {time.process_time():.0f} s of the host's CPU"
    print(f"{len(report.findings):>10} findings in {took}")
    sys.exit(bool(report.findings))


if __name__ == "__main__":
    main()

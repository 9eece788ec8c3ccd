"""A module for each command.

`--help` imports them all, so each imports Trio, rich and the library only inside its function.
"""

from pathlib import Path

import click

trace_option = click.option(
    "--trace",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write every Op, event and model request to this file, as JSON Lines.",
)

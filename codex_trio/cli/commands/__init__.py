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
store_option = click.option(
    "--store",
    metavar="FOLDER|URL",
    envvar="CODEX_TRIO_STORE",
    help="A folder or a postgresql:// URL. By default $CODEX_TRIO_STORE, or "
    "$CODEX_HOME/codex-trio.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON value.")

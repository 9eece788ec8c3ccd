"""A module for each command.

`--help` imports them all, so each imports Trio, rich and the library only inside its function.
"""

from collections.abc import Callable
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
config_option = click.option(
    "-c",
    "--config",
    metavar="KEY=VALUE",
    multiple=True,
    help="Override a key of config.toml. The value is TOML, or else a string.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON value.")


def not_blank(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    """An unset shell variable must not quietly select the default."""
    if value is not None and not value.strip():
        raise click.BadParameter("it is empty")
    return value


_CONFIGURATION = [
    click.option(
        "-m",
        "--model",
        metavar="NAME",
        callback=not_blank,
        help="The model, in place of the configured one.",
    ),
    click.option(
        "--base-url",
        metavar="URL",
        callback=not_blank,
        help="A server with the Responses API, in place of the configured provider, "
        "$OPENAI_BASE_URL or OpenAI.",
    ),
    click.option(
        "-C",
        "--cd",
        metavar="FOLDER",
        type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
        help="The folder to work in.",
    ),
    config_option,
    click.option(
        "-p",
        "--profile",
        metavar="NAME",
        callback=not_blank,
        help="A profile of the configuration.",
    ),
]


def configuration_options(command: Callable[..., None]) -> Callable[..., None]:
    """The options that choose the model, the folder and the configuration."""
    for option in reversed(_CONFIGURATION):
        command = option(command)
    return command

"""`codex-trio app-server`."""

import gc
import logging
import os

import click

from . import config_option, store_option

#: Python's own threshold has it walk the same live turns again and again when many run at once.
YOUNG_OBJECTS = 10_000


@click.command("app-server")
@config_option
@click.option(
    "--listen",
    type=click.Choice(["stdio://"]),
    expose_value=False,
    help="The transport. There is only this one.",
)
@store_option
@click.pass_context
def app_server(context: click.Context, config: tuple[str, ...], store: str | None) -> None:
    """Serve Codex's app-server protocol on stdin and stdout.

    Clients of `codex app-server`, such as the openai-codex SDK, can use this in its place. It ends
    when stdin closes. Settings come from $CODEX_HOME/config.toml.
    """
    gc.disable()  # What the imports make lives for ever, so no collection need ever look at it.
    from trio.lowlevel import FdStream

    from ...app_server import serve
    from ..hosting import host
    from ..storage import store_at

    gc.freeze()
    gc.set_threshold(YOUNG_OBJECTS)
    gc.enable()
    overrides = (*context.find_root().params["config"], *config)

    async def main() -> int:
        async with FdStream(os.dup(0)) as stdin, FdStream(os.dup(1)) as stdout:
            await serve(stdin, stdout, store=store_at(store), overrides=overrides)
        return 0

    logging.basicConfig(level=logging.ERROR)
    host(main)

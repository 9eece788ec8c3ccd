"""`codex-trio threads`."""

import click

from . import json_option, store_option


@click.group()
def threads() -> None:
    """List, show and delete stored threads."""


@threads.command("list")
@click.option(
    "--limit", type=click.IntRange(1), metavar="N", default=20, help="How many. By default 20."
)
@store_option
@json_option
def list_threads(limit: int, store: str | None, as_json: bool) -> None:
    """List threads, the most recently written first."""
    from .. import hosting, storage, stored

    hosting.host(lambda: stored.list_threads(storage.store_at(store), limit, as_json=as_json))


@threads.command()
@click.argument("id")
@store_option
@json_option
def show(id: str, store: str | None, as_json: bool) -> None:
    """Print a thread's turns. It may be open elsewhere."""
    from .. import hosting, storage, stored

    hosting.host(lambda: stored.show_thread(storage.store_at(store), id, as_json=as_json))


@threads.command()
@click.argument("id")
@store_option
@json_option
def delete(id: str, store: str | None, as_json: bool) -> None:
    """Delete a thread for good, unless it is open."""
    from .. import hosting, storage, stored

    hosting.host(lambda: stored.delete_thread(storage.store_at(store), id, as_json=as_json))

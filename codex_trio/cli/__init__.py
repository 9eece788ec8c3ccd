"""The `codex-trio` program."""

import importlib
import signal

import click

from .status import killed_by

#: Each is a module of `commands` that defines a click command of the same name.
COMMANDS = [
    "run",
    "review",
    "threads",
    "app-server",
    "demo",
    "check",
    "replay",
    "litmus",
    "verify",
]


class _Program(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        name = cmd_name.replace("-", "_")
        module = importlib.import_module(f".commands.{name}", __name__)
        command: click.Command = getattr(module, name)
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # click would report it as a failure.
            ctx.exit(killed_by(signal.SIGINT))


@click.group(cls=_Program, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="codex-trio")
@click.option("-c", "--config", multiple=True, hidden=True)  # Where Codex's SDK puts it.
@click.pass_context
def main(context: click.Context, config: tuple[str, ...]) -> None:
    """Run agent turns that can be steered, stopped and resumed.

    `codex-trio demo` shows how, and needs no API key.
    """
    if config and context.invoked_subcommand != "app-server":
        raise click.UsageError("give --config after the command")

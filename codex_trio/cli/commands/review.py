"""`codex-trio review`."""

from typing import Any

import click

from . import configuration_options, not_blank, store_option, trace_option


@click.command()
@click.argument("instructions", required=False, callback=not_blank)
@click.option("--uncommitted", is_flag=True, help="Staged, unstaged and new files. The default.")
@click.option(
    "--base", metavar="BRANCH", callback=not_blank, help="What has changed since leaving BRANCH."
)
@click.option("--commit", metavar="SHA", callback=not_blank, help="What one commit changed.")
@configuration_options
@store_option
@click.option("--json", "as_json", is_flag=True, help="Print the findings as one JSON object.")
@trace_option
def review(
    instructions: str | None,
    uncommitted: bool,
    base: str | None,
    commit: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Review a change in a git repository.

    INSTRUCTIONS can describe anything else to review. The reviewer can read, but not write. Its
    findings go to stdout and everything else to stderr.
    """
    from ... import review as targets
    from ..choices import Choices
    from ..hosting import host
    from ..reviewing import run_review

    if sum(map(bool, (instructions, uncommitted, base, commit))) > 1:
        raise click.UsageError("give only one of INSTRUCTIONS, --uncommitted, --base and --commit")
    target: targets.ReviewTarget = targets.UncommittedChanges()
    if base:
        target = targets.BaseBranch(base)
    elif commit:
        target = targets.Commit(commit)
    elif instructions:
        target = targets.Custom(instructions)
    choices = Choices(**flags, is_for_review=True)
    host(lambda: run_review(choices, target, as_json=as_json))

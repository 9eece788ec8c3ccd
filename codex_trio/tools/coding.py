"""The built-in tools of a coding agent."""

import os
from collections.abc import Iterable, Mapping

from ..policy import DEFAULT_ENVIRONMENT, EnvironmentPolicy
from ..ports import Tool
from .rule_files import RuleFiles


def coding_tools(
    *,
    env: Mapping[str, str] | None = None,
    environment: EnvironmentPolicy = DEFAULT_ENVIRONMENT,
    rules: RuleFiles | None = None,
    unreadable: Iterable[str | os.PathLike[str]] = (),
    allow_login_shell: bool = True,
    codex_home: str | os.PathLike[str] | None = None,
) -> list[Tool]:
    """The tools with which a model works on this machine, within its thread's `sandbox`.

    Commands inherit the host's variables that `environment` selects, by default a few harmless
    ones; `env` adds others. `rules` allow, ask before or forbid commands by their first words.
    The paths in `unreadable` are hidden in every mode, so no command may then leave the sandbox.
    `codex_home` is hidden as `$CODEX_HOME` is.
    """
    if os.name != "posix":
        raise NotImplementedError("coding_tools() needs a POSIX system, such as Linux or macOS")
    # Hosts with only function tools never import these.
    from .apply_patch import ApplyPatch
    from .exec_command import ExecCommand
    from .permissions import Permissions
    from .questions import request_user_input
    from .request_permissions import RequestPermissions
    from .update_plan import update_plan
    from .view_image import ViewImage
    from .write_stdin import WriteStdin

    rules = rules or RuleFiles([])
    permissions = Permissions(unreadable, rules, codex_home)
    patches = ApplyPatch(permissions)
    return [
        ExecCommand(
            permissions,
            rules,
            patches,
            env=env or {},
            environment=environment,
            allow_login_shell=allow_login_shell,
        ),
        WriteStdin(),
        patches,
        ViewImage(permissions),
        update_plan,
        request_user_input(),
        RequestPermissions(permissions),
    ]

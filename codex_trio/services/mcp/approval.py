"""Which calls need a yes. A tool's hints are its server's own claims."""

from collections.abc import Mapping

from ...protocol.settings import Settings
from .servers import ApprovalMode


def is_unattended(settings: Settings) -> bool:
    """The user has said that anything may run, with no questions."""
    has_full_access = settings.sandbox_policy.mode == "danger-full-access"
    return has_full_access and settings.approval_policy == "never"


def is_known_read_only(mode: ApprovalMode | None, hints: Mapping[str, object]) -> bool:
    claims_so = hints.get("readOnlyHint") is True and hints.get("destructiveHint") is not True
    return claims_so and mode in ("auto", "writes")


def needs_approval(
    mode: ApprovalMode | None, hints: Mapping[str, object], settings: Settings
) -> bool:
    if mode == "prompt":
        return True
    if mode == "approve" or is_unattended(settings) or is_known_read_only(mode, hints):
        return False
    is_harmless = hints.get("destructiveHint") is False and hints.get("openWorldHint") is False
    return not (mode == "auto" and is_harmless)

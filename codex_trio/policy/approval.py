"""What needs approval."""

from ..protocol.settings import Settings


def command_needs_approval(settings: Settings) -> bool:
    """Nothing confines a command, so it asks unless the host waived both sandbox and questions."""
    unconfined = settings.sandbox_policy.mode in ("danger-full-access", "external-sandbox")
    return not (unconfined and settings.approval_policy == "never")

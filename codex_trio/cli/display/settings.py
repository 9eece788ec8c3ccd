"""A thread's settings, in words."""

from attrs import asdict

from ... import Granular, Settings


def is_confined(settings: Settings) -> bool:
    return settings.sandbox_policy.mode in ("read-only", "workspace-write")


def sandbox_of(settings: Settings) -> str:
    policy = settings.sandbox_policy
    if not is_confined(settings):
        return policy.mode
    roots = [f"also writes {root}" for root in policy.writable_roots]
    return ", ".join([policy.mode, *roots, "network" if policy.network_access else "no network"])


def approvals_of(settings: Settings) -> str:
    if not isinstance(policy := settings.approval_policy, Granular):
        return policy
    asked = [kind for kind, is_asked in asdict(policy).items() if is_asked]
    return f"granular ({', '.join(asked) or 'none'})"


def safety(settings: Settings) -> str:
    return f"Sandbox: {sandbox_of(settings)} · Approvals: {approvals_of(settings)}"

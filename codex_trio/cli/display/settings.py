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
    policy = settings.approval_policy
    is_guarded = settings.approvals_reviewer == "auto_review" and policy not in (
        "untrusted",
        "never",
    )
    by = ", answered by the guardian" if is_guarded else ""
    if not isinstance(policy, Granular):
        return f"{policy}{by}"
    asked = [kind for kind, is_asked in asdict(policy).items() if is_asked]
    return f"granular ({', '.join(asked) or 'none'}){by}"


def safety(settings: Settings) -> str:
    return f"Sandbox: {sandbox_of(settings)} · Approvals: {approvals_of(settings)}"

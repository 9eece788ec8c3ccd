"""The connection pool that an engine's threads share."""

import functools
import importlib

import httpx2
import trio

from ..ports import Resources
from .failures import Failure

# Every request scans the idle connections, so keeping more of them costs more than it saves.
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=30)

# httpx2 would import these on the event loop, during its first request.
_LAZY_IMPORTS = ("httpcore2._backends.trio", "encodings.idna")


async def shared_client(resources: Resources, *, direct: bool) -> httpx2.AsyncClient:
    """The engine's client. A `direct` one ignores any proxy that the environment names."""
    create = functools.partial(trio.to_thread.run_sync, _build_client, direct)
    return await resources.get((__name__, direct), create)


def _build_client(direct: bool) -> httpx2.AsyncClient:
    for name in _LAZY_IMPORTS:
        importlib.import_module(name)
    try:
        context = httpx2.create_ssl_context()
        transport = httpx2.AsyncHTTPTransport(verify=context, limits=_LIMITS) if direct else None
        return httpx2.AsyncClient(verify=context, limits=_LIMITS, transport=transport)
    except (OSError, ValueError, ImportError, httpx2.InvalidURL) as error:
        fix = "check SSL_CERT_FILE and the proxy variables"
        raise Failure("cannot be reached", "http_connection_failed", fix, 0, str(error)) from None

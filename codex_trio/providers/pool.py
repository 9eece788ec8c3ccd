"""The connection pool that an engine's threads share."""

import functools
import importlib
import sys
import urllib.request

import httpx2
import trio

from ..ports import Resources
from .failures import Failure

MAX_IDLE_CONNECTIONS, IDLE_SECONDS = 100, 30


async def shared_client(resources: Resources, *, direct: bool) -> httpx2.AsyncClient:
    """The engine's client. A `direct` one ignores any proxy that the environment names."""
    create = functools.partial(trio.to_thread.run_sync, _build_client, direct)
    return await resources.get((__name__, direct), create)


def _build_client(direct: bool) -> httpx2.AsyncClient:
    """Runs off the event loop, and so imports all that a request would."""
    importlib.import_module("encodings.idna")
    try:
        return _curl_client(direct) if sys.platform == "linux" else _portable_client(direct)
    except (OSError, ValueError, ImportError, httpx2.InvalidURL) as error:
        fix = "check SSL_CERT_FILE and the proxy variables"
        # A password with a "#" or "/" in it is taken for a port, which the error would quote.
        detail = "an address is not valid" if isinstance(error, httpx2.InvalidURL) else str(error)
        raise Failure("cannot be reached", "http_connection_failed", fix, 0, detail) from None


def _curl_client(direct: bool) -> httpx2.AsyncClient:
    from .curl import CurlTransport

    proxies = {} if direct else urllib.request.getproxies()
    transport = CurlTransport(proxies, max_idle=MAX_IDLE_CONNECTIONS, idle_seconds=IDLE_SECONDS)
    return httpx2.AsyncClient(transport=transport)


def _portable_client(direct: bool) -> httpx2.AsyncClient:
    importlib.import_module("httpcore2._backends.trio")
    limits = httpx2.Limits(
        max_connections=None,
        max_keepalive_connections=MAX_IDLE_CONNECTIONS,
        keepalive_expiry=IDLE_SECONDS,
    )
    return httpx2.AsyncClient(
        verify=httpx2.create_ssl_context(), limits=limits, trust_env=not direct
    )

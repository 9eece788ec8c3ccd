"""The proxy and certificate variables, as options of libcurl's.

Their values are given as bytes, since pycurl refuses a string that is not ASCII.
"""

import os
import ssl
from collections.abc import Mapping
from typing import TypeAlias

import httpx2
import pycurl

Options: TypeAlias = dict[int, bytes | None]


def proxy_options(proxies: Mapping[str, str], url: httpx2.URL) -> Options:
    """`proxies` is as `urllib.request.getproxies` gives it."""
    if not (proxy := proxies.get(url.scheme) or proxies.get("all")):
        return {pycurl.PROXY: b""}
    # libcurl matches domains and networks, but knows no scheme, port or star beside a name.
    scheme, port = f"{url.scheme}://", f":{url.port or (443 if url.scheme == 'https' else 80)}"
    hosts = [
        entry.removeprefix(scheme).removeprefix("*.").removesuffix(port).strip("[]")
        for entry in proxies.get("no", "").replace(",", " ").split()
    ]
    exempt = "*" if "*" in hosts else ",".join(hosts)
    return {pycurl.PROXY: os.fsencode(proxy), pycurl.NOPROXY: os.fsencode(exempt)}


def trust_options(environment: Mapping[str, str]) -> Options:
    """libcurl caches a file of certificates only if it has no folder."""
    file = environment.get("SSL_CERT_FILE")
    folder = None if file else environment.get("SSL_CERT_DIR")
    if file or folder:
        paths = {pycurl.CAINFO: file, pycurl.CAPATH: folder}
    else:  # pycurl finds the system's for a server, but not for a proxy.
        paths, system = {}, ssl.get_default_verify_paths()
        file, folder = system.cafile, system.capath
    paths |= {pycurl.PROXY_CAINFO: file, pycurl.PROXY_CAPATH: folder}
    return {option: os.fsencode(path) if path else None for option, path in paths.items()}

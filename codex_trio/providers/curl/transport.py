"""An httpx2 request as a libcurl transfer, and the transfer as an httpx2 response."""

import os
import ssl
from collections.abc import Mapping
from typing import Self

import httpx2
import pycurl
import trio

from .environment import proxy_options, trust_options
from .multi import Multi, Transfer

_OPTIONS = {
    pycurl.HTTP_VERSION: pycurl.CURL_HTTP_VERSION_1_1,  # So that stopping a request hangs up.
    pycurl.NOSIGNAL: 1,
    pycurl.BUFFERSIZE: 2**16,
}

_E_SOCKS = 97  # CURLE_PROXY, for which pycurl has no name.
_UNTRUSTED = (pycurl.E_PEER_FAILED_VERIFICATION, pycurl.E_SSL_CACERT_BADFILE)
_ERRORS: Mapping[int, type[httpx2.TransportError]] = {
    **dict.fromkeys(_UNTRUSTED, httpx2.ConnectError),
    pycurl.E_OPERATION_TIMEDOUT: httpx2.ConnectTimeout,
    pycurl.E_COULDNT_RESOLVE_HOST: httpx2.ConnectError,
    pycurl.E_SSL_CONNECT_ERROR: httpx2.ConnectError,
    _E_SOCKS: httpx2.ProxyError,
}


class CurlTransport(httpx2.AsyncBaseTransport):
    """Sends POSTs whose body is in memory. `proxies` is as `urllib.request.getproxies` gives it."""

    def __init__(self, proxies: Mapping[str, str], *, max_idle: int, idle_seconds: int) -> None:
        self._multi = Multi(max_idle)
        self._proxies = proxies
        self._options = {**_OPTIONS, **trust_options(os.environ), pycurl.MAXAGE_CONN: idle_seconds}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        await trio.lowlevel.checkpoint_if_cancelled()
        reply = _Reply(self._multi, self._handle_for(request))
        try:
            self._multi.start(reply)
            return await reply.response()
        except BaseException:
            self._multi.stop(reply)
            raise

    async def aclose(self) -> None:
        await self._multi.aclose()

    def _handle_for(self, request: httpx2.Request) -> pycurl.Curl:
        curl = pycurl.Curl()
        for option, value in (self._options | proxy_options(self._proxies, request.url)).items():
            curl.setopt(option, value)
        curl.setopt(pycurl.URL, str(request.url))
        curl.setopt(pycurl.POSTFIELDS, request.content)
        # To libcurl, "name:" takes away a header of its own, and "name;" is an empty one.
        headers = [name + (b": " + text if text else b";") for name, text in request.headers.raw]
        curl.setopt(pycurl.HTTPHEADER, [*headers, b"Expect:"])
        seconds = request.extensions["timeout"]["connect"]
        curl.setopt(pycurl.CONNECTTIMEOUT_MS, max(1, int(min(seconds * 1000, 2**31 - 1))))
        return curl


class _Reply(Transfer, httpx2.AsyncByteStream):
    """Yields in one piece all that has arrived, however many chunks it was sent in."""

    def __init__(self, multi: Multi, curl: pycurl.Curl) -> None:
        super().__init__(curl)
        self._multi = multi
        self._head: list[bytes] = []
        self._is_head_whole = False
        self._chunks: list[bytes] = []
        curl.setopt(pycurl.HEADERFUNCTION, self._take_line)
        curl.setopt(pycurl.WRITEFUNCTION, self._take_chunk)

    def _take_line(self, line: bytes) -> None:
        """The head of a proxy's tunnel, or an interim one, may come before the response's own."""
        if line.startswith(b"HTTP/"):
            self._head, self._is_head_whole = [], False
        elif line.isspace():
            self._is_head_whole = True
            self.announce()
        elif not self._is_head_whole:
            self._head.append(line)

    def _take_chunk(self, chunk: bytes) -> None:
        self._chunks.append(chunk)
        if not self.has_news:
            self.announce()

    async def response(self) -> httpx2.Response:
        info = self.curl.getinfo
        while not (self._is_head_whole and (status := info(pycurl.RESPONSE_CODE)) >= 200):
            if self.ending is not None:
                raise self._error(*self.ending)
            await self._multi.wait(self)
        fields = (line.partition(b":") for line in self._head)
        headers = [(name, text.strip()) for name, _, text in fields]
        return httpx2.Response(status, headers=headers, stream=self)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        while not self._chunks:
            if self.ending is not None:
                raise self._error(*self.ending) if self.ending[0] else StopAsyncIteration
            await self._multi.wait(self)
        chunks, self._chunks = self._chunks, []
        return b"".join(chunks)

    async def aclose(self) -> None:
        self._multi.stop(self)

    def _error(self, code: int, text: str) -> httpx2.TransportError:
        info = self.curl.getinfo
        if info(pycurl.HTTP_CONNECTCODE) >= 300:
            return httpx2.ProxyError(text)
        if code == pycurl.E_COULDNT_CONNECT and (errno := info(pycurl.OS_ERRNO)):
            kind = httpx2.ProxyError if info(pycurl.USED_PROXY) else httpx2.ConnectError
            return kind(str(OSError(errno, os.strerror(errno))))
        if code in (pycurl.E_COULDNT_CONNECT, pycurl.E_COULDNT_RESOLVE_PROXY):
            # libcurl's text would quote the address, with any password in it.
            return httpx2.ProxyError("its address is not valid, or its name is not known")
        error = _ERRORS.get(code, httpx2.ReadError)(text)
        if code in _UNTRUSTED:
            error.__cause__ = ssl.SSLCertVerificationError(ssl.SSL_ERROR_SSL, text)
        return error

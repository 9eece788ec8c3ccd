"""libcurl's transfers on Trio's loop.

libcurl names the sockets and the deadline that it is waiting for. The sockets go into one epoll
object, which Trio can wait on in turn. There is no background task: of the tasks that wait for a
transfer, one drives them all, and wakes another when it stops.
"""

import math
import select
from collections.abc import Callable

import pycurl
import trio

_EPOLL_EVENTS = {
    pycurl.POLL_NONE: 0,
    pycurl.POLL_IN: select.EPOLLIN,
    pycurl.POLL_OUT: select.EPOLLOUT,
    pycurl.POLL_INOUT: select.EPOLLIN | select.EPOLLOUT,
}


class Transfer:
    """What has arrived for one request. `ending` is libcurl's error code, or 0, and its text."""

    def __init__(self, curl: pycurl.Curl) -> None:
        self.curl = curl
        self.ending: tuple[int, str] | None = None
        self.has_news = False
        self.wake: Callable[[], object] | None = None

    def announce(self) -> None:
        self.has_news = True
        if self.wake is not None:
            self.wake()


class Multi:
    """A pool of connections, and the transfers that are using them."""

    def __init__(self, max_idle: int) -> None:
        self._max_idle = max_idle
        self._multi = pycurl.CurlMulti()
        self._multi.setopt(pycurl.M_SOCKETFUNCTION, self._watch)
        self._multi.setopt(pycurl.M_TIMERFUNCTION, self._set_timer)
        self._epoll = select.epoll()
        self._watched: set[int] = set()
        self._transfers: dict[pycurl.Curl, Transfer] = {}
        self._waiting: dict[Transfer, None] = {}
        self._driver: trio.CancelScope | None = None
        self._deadline = math.inf

    @trio.lowlevel.enable_ki_protection
    def start(self, transfer: Transfer) -> None:
        """On a connection that is open already, this sends the request."""
        self._transfers[transfer.curl] = transfer
        self._size_pool()
        self._multi.add_handle(transfer.curl)
        self._act(pycurl.SOCKET_TIMEOUT)

    @trio.lowlevel.enable_ki_protection
    def stop(self, transfer: Transfer) -> None:
        """If the transfer has not ended, this closes its connection."""
        if self._transfers.pop(transfer.curl, None):
            self._multi.remove_handle(transfer.curl)
            self._size_pool()
            transfer.curl.close()

    @trio.lowlevel.enable_ki_protection
    async def wait(self, transfer: Transfer) -> None:
        """Wait until there may be news of `transfer`."""
        transfer.has_news = False
        self._waiting[transfer] = None
        try:
            if self._driver is not None:
                transfer.wake = (news := trio.Event()).set
                await news.wait()
            while not transfer.has_news:
                await self._drive(transfer)
        finally:
            del self._waiting[transfer]
            transfer.wake = None
            if self._driver is None and self._waiting:
                next(iter(self._waiting)).announce()

    async def aclose(self) -> None:
        for transfer in list(self._transfers.values()):
            self.stop(transfer)
        self._multi.setopt(pycurl.M_TIMERFUNCTION, None)  # That one needs Trio's thread.
        with self._epoll:
            await trio.to_thread.run_sync(self._multi.close)  # It waits for any name lookup.

    async def _drive(self, own: Transfer) -> None:
        try:
            with trio.CancelScope(deadline=self._deadline) as self._driver:
                own.wake = self._driver.cancel
                await trio.lowlevel.wait_readable(self._epoll.fileno())
        finally:
            self._driver = own.wake = None
        for descriptor, _ in self._epoll.poll(0, len(self._watched) + 1):
            self._act(descriptor)
        if self._deadline != math.inf and self._deadline <= trio.current_time():
            self._act(pycurl.SOCKET_TIMEOUT)

    def _act(self, descriptor: int) -> None:
        if descriptor == pycurl.SOCKET_TIMEOUT:
            self._deadline = math.inf
        _, running = self._multi.socket_action(descriptor, 0)
        if running < len(self._transfers):
            _, succeeded, failed = self._multi.info_read()
            for curl, code, text in [*((curl, 0, "") for curl in succeeded), *failed]:
                self._transfers[curl].ending = code, text
                self._transfers[curl].announce()

    def _size_pool(self) -> None:
        """libcurl's limit counts the connections that are in use too."""
        self._multi.setopt(pycurl.M_MAXCONNECTS, len(self._transfers) + self._max_idle)

    def _watch(self, what: int, descriptor: int, *_: object) -> None:
        if what == pycurl.POLL_REMOVE:
            self._watched.remove(descriptor)
            self._epoll.unregister(descriptor)
        elif descriptor in self._watched:
            self._epoll.modify(descriptor, _EPOLL_EVENTS[what])
        else:
            self._watched.add(descriptor)
            self._epoll.register(descriptor, _EPOLL_EVENTS[what])

    def _set_timer(self, milliseconds: int) -> None:
        self._deadline = math.inf if milliseconds < 0 else trio.current_time() + milliseconds / 1000
        if self._driver is not None:
            self._driver.deadline = self._deadline

"""The sandbox's system call filter: what namespaces and mounts leave open.

A Unix socket can be reached through a read-only mount, and a daemon such as Docker's would do
anything for its caller. A filter cannot read an address, so there are no Unix sockets at all, other
than connected pairs.
"""

import errno
import struct

_CALLS = ("socket", "socketpair", "clone", "unshare", "add_key", "request_key", "keyctl")
#: For each processor, its `AUDIT_ARCH` and the numbers of `_CALLS`. Both are little-endian.
MACHINES = {
    "x86_64": (0xC000003E, (41, 53, 56, 272, 248, 249, 250)),
    "aarch64": (0xC00000B7, (198, 199, 220, 97, 217, 218, 219)),
}
_IO_URING_SETUP, _CLONE3 = 425, 435
_X32_CALLS = 0x40000000

_AF_INET, _AF_INET6, _AF_NETLINK = 2, 10, 16
_SOCK_STREAM, _SOCK_SEQPACKET, _SOCK_TYPE_MASK = 1, 5, 0xF
_CLONE_NEWUSER = 0x10000000

# Classic BPF, over `struct seccomp_data`.
_LOAD, _AND, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x54, 0x15, 0x45, 0x06
_NUMBER, _ARCH, _FIRST_ARGUMENT, _SECOND_ARGUMENT = 0, 4, 16, 24


def _step(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("<HBBI", code, skip_if_true, skip_if_false, value)


_ALLOW = _step(_RETURN, 0x7FFF0000)
_DENY = _step(_RETURN, 0x50000 | errno.EPERM)
_PRETEND_MISSING = _step(_RETURN, 0x50000 | errno.ENOSYS)  # Programs then use an older call.
_KILL = _step(_RETURN, 0x80000000)


def _when(test: int, value: int, *steps: bytes) -> bytes:
    body = b"".join(steps)
    return _step(test, value, skip_if_false=len(body) // len(_ALLOW)) + body


def _only(*values: int) -> bytes:
    return b"".join(_when(_IF_EQUAL, value, _ALLOW) for value in values) + _DENY


def seccomp_filter(machine: str) -> bytes:
    arch, numbers = MACHINES[machine]
    socket, socketpair, clone, unshare, *keyring = numbers
    first_argument = _step(_LOAD, _FIRST_ARGUMENT)
    # A new user namespace would come with every capability.
    no_new_user = first_argument + _when(_IF_ANY_BIT, _CLONE_NEWUSER, _DENY) + _ALLOW
    socket_type = _step(_LOAD, _SECOND_ARGUMENT) + _step(_AND, _SOCK_TYPE_MASK)
    by_number = {
        socket: first_argument + _only(_AF_INET, _AF_INET6, _AF_NETLINK),
        # One end of a datagram pair could still send to any address.
        socketpair: socket_type + _only(_SOCK_STREAM, _SOCK_SEQPACKET),
        clone: no_new_user,
        unshare: no_new_user,
        **dict.fromkeys(keyring, _DENY),
        # These take their arguments from memory, where a filter cannot look.
        _CLONE3: _PRETEND_MISSING,
        _IO_URING_SETUP: _PRETEND_MISSING,
    }
    return b"".join(
        [
            # Other calling conventions number their calls differently.
            _step(_LOAD, _ARCH) + _step(_IF_EQUAL, arch, skip_if_true=1) + _KILL,
            _step(_LOAD, _NUMBER) + _when(_IF_ANY_BIT, _X32_CALLS, _PRETEND_MISSING),
            *(_when(_IF_EQUAL, number, steps) for number, steps in by_number.items()),
            _ALLOW,
        ]
    )

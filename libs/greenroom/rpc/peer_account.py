"""Finds the OS account at the other end of a loopback connection, through Linux's sock_diag(7)."""

import errno
import functools
import ipaddress
import os
import socket
import struct
import sys
from collections.abc import Iterable

from greenroom.core.errors import Forbidden

Address = tuple[str, int]

NETLINK_SOCK_DIAG, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, TCP_ESTABLISHED = 4, 20, 1, 1
UNSUPPORTED = (errno.EAFNOSUPPORT, errno.EPROTONOSUPPORT, errno.EOPNOTSUPP, errno.EPERM, errno.EACCES)
ANY_STATE, NO_COOKIE = 2**32 - 1, b"\xff" * 8
HEADER = struct.Struct("=IHHII")  # nlmsghdr
QUERY = struct.Struct("=BBxxI36sI8s")  # inet_diag_req_v2
ENDS = struct.Struct("!HH16s16s")  # the ports and addresses of inet_diag_sockid
ANSWER = struct.Struct("=xB62xI")  # the state and the uid of inet_diag_msg


def require_own_account(peer: Address, listeners: Iterable[Address]) -> None:
    """Raises unless this process's account holds the connection from `peer` to one of `listeners`.

    Where the system cannot tell, every account is let in.
    """
    if can_tell_accounts() and all(account_of(peer, listener) != os.geteuid() for listener in listeners):
        raise Forbidden(
            "this mesh is for the account that started it; its owner lets others in with GREENROOM_ADMIN_TOKEN"
        )


@functools.cache
def can_tell_accounts() -> bool:
    """Whether sock_diag works here. Other systems lack it, and so do some sandboxes that emulate Linux."""
    if sys.platform != "linux":
        return False
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as client:
        try:
            return account_of(client.getsockname(), server.getsockname()) == os.geteuid()
        except OSError as error:
            if error.errno not in UNSUPPORTED:
                raise
            return False


def account_of(peer: Address, listener: Address) -> int | None:
    """The uid that owns the socket at `peer`, or None if it is closed: the kernel reports closed sockets as root's."""
    source, target = ipaddress.ip_address(peer[0]), ipaddress.ip_address(listener[0])
    family = socket.AF_INET if source.version == 4 else socket.AF_INET6
    ends = ENDS.pack(peer[1], listener[1], source.packed, target.packed)
    query = QUERY.pack(family, socket.IPPROTO_TCP, ANY_STATE, ends, 0, NO_COOKIE)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, NETLINK_SOCK_DIAG) as kernel:
        kernel.send(HEADER.pack(HEADER.size + len(query), SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, 0, 0) + query)
        answer = kernel.recv(4096)
    if HEADER.unpack_from(answer)[1] != SOCK_DIAG_BY_FAMILY:  # an error: there is no such socket
        return None
    state, uid = ANSWER.unpack_from(answer, HEADER.size)
    return int(uid) if state == TCP_ESTABLISHED else None

"""Finds which Unix account is at the other end of a TCP connection within this machine."""

from __future__ import annotations

import socket
import struct
import subprocess
import sys
from contextlib import suppress
from typing import Any

_SOCK_DIAG, _BY_FAMILY, _REQUEST = 4, 20, 1  # of netlink
_ANY = 0xFFFFFFFF
_UID_AND_INODE = 80  # where a reply has them


def is_account(uid: int, peer: tuple[Any, ...], own: tuple[Any, ...]) -> bool:
    """`peer` and `own` are the connection's addresses. One from another machine is nobody's."""
    with suppress(OSError, struct.error, subprocess.SubprocessError):
        return _uid_on_linux(peer, own) == uid if sys.platform == "linux" else _lsof(uid, peer, own)
    return False


def _uid_on_linux(peer: tuple[Any, ...], own: tuple[Any, ...]) -> int | None:
    family = socket.AF_INET6 if ":" in peer[0] else socket.AF_INET
    hosts = (socket.inet_pton(family, address[0]) for address in (peer, own))
    query = struct.pack("=BBxxI", family, socket.IPPROTO_TCP, _ANY)
    query += struct.pack("!HH16s16s", peer[1], own[1], *hosts) + struct.pack("=III", 0, _ANY, _ANY)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _SOCK_DIAG) as kernel:
        kernel.send(struct.pack("=IHHII", 16 + len(query), _BY_FAMILY, _REQUEST, 0, 0) + query)
        reply = kernel.recv(4096)
    if struct.unpack_from("=H", reply, 4)[0] != _BY_FAMILY:
        return None
    uid, inode = struct.unpack_from("=II", reply, _UID_AND_INODE)
    # A closed socket passes for root's. Failing a match, the kernel offers a listener on that port.
    is_connected = struct.unpack_from("!H", reply, 22)[0] == own[1]
    return int(uid) if inode and is_connected else None


def _lsof(uid: int, peer: tuple[Any, ...], own: tuple[Any, ...]) -> bool:
    command = "/usr/sbin/lsof", "-nP", "-Fn", "-a", f"-u{uid}", f"-iTCP:{peer[1]}"
    listed = subprocess.run(command, capture_output=True, text=True, timeout=5, check=False).stdout
    return f"n{peer[0]}:{peer[1]}->{own[0]}:{own[1]}" in listed.translate({91: "", 93: ""}).split()

"""Which of a Linux machine's network interfaces reaches the other nodes."""

import ipaddress
import socket
from contextlib import suppress
from pathlib import Path


def interface_towards(host: str) -> str | None:
    """By the routing table. Nothing is sent. None if it cannot be told."""
    with suppress(OSError):
        address = ipaddress.IPv4Address(socket.gethostbyname(host))
        if address.is_loopback and host in ("localhost", str(address)):
            return "lo"
        # A name that points at loopback is this node's own. Others come in by the default route.
        return _routed(0 if address.is_loopback else int.from_bytes(address.packed, "little"))
    return None


def _routed(address: int) -> str | None:
    routes = []
    for line in Path("/proc/net/route").read_text().splitlines()[1:]:
        name, destination, _, _, _, _, metric, mask, *_ = line.split()
        if address & int(mask, 16) == int(destination, 16):
            routes.append((-int(mask, 16).bit_count(), int(metric), name))
    return min(routes)[2] if routes else None

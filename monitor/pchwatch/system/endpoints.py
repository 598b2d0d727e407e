"""Files and sockets that need more care than `open` gives."""

import os
from typing import BinaryIO


def open_without_waiting(path: str) -> BinaryIO:
    """A plain `open` of a named pipe waits for its writer."""
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))


def is_listening(address: int | str) -> bool:
    """At a loopback port, or at the path of a Unix socket."""
    import socket

    try:
        with socket.socket(socket.AF_INET if isinstance(address, int) else socket.AF_UNIX) as probe:
            probe.settimeout(1)
            probe.connect(("127.0.0.1", address) if isinstance(address, int) else address)
    except (OSError, OverflowError):
        return False
    return True

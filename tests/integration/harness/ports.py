"""Loopback ports that stay ours while a server restarts.

A port from the ephemeral range could go to any outgoing connection in the meantime, so these lie
below it. Concurrent runs keep apart by each binding an abstract Unix socket named after the port,
which the kernel releases however the run ends.
"""

import os
import random
import socket
from pathlib import Path

HOST = os.environ.get("OXBRIDGE_TEST_HOST", "127.0.0.1")  # set only in a private network namespace
LOWEST_PORT = 12000

_claims: list[socket.socket] = []


def free_port() -> int:
    """A port that nothing listens on, reserved until this process exits."""
    first_ephemeral = int(Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()[0])
    candidates = range(LOWEST_PORT, first_ephemeral)
    for port in random.SystemRandom().sample(candidates, min(len(candidates), 200)):
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0oxbridge-test-port-{port}")
            with socket.socket() as probe:
                probe.bind((HOST, port))
        except OSError:
            claim.close()
            continue
        _claims.append(claim)
        return port
    raise RuntimeError(f"no free port from {LOWEST_PORT} to the ephemeral ones, {first_ephemeral}")


def port_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0

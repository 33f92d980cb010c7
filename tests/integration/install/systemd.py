"""What the tests need of systemd's part, since they cannot count on it being the init."""

import select
import socket
import uuid

from harness.waiting import DEADLINE_S


class Notifications:
    """The socket that a service of Type=notify reports to; `env` tells a process of it."""

    def __init__(self):
        name = f"oxbridge-test-{uuid.uuid4()}"
        self.env = {"NOTIFY_SOCKET": f"@{name}"}
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind(f"\0{name}")
        self.socket.settimeout(DEADLINE_S)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def next(self) -> dict[str, str]:
        return dict(line.split("=", 1) for line in self.socket.recv(4096).decode().splitlines())

    def wait_for_readiness(self) -> None:
        while "READY" not in self.next():
            pass

    def pending(self) -> list[dict[str, str]]:
        received = []
        while select.select([self.socket], [], [], 0)[0]:
            received.append(self.next())
        return received

"""Bare HTTP/2 frames, for doing what no gRPC library would."""

import socket
import struct

from .ports import HOST
from .waiting import DEADLINE_S

DATA, HEADERS, _, RST_STREAM, SETTINGS, _, PING, GOAWAY, WINDOW_UPDATE, CONTINUATION = range(10)
END_STREAM = ACK = 1
END_HEADERS = 4
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"


def frame(kind, flags, stream, payload=b""):
    return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload


def text(value: bytes) -> bytes:
    """An HPACK string."""
    if len(value) < 127:
        return bytes([len(value)]) + value
    prefix, rest = [127], len(value) - 127
    while rest >= 128:
        prefix.append(rest % 128 + 128)
        rest //= 128
    return bytes([*prefix, rest]) + value


def call(stream, method: str, more=b"", flags=END_HEADERS, package="etcdserverpb"):
    """The headers of a gRPC call. `more` is HPACK."""
    fields = {
        ":method": "POST",
        ":scheme": "http",
        ":authority": "x",
        ":path": f"/{package}.{method}",
        "content-type": "application/grpc",
    }
    block = b"".join(b"\0" + text(k.encode()) + text(v.encode()) for k, v in fields.items())
    return frame(HEADERS, flags, stream, block + more)


def messages(stream, *requests, flags=0):
    bodies = (request.SerializeToString() for request in requests)
    return frame(DATA, flags, stream, b"".join(struct.pack(">BI", 0, len(b)) + b for b in bodies))


class Connection:
    def __init__(self, port):
        self.socket = socket.create_connection((HOST, port), DEADLINE_S)
        self.input = self.socket.makefile("rb", 1024)
        self.socket.sendall(PREFACE + frame(SETTINGS, 0, 0))
        self.data = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.input.close()
        self.socket.close()

    def frames(self):
        """Each as its kind, stream and payload, until the server closes the connection."""
        while header := self.input.read(9):
            payload = self.input.read(int.from_bytes(header[:3], "big"))
            yield header[3], int.from_bytes(header[5:], "big"), payload

    def message(self) -> bytes:
        """The next gRPC message, on a connection with one stream."""
        while len(self.data) < (end := 5 + int.from_bytes(self.data[1:5], "big")):
            self.data += next(payload for kind, _, payload in self.frames() if kind == DATA)
        message, self.data = self.data[5:end], self.data[end:]
        return message

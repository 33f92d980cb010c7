"""The stores that tests run over. A new kind is a class and a row in STORES; no test changes."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from .paths import binary
from .process import run


class Record(NamedTuple):
    shard: int
    value: bytes


class Store(ABC):
    """An empty store of one test's own, with `shards` shards."""

    shards = 4

    @property
    @abstractmethod
    def address(self) -> str:
        """What follows `oxbridge serve --store`."""

    def records(self) -> dict[bytes, Record]:
        """Every record by its key. A directory must not be in use."""
        records = {}
        for line in run(binary("tests/dump-store"), self.address).stdout.splitlines():
            shard, *fields = line.split()
            key, value = (b"" if field == "-" else bytes.fromhex(field) for field in fields)
            if not key.endswith(b"/marker/last"):  # which is on every shard
                assert key not in records, f"{key!r} is on two shards"
                records[key] = Record(int(shard), value)
        return records

    @abstractmethod
    def close(self) -> None:
        """Ends the processes that the store started."""


class EmbeddedStore(Store):
    def __init__(self, directory: Path):
        self.directory = directory

    @property
    def address(self) -> str:
        return str(self.directory)

    def disk_bytes(self) -> int:
        total = 0
        for path in self.directory.rglob("*"):
            with contextlib.suppress(FileNotFoundError):  # compaction removes files as we look
                total += path.stat().st_size
        return total

    def close(self) -> None:
        """It lives inside oxbridge, so it has none."""


# Each is given a path, not yet existing, for its files.
STORES: dict[str, Callable[[Path], Store]] = {"embedded": EmbeddedStore}

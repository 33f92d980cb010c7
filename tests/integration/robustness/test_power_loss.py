"""The embedded store after a power cut: each file loses some or all of what was not synced."""

import contextlib
import os
import random
import shutil

import pytest

from harness import EmbeddedStore, Oxbridge, Process, binary, jute
from harness.load import EtcdWriter, ZooKeeperWriter

pytestmark = pytest.mark.heavy
SECTOR = 512


class Machine:
    def __init__(self, directory, seed):
        self.rng, self.notes = random.Random(seed), directory / "notes"
        self.store = EmbeddedStore(directory / "data")
        self.server = Oxbridge(
            self.store, directory / "oxbridge.log", ("zk", "etcd"), checkpoint_bytes=4096
        )
        self.bytes_dropped = self.bytes_overwritten = 0

    def files(self):
        return [path for path in self.store.directory.rglob("*") if path.is_file()]

    def run_until_sync(self, number, writers, honest=True):
        """A disk that is not honest keeps nothing that the logs were given."""
        self.notes.mkdir()
        synced = {path.stat().st_ino: path.stat().st_size for path in self.files()}
        for path in self.files():
            (self.notes / str(path.stat().st_ino)).hardlink_to(path)
            if path.suffix == ".values":
                shutil.copy(path, self.notes / f"{path.stat().st_ino}.copy")
        env = {
            "LD_PRELOAD": str(binary("tests/libpower-loss.so")),
            "ASAN_OPTIONS": "verify_asan_link_order=0",
            "POWER_LOSS_NOTES": str(self.notes),
            "POWER_LOSS_AT": str(number),
        }
        with Process(self.server.argv(), self.server.log, env) as process:
            process.wait_until(lambda: not process.running or self.server.ready(), "oxbridge")
            for writer, port in writers.items():
                writer.start(port)
            assert (process.wait() if writers else process.stop()) in (0, -9)
        for writer in writers:
            writer.stop()
        with contextlib.suppress(FileNotFoundError):
            lines = (self.notes / "synced").read_text().splitlines()
            synced |= dict(map(int, line.split()) for line in lines)
        for path in self.files():
            size = path.stat().st_size
            least = min(synced.get(path.stat().st_ino, 0), size)
            kept = self.rng.choice((least, least, self.rng.randint(least, size)))
            os.truncate(path, kept if honest or path.suffix != ".log" else 0)
            self.bytes_dropped += size - kept
            if (copy := self.notes / f"{path.stat().st_ino}.copy").exists():
                self.lose_sectors(path, copy.read_bytes())
        shutil.rmtree(self.notes)

    def lose_sectors(self, path, synced):
        """Each that has been overwritten since the last sync may be as it was then."""
        data = bytearray(path.read_bytes())
        for start in range(0, min(len(data), len(synced)), SECTOR):
            end = min(start + SECTOR, len(data), len(synced))
            if data[start:end] != synced[start:end] and self.rng.random() < 0.5:
                data[start:end] = synced[start:end]
                self.bytes_overwritten += end - start
        path.write_bytes(data)

    @contextlib.contextmanager
    def running(self):
        self.server.start()
        try:
            yield self.server.ports
        finally:
            self.server.kill()

    def new_writers(self):
        with self.running() as ports:
            return {
                ZooKeeperWriter("z", ports["zk"]): ports["zk"],
                EtcdWriter("e", ports["etcd"]): ports["etcd"],
            }

    def check(self, writers):
        with self.running():
            for writer, port in writers.items():
                writer.check(port)


def test_no_acknowledged_write_is_lost(tmp_path, seed, soak):
    machine = Machine(tmp_path, seed)
    writers, cuts = machine.new_writers(), 300 if soak else 25
    for _ in range(cuts):
        machine.run_until_sync(machine.rng.randint(1, machine.rng.choice((30, 150))), writers)
        machine.run_until_sync(machine.rng.randint(1, 12), {})  # during recovery, or soon after
        machine.check(writers)
    acknowledged = sum(writer.acknowledged for writer in writers)
    print(f"{2 * cuts} cuts, {acknowledged} writes, {machine.bytes_dropped} bytes dropped")
    assert machine.bytes_overwritten or not soak
    assert all(writer.acknowledged for writer in writers) and machine.bytes_dropped
    with machine.running():
        machine.server.wait_for_records()
    records = {key: record.value for key, record in machine.store.records().items()}
    for writer in writers:
        assert writer.expected_records().items() <= records.items()


def test_a_disk_that_does_not_sync_is_caught(tmp_path, seed):
    machine = Machine(tmp_path, seed)
    machine.server.flags.clear()  # so that no checkpoint moves the logs into tables
    writers = machine.new_writers()
    machine.run_until_sync(300, writers, honest=False)
    with pytest.raises((AssertionError, TimeoutError), match=r"is lost|is corrupt"):
        machine.check({w: port for w, port in writers.items() if isinstance(w, EtcdWriter)})


def test_a_store_that_was_being_made_can_be_used(tmp_path, seed):
    for number in range(1, 50):
        (tmp_path / str(number)).mkdir()
        machine = Machine(tmp_path / str(number), seed)
        machine.run_until_sync(number, {})
        with machine.running() as ports, jute.Session(ports["zk"]) as zk:
            zk.must(jute.create("/works"))

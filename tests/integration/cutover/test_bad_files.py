"""Files that real servers wrote, and that were then damaged."""

import contextlib
import os
import random
import re
import shutil
import struct
import zlib

import grpc
import pytest

from harness import binary, jute, run
from harness.etcd import Client, Etcd, etcdctl

from . import etcd_data
from . import zookeeper_data as data
from .commands import assert_same, dry_run, flip, refusal, warnings


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """ZooKeeper has run thrice, and so has three snapshots and three logs."""
    top = tmp_path_factory.mktemp("originals")
    for run_number in range(3):
        with data.real(top / "zookeeper") as server, jute.Session(server.port) as zk:
            for number in range(30):
                zk.must(jute.create(f"/n{run_number}-{number}", b"value"))
            zk.must((jute.CLOSE_SESSION, b""))
    with Etcd(top / "etcd") as server:
        server.stop()
    shutil.copy(top / "etcd/member/snap/db", top / "empty.db")
    with Etcd(top / "etcd") as server, Client(server.port) as etcd:
        etcd_data.add_users(etcd)
        etcd_data.write_randomly(etcd, 1, 100)
        etcd.put(b"last", b"x" * 2000)
        etcdctl(server.port, "snapshot", "save", top / "saved.db")
    shutil.copy(top / "empty.db", top / "etcd/member/snap/db")
    wal = next((top / "etcd/member/wal").glob("*.wal"))
    os.truncate(wal, frame_offsets(wal)[-1] + 4096)
    for spare in wal.parent.glob("*.tmp"):
        spare.unlink()
    return top


@pytest.fixture
def zookeeper(originals, tmp_path):
    return shutil.copytree(originals / "zookeeper", tmp_path / "zookeeper")


@pytest.fixture
def etcd(originals, tmp_path):
    return shutil.copytree(originals / "etcd", tmp_path / "etcd")


@pytest.fixture
def saved(originals, tmp_path):
    return shutil.copy(originals / "saved.db", tmp_path / "saved.db")


def frame_offsets(wal):
    content, offsets = wal.read_bytes(), [0]
    while length := struct.unpack_from("<I", content, offsets[-1])[0]:
        offsets.append(offsets[-1] + 8 + (length + 7) // 8 * 8)
    return offsets


def overwrite(path, offset, content):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(content)


def names(message, path, cause, offset=r"\d+"):
    return re.search(rf"{re.escape(str(path))}: offset {offset}: .*{cause}", message)


def test_a_gap_in_zookeeper_s_logs(zookeeper):
    logs = data.files(zookeeper, "log")
    for snapshot in data.files(zookeeper, "snapshot")[1:]:
        snapshot.unlink()
    logs[1].unlink()
    assert names(refusal("zookeeper", zookeeper), logs[2], "gap.*0x41 follows 0x20", 16)
    logs[0].unlink()
    assert names(refusal("zookeeper", zookeeper), logs[2], "gap.*0x41 follows 0x0", 16)


def test_a_data_directory_without_its_logs(zookeeper):
    for log in data.files(zookeeper, "log"):
        log.unlink()
    assert "--log-dir" in refusal("zookeeper", zookeeper)


def test_a_gap_at_the_end_of_an_epoch(tmp_path):
    """Each start of this ensemble of one is an election. Like 3.4, it keeps no digest."""
    directory = tmp_path / "zookeeper"
    for _ in range(3):
        with (
            data.ensemble_of_one(directory, {"zookeeper.digest.enabled": "false"}) as server,
            jute.Session(server.port) as zk,
        ):
            zk.must(jute.set_data("/", b"again"))
            assert "open for writing" in warnings("zookeeper", directory)
    for snapshot in data.files(directory, "snapshot")[1:]:
        snapshot.unlink()
    assert "open for writing" not in warnings("zookeeper", directory)
    logs = data.files(directory, "log")
    logs[1].unlink()
    assert names(refusal("zookeeper", directory), logs[2], "gap in the logs")


def test_a_logged_txn_that_only_some_releases_permit(tmp_path):
    directory, put = tmp_path / "etcd", {"request_put": {"key": b"forbidden"}}
    with Etcd(directory, version="3.4") as server:
        server.stop()
    shutil.copy(directory / "member/snap/db", tmp_path / "db")
    with Etcd(directory, version="3.4") as server, Client(server.port) as etcd:
        etcd_data.add_users(etcd)
        etcd.call("Auth.AuthEnable")
        etcd.log_in("ann", "secret")
        with contextlib.suppress(grpc.RpcError):  # in a release that has been mended
            etcd.call("KV.Txn", success=[{"request_txn": {"success": [put]}}])
    message = refusal("etcd", tmp_path / "db", "--log-dir", directory / "member/wal")
    assert re.search(r"\.wal: offset \d+: .*older releases", message)


def test_damage_inside_a_zookeeper_log(zookeeper):
    log = data.files(zookeeper, "log")[-1]
    offset = data.record_offsets(log)[10]
    flip(log, offset + 40)
    assert names(refusal("zookeeper", zookeeper), log, "checksum", offset)
    for length in (0, 77):  # ZooKeeper itself would drop the rest in silence
        overwrite(log, offset + 8, struct.pack(">i", length))
        assert names(refusal("zookeeper", zookeeper), log, "whole ones follow", offset)


def test_what_zookeeper_tolerates_in_its_logs(zookeeper):
    log = data.files(zookeeper, "log")[-1]
    *_, last, end = data.record_offsets(log)
    zxid = dry_run("zookeeper", zookeeper)["zxid"]
    assert names(warnings("zookeeper", zookeeper), log, "padding", end)
    os.truncate(log, end)
    assert warnings("zookeeper", zookeeper) == ""
    for content in (b"", log.read_bytes()[:16], bytes(100)):
        log.with_name(f"log.{zxid + 1:x}").write_bytes(content)
        assert "the log is empty" in warnings("zookeeper", zookeeper)
    os.truncate(log, end - 5)
    assert names(warnings("zookeeper", zookeeper), log, "torn", last)
    assert dry_run("zookeeper", zookeeper)["zxid"] == zxid - 1


@pytest.mark.parametrize("damage", ["flip", "truncate", "empty"])
def test_a_corrupt_newest_snapshot(zookeeper, originals, damage):
    newest = data.files(zookeeper, "snapshot")[-1]
    if damage == "flip":
        flip(newest, newest.read_bytes().index(b"value"))
    else:
        os.truncate(newest, 0 if damage == "empty" else 1000)
    cause = {"flip": "checksum", "truncate": "truncated", "empty": "empty"}[damage]
    assert names(refusal("zookeeper", newest), newest, cause)
    assert names(warnings("zookeeper", zookeeper), newest, f"{cause}.*older snapshot")
    assert_same("zookeeper", zookeeper, originals / "zookeeper")
    for log in data.files(zookeeper, "log")[1:]:
        log.unlink()
    assert names(refusal("zookeeper", zookeeper), newest, "needs the logs")


def test_a_fuzzy_snapshot_without_its_logs(zookeeper):
    """Under an earlier name, it holds changes from after it began."""
    newest = data.files(zookeeper, "snapshot")[-1]
    fuzzy = newest.rename(newest.with_name("snapshot.30"))
    assert dry_run("zookeeper", zookeeper)["znodes"] == 94
    assert names(refusal("zookeeper", fuzzy), fuzzy, "fuzzy")
    report = dry_run("zookeeper", fuzzy, "--allow-incomplete")
    assert report["znodes"] == 64 and names(report["incomplete"][0], fuzzy, "fuzzy")


def test_a_tree_digest_that_differs(zookeeper):
    """The record is changed and given a new checksum, as if memory had been corrupt."""
    log = data.files(zookeeper, "log")[-1]
    offsets, content = data.record_offsets(log), log.read_bytes()
    payload = content[offsets[5] + 12 : offsets[6] - 1].replace(b"value", b"wrong")
    overwrite(log, offsets[5], struct.pack(">qi", zlib.adler32(payload), len(payload)) + payload)
    assert names(refusal("zookeeper", zookeeper), log, "tree digest", offsets[-2])


def test_a_truncated_gzip_snapshot(zookeeper):
    newest = data.files(zookeeper, "snapshot")[-1]
    packed = newest.with_name("backup")
    packed.write_bytes(zlib.compress(newest.read_bytes(), wbits=31))
    assert dry_run("zookeeper", packed)["znodes"] == 64
    os.truncate(packed, 200)
    assert names(refusal("zookeeper", packed), packed, "gzip stream is truncated", 200)


def test_the_wrong_kind_of_file(zookeeper, etcd, saved, tmp_path):
    snapshot, log = (data.files(zookeeper, kind)[-1] for kind in ("snapshot", "log"))
    assert names(refusal("zookeeper", log), log, "a transaction log, not a snapshot", 0)
    assert names(refusal("zookeeper", saved), saved, "not a ZooKeeper snapshot", 0)
    assert names(refusal("etcd", snapshot), snapshot, "not an etcd snapshot", 0)
    assert "holds no ZooKeeper snapshot" in refusal("zookeeper", etcd)
    assert "holds no member/snap/db" in refusal("etcd", zookeeper)
    assert "holds no ZooKeeper log" in refusal("zookeeper", zookeeper, "--log-dir", tmp_path)
    assert "neither a file or directory that exists" in refusal("etcd", tmp_path / "absent")
    shutil.copy(snapshot, log)
    assert names(refusal("zookeeper", zookeeper), log, "not a ZooKeeper transaction log", 0)


def test_a_damaged_etcd_snapshot(saved):
    size = saved.stat().st_size
    flip(saved, size // 2)
    assert names(refusal("etcd", saved), saved, "checksum", size - 32)
    for length in (size - 1, 4096 * 3):
        os.truncate(saved, length)
        assert names(refusal("etcd", saved), saved, "truncated", length)


def test_damage_inside_etcd_s_log(etcd):
    (wal,) = (etcd / "member/wal").glob("*.wal")
    offsets = frame_offsets(wal)
    flip(wal, offsets[50] + 20)
    assert names(refusal("etcd", etcd), wal, "checksum", offsets[50])
    overwrite(wal, offsets[50], bytes(offsets[51] - offsets[50]))
    assert names(refusal("etcd", etcd), wal, "", offsets[50])


def test_a_torn_record_in_etcd_s_log(etcd, saved):
    (wal,) = (etcd / "member/wal").glob("*.wal")
    revision = dry_run("etcd", saved)["revision"]
    assert_same("etcd", etcd, saved)
    value = wal.read_bytes().index(b"x" * 2000)
    offset = max(start for start in frame_offsets(wal) if start < value)
    cut = (value // 512 + 2) * 512
    overwrite(wal, cut, bytes(wal.stat().st_size - cut))
    assert names(warnings("etcd", etcd), wal, "torn", offset)
    assert dry_run("etcd", etcd)["revision"] == revision - 1


def test_a_gap_between_etcd_s_database_and_its_log(etcd):
    """The log starts afresh, as a later file does, after entries that the database lacks."""
    (wal,) = (etcd / "member/wal").glob("*.wal")
    offsets, content = frame_offsets(wal), wal.read_bytes()
    before = content[offsets[59] + 8 :]
    checksum = before[2 : next(i for i in range(3, 9) if before[i] < 0x80) + 1]
    opening = b"\x08\x04" + checksum
    padding = -len(opening) % 8
    prefix = struct.pack("<Q", len(opening) | ((0x80 | padding) << 56 if padding else 0))
    wal.write_bytes(prefix + opening + bytes(padding) + content[offsets[60] :])
    assert names(refusal("etcd", etcd), wal, "gap in the log")


def test_a_root_that_is_an_ephemeral(tmp_path):
    stat = bytes(44) + jute.i64(3) + bytes(8)
    root = jute.blob("") + jute.blob("") + jute.i64(-1) + stat
    nodes = b"ZKSN" + jute.i32(2) + jute.i64(-1) + bytes(8) + root + jute.blob("/")
    snapshot = tmp_path / "snapshot.0"
    snapshot.write_bytes(nodes + jute.i64(zlib.adler32(nodes)) + jute.blob("/"))
    assert "its root is an ephemeral" in refusal("zookeeper", snapshot)


def test_random_damage_is_never_a_crash(zookeeper, etcd, saved, seed):
    rng = random.Random(seed)
    os.truncate(saved, saved.stat().st_size - 32)  # now it is a raw database, with no checksum
    snapshot, log = (data.files(zookeeper, kind)[-1] for kind in ("snapshot", "log"))
    (wal,) = (etcd / "member/wal").glob("*.wal")
    for protocol, source, victim, size in (
        ("zookeeper", snapshot, snapshot, snapshot.stat().st_size),
        ("zookeeper", zookeeper, log, data.record_offsets(log)[-1]),
        ("etcd", etcd, wal, frame_offsets(wal)[-1]),
        ("etcd", saved, saved, saved.stat().st_size),
    ):
        statuses = set()
        for _ in range(60):
            # A database's structure is at the starts of its pages.
            step = 4096 if victim == saved else 1
            offsets = {rng.randrange(0, size - 64, step) + rng.randrange(64) for _ in range(3)}
            for offset in offsets:
                flip(victim, offset)
            command = (binary("oxbridge"), "import", protocol, source, "--dry-run")
            statuses.add(run(*command, check=False).returncode)
            for offset in offsets:
                flip(victim, offset)
        assert 1 in statuses and statuses <= {0, 1}

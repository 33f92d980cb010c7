"""What real etcd leaves goes in, and what comes out restores it."""

import json
import shutil

import pytest

from harness import run
from harness.etcd import Client, Etcd, etcdctl, failure, restore, tool
from harness.load import EtcdWriter

from . import etcd_data as data
from .commands import assert_same, at, dry_run, import_into, oxbridge, warnings

LAZY = ("--backend-batch-interval=1h", "--backend-batch-limit=1000000", "--snapshot-count=1500")


@pytest.mark.heavy
@pytest.mark.parametrize("version", ["3.4", "3.6"])
def test_an_import_is_what_a_restart_would_be(serve, store, tmp_path, seed, version):
    directory = tmp_path / "etcd"
    with Etcd(directory, *LAZY, version=version) as old:
        acknowledged = data.kill_under_load(old, directory, seed)
    report = import_into(store, "etcd", directory)
    assert report["revision"] >= acknowledged
    for other in ("member", "member/snap", "member/snap/db"):
        assert dry_run("etcd", directory / other)["revision"] == report["revision"]

    server = serve("etcd")
    assert_same("etcd", directory, server.address("etcd"))
    with (
        Etcd(directory, version=version) as restarted,
        Client(restarted.port) as theirs,
        Client(server.ports["etcd"]) as ours,
    ):
        assert data.view_of(ours) == data.view_of(theirs)
        if version != "3.4":  # which salts a logged password anew on each member
            assert_same("etcd", at(restarted.port), server.address("etcd"))
        assert ours.put(b"next") == theirs.put(b"next") == report["revision"] + 1
        ours.call("Auth.AuthEnable")
        ours.log_in("ann", "secret")
        assert ours.get(data.LOADED) and failure(ours.get, b"next")[0] == 7
    assert server.metric("oxbridge_record_repairs_total", "etcd") == 0


@pytest.mark.parametrize("version", ["3.4", "3.6"])
def test_all_can_come_from_the_log(serve, store, tmp_path, seed, version):
    """The database is one from before any write."""
    directory, wal = tmp_path / "etcd", f"--wal-dir={tmp_path / 'wal'}"
    with Etcd(directory, wal, version=version) as old:
        old.stop()
    shutil.copy(directory / "member/snap/db", tmp_path / "db")
    with Etcd(directory, wal, version=version) as old, Client(old.port) as root:
        data.add_users(root)
        root.call("Auth.AuthEnable")
        root.log_in("root", "secret")
        root.call("Auth.UserChangePassword", name="ann", password="changed")
        data.write_randomly(root, seed, 200)
        with Client(old.port) as ann:
            ann.log_in("ann", "changed")
            assert failure(ann.put, b"/a/forbidden")[0] == 7  # it is logged all the same
        root.put(b"/last")
        expected = data.view_of(root)
    assert "--log-dir" in import_into(store, "etcd", directory, status=1)["error"]
    assert "only in its log" in warnings("etcd", tmp_path / "db")
    assert dry_run("etcd", tmp_path / "db")["keys"] == 0

    import_into(store, "etcd", tmp_path / "db", "--log-dir", tmp_path / "wal")
    with Client(serve("etcd").ports["etcd"]) as ours:
        assert "user name is empty" in failure(ours.get, b"/last")[1]
        ours.log_in("ann", "changed")
        ours.log_in("root", "secret")
        assert data.view_of(ours) == expected


@pytest.mark.heavy
@pytest.mark.parametrize("version", ["3.4", "3.6"])
@pytest.mark.stores("embedded", "oxia")
def test_a_round_trip(serve, store, tmp_path, seed, version):
    saved, exported = tmp_path / "saved.db", tmp_path / "exported.db"
    with Etcd(tmp_path / "old", version=version) as old, Client(old.port) as etcd:
        data.write_randomly(etcd, seed, 300)
        data.add_users(etcd)
        etcd.call("Auth.AuthEnable")
        etcdctl(old.port, data.ROOT, "snapshot", "save", saved)
    assert import_into(store, "etcd", saved)["warnings"] == []
    server = serve("etcd")
    assert_same("etcd", saved, server.address("etcd"), data.ROOT)
    with Client(server.ports["etcd"]) as ours:
        ours.log_in("root", "secret")
        data.write_randomly(ours, seed + 1, 300)
        ours.put(b"k" * 50_000, bytes(1_000_000))
        expected = data.view_of(ours)
    server.stop()

    export = ("export", "etcd", exported, "--store", store.address)
    oxbridge(*export)
    assert "exists" in oxbridge(*export, status=1)["error"]
    assert exported.stat().st_mode & 0o077 == 0
    status = run(tool("etcdutl"), "snapshot", "status", exported, "--write-out=json")
    assert json.loads(status.stdout)["revision"] == expected["revision"]
    restore(exported, tmp_path / "new", version=version)
    with Etcd(tmp_path / "new", version=version) as new, Client(new.port) as theirs:
        theirs.log_in("root", "secret")
        assert data.view_of(theirs) == expected
        assert_same("etcd", exported, at(new.port), data.ROOT)
        # Its own writes and deletes must be able to reshape our trees.
        theirs.call("KV.DeleteRange", **data.EVERYTHING)
        theirs.call("KV.Compact", revision=theirs.put(b"last"), physical=True)
        theirs.call("Maintenance.Defragment")


def test_bump_revision_is_etcdutl_s(serve, store, tmp_path, seed):
    saved = tmp_path / "saved.db"
    with Etcd(tmp_path / "old") as old, Client(old.port) as etcd:
        data.write_randomly(etcd, seed, 100)
        etcdctl(old.port, "snapshot", "save", saved)
    flags = ("--bump-revision=1000", "--mark-compacted")
    restore(saved, tmp_path / "new", *flags)
    import_into(store, "etcd", saved, *flags)
    oxbridge("export", "etcd", tmp_path / "exported.db", "--store", store.address)
    assert_same("etcd", tmp_path / "exported.db", tmp_path / "new")
    with Etcd(tmp_path / "new") as new:
        assert_same("etcd", serve("etcd").address("etcd"), at(new.port))


@pytest.mark.stores("embedded", "oxia")
def test_snapshots_under_load_are_each_one_moment(serve, tmp_path):
    server = serve("etcd", checkpoint_bytes=1)
    port = server.ports["etcd"]
    with Client(port) as etcd:
        for number in range(20):
            etcd.put(b"/large/%d" % number, bytes(500_000))
    writer = EtcdWriter("w", port)
    writer.start(port)
    for number in range(3):
        writer.wait_for_more(50)
        acknowledged = writer.acknowledged
        etcdctl(port, "snapshot", "save", tmp_path / f"{number}.db")
    writer.stop()
    restore(tmp_path / "2.db", tmp_path / "new")
    with Etcd(tmp_path / "new") as new:
        writer.acknowledged = acknowledged
        writer.check(new.port)


def test_snapshots_are_for_root_and_few(serve):
    server = serve("etcd")
    small_window = [("grpc.http2.bdp_probe", 0)]
    with Client(server.ports["etcd"], options=small_window) as etcd:

        def start():
            call = etcd.send("Maintenance.Snapshot", data.pb.Empty())
            next(call)
            return call

        for number in range(20):
            etcd.put(b"/large/%d" % number, bytes(1_000_000))
        data.add_users(etcd)
        etcd.call("Auth.AuthEnable")
        etcd.log_in("ann", "secret")
        assert failure(start) == (7, "etcdserver: permission denied")
        etcd.log_in("root", "secret")
        stalled = [start(), start()]
        assert failure(start) == (8, "etcdserver: too many requests")
        etcd.put(b"still served")
        assert sum(len(piece.blob) for piece in stalled.pop()) > 19_000_000
        stalled.append(start())
        server.stop()

"""One planted difference of each kind, among 100,000 keys."""

import shutil
import struct
import zlib

import pytest

from harness import HOST, binary, free_port, jute, run
from harness.etcd import Client, Etcd, etcdctl, restore

from . import etcd_data
from . import zookeeper_data as data
from .commands import assert_same, at, differences, oxbridge

KEYS = 100_000
# Where each is in a snapshot's node, after its data.
FIELDS = {"czxid": 8, "mzxid": 16, "ctime": 24, "mtime": 32, "version": 40, "sequence": 44}
FIELDS |= {"aversion": 48, "pzxid": 60}


def fill(protocol, address):
    bench = (binary("oxbridge-bench"), protocol, address, "--workload=insert", f"--keys={KEYS}")
    run(*bench, "--value-bytes=8", timeout=240)


def plant_in_snapshot(snapshot, session):
    """No request changes one field alone, so the file itself is edited."""
    content = bytearray(snapshot.read_bytes()[:-13])
    planted = set()

    def after_data(number, what):
        path = b"/b/%09d" % number
        planted.add((path.decode(), what))
        return content.index(jute.blob(path)) + 4 + len(path) + 4 + 8

    for number, (what, offset) in enumerate(FIELDS.items()):
        width = 4 if what in ("version", "sequence", "aversion") else 8
        start = after_data(number * 9000, what) + offset
        value = int.from_bytes(content[start : start + width], "big")
        content[start : start + width] = abs(value - 1).to_bytes(width, "big")
    content[after_data(77, "data") - 1] ^= 1
    struct.pack_into(">q", content, after_data(78, "acl"), 1)
    struct.pack_into(">q", content, after_data(79, "kind") + 52, session)
    content[after_data(99_999, "node") - 13] = ord("x")
    planted.add(("/b/00009999x", "node"))
    unseen_live = {("/b/000000080", "kind"), (f"session 0x{session:x}", "timeout")}
    struct.pack_into(">q", content, after_data(80, "kind") + 52, -(2**63))
    struct.pack_into(">i", content, content.index(jute.i64(session)) + 8, 500_000)
    snapshot.write_bytes(content + jute.i64(zlib.adler32(content)) + jute.blob("/"))
    return planted - unseen_live, unseen_live


@pytest.mark.heavy
def test_zookeeper(serve, store, tmp_path):
    server = serve("zk", **data.SERVE_FLAGS)
    fill("zk", server.address("zk"))
    with jute.Session(server.ports["zk"], data.SESSION_MS) as zk:
        pass
    server.stop()
    left, right = tmp_path / "left", tmp_path / "right"
    oxbridge("export", "zookeeper", left, "--store", store.address)
    shutil.copytree(left, right)
    assert assert_same("zookeeper", left, right)["compared"] > KEYS
    planted, unseen_live = plant_in_snapshot(data.files(right, "snapshot")[0], zk.id)
    assert differences("zookeeper", left, right) == planted | unseen_live
    with data.real(right, heap="512m") as real:
        assert differences("zookeeper", server.start().address("zk"), at(real.port)) == planted


def plant_in_etcd(etcd, left):
    """Both sides take as many revisions, so that only what is planted differs."""

    def pick(on_left, on_right):
        return on_left if left else on_right

    etcd.put(b"value", pick(b"a", b"b"))
    etcd.put(pick(b"only left", b"only right\xff\n"))
    for lease in (1, 2, pick(3, 4)):
        etcd.call("Lease.LeaseGrant", ID=lease, TTL=etcd_data.TTL_S + (lease == 2 and left))
    etcd.put(b"lease", lease=pick(0, 1))
    etcd.put(b"history", pick(b"a", b"b"))
    etcd.put(b"history")
    etcd.put(pick(b"version", b"/b/000000001"))
    etcd.put(b"version")
    etcd.put(b"/b/000000001")
    etcd.call("Auth.UserAdd", name=pick("bob", "eve"), options={"no_password": True})
    etcd.call("Auth.RoleAdd", name=pick("red", "blue"))
    if not left:
        etcd.put(b"/b/000000002")
        etcd.call("KV.Compact", revision=5)
        etcd.call("Auth.UserChangePassword", name="ann", password="other")
        etcd.call("Auth.UserGrantRole", user="machine", role="reader")
        etcd.call("Auth.RoleGrantPermission", name="reader", perm={"key": b"more"})
        etcd.call("Auth.AuthEnable")
    return {
        ("value", "value"),
        ("only left", "key"),
        ("only right\\xff\\x0a", "key"),
        ("lease 2", "ttl"),
        ("lease 3", "lease"),
        ("lease 4", "lease"),
        ("lease", "lease"),
        ("history", "history"),
        ("version", "version"),
        ("version", "create_revision"),
        ("/b/000000001", "version"),
        *(("/b/000000002", what) for what in ("value", "version", "mod_revision")),
        *((f"user {name}", "user") for name in ("bob", "eve")),
        *((f"role {name}", "role") for name in ("red", "blue")),
        ("user ann", "password"),
        ("user machine", "roles"),
        ("role reader", "permissions"),
        *(("cluster", what) for what in ("revision", "compact_revision", "auth_enabled")),
    }


@pytest.mark.heavy
def test_etcd(serve, tmp_path):
    server = serve("etcd")
    fill("etcd", server.address("etcd"))
    with Client(server.ports["etcd"]) as ours:
        etcd_data.add_users(ours)
        etcdctl(server.ports["etcd"], "snapshot", "save", tmp_path / "saved.db")
        restore(tmp_path / "saved.db", tmp_path / "real")
        with Etcd(tmp_path / "real") as real, Client(real.port) as theirs:
            sides = (server.address("etcd"), at(real.port))
            assert assert_same("etcd", *sides)["compared"] == KEYS
            plant_in_etcd(ours, left=True)
            planted = plant_in_etcd(theirs, left=False)
            assert differences("etcd", *sides, etcd_data.ROOT) == planted


def test_what_cannot_be_read_is_trouble_and_no_difference(serve, tmp_path):
    server = serve("zk", zk_admin_server_listen=at(admin := free_port()))
    with jute.Session(server.ports["zk"]) as zk:
        data.log_in(zk, "ann:secret")
        zk.must(jute.create("/secret", acl=[(31, "auth", "")]))
        zk.must(jute.create("/secret/below"))
        backup = tmp_path / "backup"
        url = f"http://{at(admin)}/commands/snap"
        run("curl", "--fail", "--noproxy", "*", "-H", "Authorization: ip", "-o", backup, url)
        command = (binary("oxbridge"), "verify", "zookeeper", backup, server.address("zk"))
        done = run(*command, check=False)
        assert done.returncode == 2 and "/secret and 0 more may not be read" in done.stderr
        assert done.stdout.startswith("not verified: ")
        assert run(*command, "--user=ann:secret").stdout == "same: 5 keys compared, 0 differences\n"

        zk.must(jute.create("/new"))
        assert run(*command, check=False).returncode == 2
        done = run(*command, "--user=ann:secret", check=False)
        assert done.returncode == 1
        assert "/new: node: absent on the left, present on the right\n" in done.stdout
    error = oxbridge("verify", "zookeeper", backup, f"{HOST}:{free_port()}", status=2)["error"]
    assert "refused" in error

"""Data directories that real etcd leaves, and key spaces as a client sees them."""

import contextlib
import random

import grpc

from harness import Process, binary
from harness.etcd import Client, as_json, pb

from .commands import at

EVERYTHING = {"key": b"\0", "range_end": b"\0"}
TTL_S = 10**6
LOADED = b"/m/000001999"  # the only key of the load that is sure to be there
ROOT = "--user=root:secret"


def add_users(etcd):
    etcd.call("Auth.RoleAdd", name="reader")
    for key, end in ((b"/a", b"/b"), (b"/m/", b"/m0"), (b"\xff", b"")):
        etcd.call("Auth.RoleGrantPermission", name="reader", perm={"key": key, "range_end": end})
    for user, role in (("root", "root"), ("ann", "reader")):
        etcd.call("Auth.UserAdd", name=user, password="secret")
        etcd.call("Auth.UserGrantRole", user=user, role=role)
    etcd.call("Auth.UserAdd", name="machine", options={"no_password": True})


def write_randomly(etcd, seed, count):
    rng = random.Random(seed)

    def key():
        return rng.choice((b"/a/", b"/z/", b"\xff")) + b"%d" % rng.randrange(30)

    def put():
        size = rng.choice((0, 10, 100, 100, 9000))
        return {"key": key(), "value": rng.randbytes(size), "lease": rng.choice((0, 0, 0, 1, -2))}

    actions = [
        (10, lambda: etcd.call("KV.Put", **put())),
        (2, lambda: etcd.call("KV.DeleteRange", key=key())),
        (0.3, lambda: etcd.call("KV.DeleteRange", key=b"/a/1", range_end=b"/a/2")),
        (3, lambda: etcd.call("KV.Txn", success=[{"request_put": put()} for _ in range(3)])),
        (1, lambda: etcd.call("Lease.LeaseGrant", ID=rng.choice((1, -2, 3)), TTL=TTL_S)),
        (0.2, lambda: etcd.call("Lease.LeaseRevoke", ID=rng.choice((1, -2, 3)))),
    ]
    weights, calls = zip(*actions, strict=True)
    for number in range(count):
        with contextlib.suppress(grpc.RpcError):  # such as a lease that is not there
            rng.choices(calls, weights)[0]()
        if number == count // 2:
            etcd.call("KV.Compact", revision=etcd.put(b"/compacted"), physical=True)


def kill_under_load(server, directory, seed):
    """Its database is committed once an hour, so the last writes are only in its log."""
    bench = [binary("oxbridge-bench"), "etcd", at(server.port), "--keys=2000", "--connections=1"]
    bench += ["--in-flight=2", "--workload=overwrite", "--seconds=200", "--prefix=/m"]
    with Process(bench, directory.parent / "bench.log") as load, Client(server.port) as etcd:
        load.wait_until(lambda: etcd.get(LOADED), "the load")
        write_randomly(etcd, seed, 600)
        add_users(etcd)
        last = [etcd.put(b"/last/%d" % number) for number in range(20)][-1]
        load.assert_running()
        server.kill()
    return last


def history_of(etcd, revision):
    stream = etcd.stream("Watch.Watch")
    stream.send(pb.WatchRequest(create_request={**EVERYTHING, "start_revision": 1}))
    assert stream.receive().created
    compacted = stream.receive().compact_revision
    assert compacted, "the test compacts"
    stream, events = etcd.watch(**EVERYTHING, start_revision=compacted + 1), []
    while not events or events[-1].kv.mod_revision < revision:
        events += stream.receive().events
    oldest = etcd.call("KV.Range", **EVERYTHING, revision=compacted).kvs
    return compacted, [m.SerializeToString() for m in (*oldest, *events)]


def view_of(etcd):
    now = etcd.call("KV.Range", **EVERYTHING)
    leases = [
        etcd.call("Lease.LeaseTimeToLive", ID=lease.ID, keys=True)
        for lease in etcd.call("Lease.LeaseLeases").leases
    ]
    users, roles = etcd.call("Auth.UserList").users, etcd.call("Auth.RoleList").roles
    return {
        "revision": now.header.revision,
        "keys": list(map(as_json, now.kvs)),
        "history": history_of(etcd, now.header.revision),
        "leases": {lease.ID: (lease.grantedTTL, sorted(lease.keys)) for lease in leases},
        "users": {name: list(etcd.call("Auth.UserGet", name=name).roles) for name in users},
        "roles": {name: list(etcd.call("Auth.RoleGet", role=name).perm) for name in roles},
    }

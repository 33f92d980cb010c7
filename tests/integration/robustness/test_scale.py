"""Many connections, watches and ephemerals, beside clients with the shortest sessions."""

import contextlib
import resource

import pytest

from harness import http2, jute, wait_until
from harness.etcd import Client, pb

from .bystanders import Bystanders

WATCHES_EACH = 100


@pytest.fixture
def server(serve, soak):
    server = serve("zk", "etcd", zk_max_client_connections=0, zk_max_session_ms=600000)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with Bystanders(server, timeout_s=4 if soak else 10):
        yield server


def keys_of(number):
    return [b"/w-%d-%d" % (number, n) for n in range(WATCHES_EACH)]


def report(server, what):
    print(f"{what}: {server.process.resident_bytes() >> 20} MiB resident")


def test_zookeeper_watches(server, soak):
    port, count = server.ports["zk"], 10000 if soak else 500
    with contextlib.ExitStack() as stack:
        watchers = [stack.enter_context(jute.Session(port, 600000)) for _ in range(count)]
        for number, zk in enumerate(watchers):
            none = jute.vector([])
            zk.must((jute.SET_WATCHES, jute.i64(0) + none + jute.vector(keys_of(number)) + none))
        assert f"zk_watch_count\t{count * WATCHES_EACH}\n" in jute.word(port, "mntr")
        report(server, f"{count} connections with {count * WATCHES_EACH} watches")
        for number, zk in enumerate(watchers):
            watchers[0].must(jute.create(keys_of(number)[-1]))
            assert zk.next_event().path == keys_of(number)[-1]


def test_etcd_watches(server, soak):
    port, count = server.ports["etcd"], 10000 if soak else 500
    with contextlib.ExitStack() as stack, Client(port) as etcd:
        watchers = [stack.enter_context(http2.Connection(port)) for _ in range(count)]
        for number, watcher in enumerate(watchers):
            creates = (pb.WatchRequest(create_request={"key": key}) for key in keys_of(number))
            watcher.socket.sendall(http2.call(1, "Watch/Watch") + http2.messages(1, *creates))
            for _ in range(WATCHES_EACH):
                created = pb.WatchResponse.FromString(watcher.message())
                assert created.created and not created.canceled
        report(server, f"{count} connections with {count * WATCHES_EACH} watches")
        for number, watcher in enumerate(watchers):
            etcd.put(keys_of(number)[-1])
            (event,) = pb.WatchResponse.FromString(watcher.message()).events
            assert event.kv.key == keys_of(number)[-1]


def batches(soak):
    return [keys_of(number) for number in range(1000 if soak else 100)]


def test_a_session_with_many_ephemerals_expires(server, soak):
    with jute.Session(server.ports["zk"]) as zk:

        def children():
            return zk.must(jute.read(jute.EXISTS, "/"))[0].children

        before = children()
        with jute.Session(server.ports["zk"], 4000) as doomed:
            for keys in batches(soak):
                doomed.must(jute.multi([jute.create(key, flags=jute.EPHEMERAL) for key in keys]))
            assert children() == before + len(batches(soak)) * WATCHES_EACH
        wait_until(lambda: children() == before, "the session to expire")


def test_a_lease_with_many_keys_expires(server, soak):
    with Client(server.ports["etcd"]) as etcd:

        def count():
            return etcd.call("KV.Range", key=b"/w-", range_end=b"/w.", count_only=True).count

        lease, renewals = (
            etcd.call("Lease.LeaseGrant", TTL=4).ID,
            etcd.stream("Lease.LeaseKeepAlive"),
        )
        for keys in batches(soak):
            renewals.send(pb.LeaseKeepAliveRequest(ID=lease))
            etcd.call("KV.Txn", success=[{"request_put": {"key": k, "lease": lease}} for k in keys])
        assert count() == len(batches(soak)) * WATCHES_EACH
        wait_until(lambda: count() == 0, "the lease to expire")

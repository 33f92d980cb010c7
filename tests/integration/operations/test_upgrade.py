"""Proxies that are stopped, replaced, or too old for their keyspace."""

import contextlib
import itertools
import signal
import struct

import grpc
import pytest

from harness import Process, jute, oxia, run, wait_until
from harness.etcd import Client, http_get, tool
from migration.workloads import CHANGED, Load, Worker

pytestmark = pytest.mark.stores("oxia")
PROTOCOLS = ("zk", "etcd")


def leads(proxy, keyspace):
    return proxy.metric("oxbridge_sequencer", keyspace)


class RoamingSession:
    """Resumes on the next proxy, as ZooKeeper's clients do. Unlike them it then sends its request
    again, which works only if a proxy that drains leaves no request half done."""

    def __init__(self, ports):
        self.ports, self.watched, self.moves = itertools.cycle(ports), [], 0
        self.zk = jute.Session(next(self.ports))

    def resume(self):
        old = self.zk
        old.drop()
        with contextlib.suppress(ConnectionError):
            zk = jute.Session(next(self.ports), resume=old, last_zxid=old.zxid)
            assert zk.id == old.id, "the session has been lost"
            self.zk, zk.events, self.moves = zk, old.events, self.moves + 1
            watches = jute.vector([] if zk.events else self.watched) + jute.vector([]) * 2
            return zk.call((jute.SET_WATCHES, jute.i64(old.zxid) + watches))
        return None

    def do(self, action):
        while True:
            with contextlib.suppress(ConnectionError):
                return action(self.zk)
            wait_until(self.resume, "another proxy")

    def must(self, request):
        return self.do(lambda zk: zk.must(request))


class ZooKeeperPair(Worker):
    """One session sets an ephemeral, and another must hear of each change, once."""

    def connect(self, first):
        self.writer, self.watcher = RoamingSession(self.port), RoamingSession(self.port[::-1])
        (self.path,) = self.writer.must(jute.create("/pair-", flags=jute.EPHEMERAL_SEQUENTIAL))
        self.watcher.must((jute.SYNC, jute.blob("/")))

    def step(self):
        _, stat = self.watcher.must(jute.read(jute.GET_DATA, self.path, watch=True))
        assert (stat.version, self.watcher.zk.events) == (self.steps, [])
        self.watcher.watched = [self.path]
        self.writer.must(jute.set_data(self.path, b"", self.steps))
        assert self.watcher.do(jute.Session.next_event)[1:] == (CHANGED, 3, self.path)
        self.watcher.watched = []

    def conclude(self):
        assert self.writer.moves and self.watcher.moves

    def disconnect(self):
        self.writer.zk.drop()
        self.watcher.zk.drop()


class EtcdCounter(Worker):
    """A call that a draining proxy turns away must have had no effect."""

    def connect(self, first):
        self.ports = itertools.cycle(self.port)
        self.etcd = Client(next(self.ports))

    def add(self):
        put = {"key": b"count", "value": b"%d" % (self.steps + 1), "ignore_lease": True}
        unchanged = {"key": b"count", "version": self.steps + 1}
        try:
            return self.etcd.call("KV.Txn", compare=[unchanged], success=[{"request_put": put}])
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.UNAVAILABLE:
                raise
        self.disconnect()
        self.etcd = Client(next(self.ports))
        return None

    def step(self):
        assert wait_until(self.add, "another proxy").succeeded
        self.load.added += 1

    def disconnect(self):
        self.etcd.__exit__()


def test_three_proxies_are_replaced_under_load(serve, tmp_path):
    proxies = [serve(*PROTOCOLS, checkpoint_bytes=20_000) for _ in range(3)]
    ports = {protocol: [proxy.ports[protocol] for proxy in proxies] for protocol in PROTOCOLS}
    with Client(ports["etcd"][0]) as etcd:
        lease = etcd.call("Lease.LeaseGrant", TTL=40).ID
        first = etcd.put(b"count", b"0", lease=lease)
    etcdctl = [tool("etcdctl"), "--endpoints=" + ",".join(p.address("etcd") for p in proxies)]
    with (
        Process([*etcdctl, "watch", "count", f"--rev={first}"], tmp_path / "watch.log") as watcher,
        Process([*etcdctl, "lease", "keep-alive", f"{lease:x}"], tmp_path / "lease.log") as renewer,
    ):
        loads = [Load([ZooKeeperPair] * 2, ports["zk"]), Load([EtcdCounter], ports["etcd"])]
        old = list(proxies)
        while old:
            for load in loads:
                load.go_on(30)
            proxy = max(old, key=lambda p: leads(p, "zk") + leads(p, "etcd"))
            led, process = [name for name in PROTOCOLS if leads(proxy, name)], proxy.process
            proxy.stop()
            for name in led:
                assert f"keyspace {name}: handed the sequencer's role" in process.output()
            assert "not drained" not in process.output()
            proxy.start()
            old.remove(proxy)
        for load in loads:
            load.go_on(30)
            load.stop()

        def values_seen():
            return [int(line) for line in watcher.output().splitlines() if line.isdigit()]

        count = loads[1].added
        watcher.wait_until(lambda: count in values_seen(), "the last event")
        assert values_seen() == list(range(count + 1))
        renewer.assert_running()
    with Client(ports["etcd"][0]) as etcd:
        assert etcd.call("Lease.LeaseTimeToLive", ID=lease, keys=True).keys == [b"count"]


def test_a_stopping_proxy_fails_readiness_and_serves_on_as_a_follower(serve):
    leaving = serve(*PROTOCOLS, drain_delay_ms=600_000)
    staying = serve(*PROTOCOLS)
    with jute.Session(leaving.ports["zk"]) as zk, Client(leaving.ports["etcd"]) as etcd:
        leaving.process.send_signal(signal.SIGTERM)
        wait_until(lambda: all(leads(staying, name) for name in PROTOCOLS), "the handover")
        assert leaving.admin_get("/readyz") == (503, "the proxy is stopping\n")
        assert http_get(leaving.ports["etcd"], "/readyz")[0] == 503
        zk.must(jute.create("/still"))
        etcd.put(b"still")
        leaving.stop()  # a second signal does not wait


def test_a_proxy_refuses_a_later_format_and_writes_nothing(serve, store):
    proxy = serve("etcd")
    proxy.stop()
    journal = b"__oxbridge/etcd/journal"
    last = max(key for key in store.records() if key.startswith(journal))
    contents = b"what a later release writes"
    with store.native() as native:
        native.put(
            b"%s/e-%020d" % (journal, int(last[-20:]) + 1),
            struct.pack(">BQ", 200, oxia.xxh3(contents)) + contents,
            partition_key=journal,
        )
    before = store.records()
    done = run(*proxy.argv(), check=False)
    assert done.returncode == 1 and "has format version 200" in done.stderr
    assert store.records() == before

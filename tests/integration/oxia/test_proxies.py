"""Three proxies of one keyspace, under load, while things fail."""

import contextlib
import queue
import signal
import socket
import ssl
import threading
import time

import grpc
import pytest

from harness import HOST, free_port, jute, wait_until
from harness.etcd import Client
from harness.load import EtcdWriter, ZooKeeperWriter

pytestmark = pytest.mark.stores("oxia")
PROTOCOLS = ("zk", "etcd")


def sequencer_of(proxies, keyspace):
    return next(p for p in proxies if p.process and p.metric("oxbridge_sequencer", keyspace))


def kill_the_sequencer(proxies, store):
    sequencer_of(proxies, "zk").kill()


def stop_the_sequencer_for_15_s(proxies, store):
    process = sequencer_of(proxies, "zk").process
    process.send_signal(signal.SIGSTOP)
    time.sleep(15)
    process.send_signal(signal.SIGCONT)


def kill_the_journals_leader(proxies, store):
    with store.native() as native:
        store.servers[native.shard_of(b"__oxbridge/zk/journal").leader.decode()].kill()


def restart_every_proxy(proxies, store):
    for proxy in proxies:
        proxy.kill()


class Follower(threading.Thread):
    """Watches one key of each protocol through one proxy, and resumes as a real client does."""

    def __init__(self, proxy, protocol):
        super().__init__(daemon=True)
        self.port, self.protocol = proxy.ports[protocol], protocol
        self.seen, self.stopping = [], False
        self.session, self.revision = None, 0
        self.start()

    def follow_etcd(self):
        with Client(self.port) as etcd:
            watch = etcd.watch(key=b"/e0/left", start_revision=self.revision + 1)
            while not self.stopping:
                with contextlib.suppress(queue.Empty):
                    for event in watch.receive(timeout=0.1).events:
                        self.seen.append(int(event.kv.value))
                        self.revision = event.kv.mod_revision

    def follow_zookeeper(self):
        """A missed event would leave it waiting for ever, on a value that is not the last."""
        old = self.session
        with jute.Session(self.port, resume=old, last_zxid=old.zxid if old else 0) as self.session:
            zk = self.session
            if self.seen:
                zk.must(
                    (
                        jute.SET_WATCHES,
                        jute.i64(self.revision) + jute.vector(["/z0/left"]) + jute.vector([]) * 2,
                    )
                )
            while not self.stopping:
                if zk.events or not self.seen:
                    zk.events.clear()
                    reply = zk.call(jute.read(jute.GET_DATA, "/z0/left", watch=True))
                    self.seen.append(int(reply.body[0]))
                    self.revision = reply.zxid
                time.sleep(0.01)
                zk.must((jute.PING, b""))

    def run(self):
        while not self.stopping:
            with contextlib.suppress(ConnectionError, grpc.RpcError):
                self.follow_etcd() if self.protocol == "etcd" else self.follow_zookeeper()
            time.sleep(0.05)


def survive(serve, store, fault):
    proxies = [serve(*PROTOCOLS, checkpoint_bytes=200_000) for _ in range(3)]
    writers = {}
    for number, proxy in enumerate(proxies):
        writers[ZooKeeperWriter(f"z{number}", proxy.ports["zk"])] = proxy.ports["zk"]
        writers[EtcdWriter(f"e{number}", proxy.ports["etcd"])] = proxy.ports["etcd"]
    watchers = [Follower(proxy, protocol) for proxy in proxies for protocol in PROTOCOLS]
    for writer, port in writers.items():
        writer.start(port)
    for writer in writers:
        writer.wait_for_more(100)

    fault(proxies, store)
    for proxy in proxies:
        if not proxy.process:
            proxy.start()
    for writer in writers:
        writer.stop()
    for writer, port in writers.items():
        writer.check(port)
        writer.keep_writing(port, 50)
        writer.check(port)

    last = {"zk": next(iter(writers)).acknowledged, "etcd": list(writers)[1].acknowledged}
    for watcher in watchers:
        wait_until(
            lambda w=watcher: w.seen[-1:] == [last[w.protocol]], f"{watcher.protocol} events"
        )
        watcher.stopping = True
        watcher.join()
        if watcher.protocol == "etcd":
            assert watcher.seen == list(range(1, last["etcd"] + 1))
    for proxy in proxies:
        proxy.wait_for_records()
    records = {k: r.value for k, r in store.records().items() if not k.startswith(b"__oxbridge/")}
    assert records == {k: v for writer in writers for k, v in writer.expected_records().items()}


@pytest.mark.heavy
@pytest.mark.parametrize(
    "fault", [kill_the_sequencer, stop_the_sequencer_for_15_s, restart_every_proxy]
)
def test_nothing_is_lost_when_proxies_fail(serve, store, fault):
    survive(serve, store, fault)


@pytest.mark.stores("oxia-cluster")
def test_nothing_is_lost_when_the_journals_leader_is_killed(serve, store):
    survive(serve, store, kill_the_journals_leader)


def test_the_proxies_describe_themselves_and_share_sessions(serve):
    proxies = [serve(*PROTOCOLS, zk_tick_ms=100, zk_max_session_ms=60000) for _ in range(3)]
    with Client(proxies[2].ports["etcd"]) as etcd:
        members = wait_until(
            lambda: (m := etcd.call("Cluster.MemberList").members)[2:] and m, "all"
        )
        assert {m.clientURLs[0] for m in members} == {
            f"http://{p.address('etcd')}" for p in proxies
        }
        leader = next(m for m in members if etcd.call("Maintenance.Status").leader == m.ID)
        assert leader.clientURLs == [f"http://{sequencer_of(proxies, 'etcd').address('etcd')}"]
    modes = [jute.word(p.ports["zk"], "srvr").split("Mode: ")[1].split()[0] for p in proxies]
    assert sorted(modes) == ["follower", "follower", "leader"]
    assert "zk_synced_followers\t2\n" in jute.word(sequencer_of(proxies, "zk").ports["zk"], "mntr")

    with (
        jute.Session(proxies[1].ports["zk"], 4000) as old,
        jute.Session(proxies[1].ports["zk"], 5000) as silent,
    ):
        old.must(jute.create("/moved", flags=jute.EPHEMERAL))
        silent.must(jute.create("/silent", flags=jute.EPHEMERAL))
        with jute.Session(proxies[2].ports["zk"], 4000, resume=old) as moved:
            assert old.closed_by_server()
            wait_until(lambda: moved.call(jute.read(jute.EXISTS, "/silent")).err, "the expiry")
            assert moved.exists("/moved")


def test_a_proxy_without_its_store_says_so(serve, store):
    proxy = serve(*PROTOCOLS)
    (oxia,) = store.servers.values()
    with jute.Session(proxy.ports["zk"]) as zk, Client(proxy.ports["etcd"]) as etcd:
        etcd.metadata = (("hasleader", "true"),)
        watch = etcd.watch(key=b"k")
        oxia.send_signal(signal.SIGSTOP)
        try:
            assert zk.closed_by_server()
            with pytest.raises(grpc.RpcError, match="etcdserver: no leader"):
                watch.receive()
            assert "not currently serving" in jute.word(proxy.ports["zk"], "srvr")
        finally:
            oxia.send_signal(signal.SIGCONT)
    wait_until(proxy.ready, "recovery")
    with jute.Session(proxy.ports["zk"], resume=zk) as resumed:
        assert resumed.id == zk.id


def test_the_peer_port_needs_the_secret(serve):
    port = free_port()
    proxy = serve("etcd", peer_listen=f"{HOST}:{port}")
    with Client(proxy.ports["etcd"]) as etcd:
        keyspace = etcd.call("Maintenance.Status").header.cluster_id
        greeting = b"oxbridge peer 1\n" + jute.i64(keyspace)
        with socket.create_connection((HOST, port)) as plain:
            plain.sendall(greeting)
            assert plain.recv(1) == b"!"
            plain.sendall(jute.blob(b"\1" + bytes(40)))
            assert plain.makefile("rb").read()[:1] in (b"", b"\x15")  # at most a TLS alert
        with socket.create_connection((HOST, port)) as secured:
            secured.sendall(greeting)
            assert secured.recv(1) == b"!"
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            with pytest.raises(ssl.SSLError):
                context.wrap_socket(secured)
        assert len(etcd.call("Cluster.MemberList").members) == 1

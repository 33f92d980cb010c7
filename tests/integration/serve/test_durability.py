"""Crashes, full disks and long runs."""

import json
import random
import resource
import time

import pytest

from harness import EmbeddedStore, binary, jute, run, wait_until
from harness.etcd import Client, failure, http_get
from harness.load import EtcdWriter, ZooKeeperWriter


def writers_on(server):
    zk, etcd = server.ports["zk"], server.ports["etcd"]
    return {
        ZooKeeperWriter("z1", zk): zk,
        ZooKeeperWriter("z2", zk): zk,
        EtcdWriter("e1", etcd): etcd,
        EtcdWriter("e2", etcd): etcd,
    }


@pytest.mark.heavy
def test_kill_9_under_load_loses_nothing(serve, seed):
    server = serve("zk", "etcd", checkpoint_bytes=4096)
    writers, rng = writers_on(server), random.Random(seed)
    checkpoints = {"zk": 0, "etcd": 0}
    for _ in range(50):
        for writer, port in writers.items():
            writer.start(port)
        for writer in writers:
            writer.wait_for_more(rng.randrange(1, 20))
        for keyspace in checkpoints:
            checkpoints[keyspace] += server.metric("oxbridge_checkpoints_total", keyspace)
        server.kill()
        for writer in writers:
            writer.stop()
        server.start()
        for writer, port in writers.items():
            writer.check(port)
    server.wait_for_records()
    server.stop()
    print({writer.name: writer.acknowledged for writer in writers}, checkpoints)
    assert min(checkpoints.values()) >= 3
    records = server.records()
    for keyspace in checkpoints:
        assert b"__oxbridge/%s/journal/e-%020d" % (keyspace.encode(), 1) not in records, "no trim"
    for writer in writers:
        assert writer.expected_records().items() <= {k: r.value for k, r in records.items()}.items()


def test_a_full_disk_fails_writes_and_loses_nothing(serve_on, tmp_path):
    """A limit on the size of files fails writes as a full disk does, and can be lifted."""
    server = serve_on(EmbeddedStore(tmp_path / "data"), "zk", "etcd")
    writers = writers_on(server)

    def limit_files(size):
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    with jute.Session(server.ports["zk"]) as zk, Client(server.ports["etcd"]) as etcd:
        zk.must(jute.create("/before", b"kept"))
        etcd.put(b"before", b"kept")
        for writer, port in writers.items():
            writer.start(port)
            writer.wait_for_more(100)
        limit_files(20000)
        for keyspace in ("zk", "etcd"):
            wait_until(lambda k=keyspace: server.metric("oxbridge_disk_full", k), "a full disk")
        for writer in writers:
            writer.stop()
        assert zk.call(jute.create("/refused")).err == jute.NOT_READ_ONLY
        assert failure(etcd.put, b"refused") == (8, "etcdserver: mvcc: database space exceeded")
        assert (zk.get("/before"), etcd.get(b"before")) == (b"kept", b"kept")
        assert http_get(server.ports["etcd"], "/health")[0] == 503

        limit_files(resource.RLIM_INFINITY)
        for keyspace in ("zk", "etcd"):
            wait_until(lambda k=keyspace: server.metric("oxbridge_sequencer", k), "recovery")
        zk.must(jute.create("/refused"))
        assert etcd.get(b"refused") is None
    for restart in (False, True):
        if restart:
            server.restart(kill=True)
        for writer, port in writers.items():
            writer.check(port)


@pytest.mark.heavy
def test_overwrites_leave_memory_disk_and_replay_flat(serve_on, tmp_path, soak):
    store = EmbeddedStore(tmp_path / "data")
    server = serve_on(store, "zk")
    bench = [binary("oxbridge-bench"), "zk", server.address("zk"), "--workload=overwrite", "--json"]
    rounds = []
    for _ in range(5):
        operations = 1_000_000 if soak else 400_000
        result = run(*bench, "--keys=1000", f"--operations={operations}", timeout=600)
        assert json.loads(result.stdout)["operations"] == operations
        server.wait_for_records()
        rounds.append({"memory": server.process.resident_bytes(), "disk": store.disk_bytes()})
    server.kill()
    journal = sum(len(r.value) for key, r in server.records().items() if b"/journal/" in key)
    began = time.monotonic()
    server.start()
    print(rounds, f"journal {journal} bytes, restart {time.monotonic() - began:.2f} s")
    # Each round journals over 40 MB. Restart time is that of the journal's length.
    assert journal < 20e6
    assert max(figures["disk"] for figures in rounds) < 120e6
    assert max(figures["memory"] for figures in rounds) < 200e6 or server.process.sanitized

"""What a proxy logs when all is well."""

from harness import jute
from harness.etcd import Client, failure


def test_clients_and_monitoring_log_nothing(serve):
    proxy = serve("zk", "etcd", checkpoint_bytes=4096)
    proxy.wait_for_records()
    at_start = proxy.process.output()
    for number in range(20):
        with jute.Session(proxy.ports["zk"]) as zk, Client(proxy.ports["etcd"]) as etcd:
            zk.must(jute.create(f"/k{number}", bytes(1000), jute.EPHEMERAL))
            zk.must(jute.read(jute.GET_DATA, f"/k{number}", watch=True))
            assert zk.call(jute.delete("/absent")).err == jute.NO_NODE
            if number % 2:
                zk.must((jute.CLOSE_SESSION, b""))
            etcd.watch(key=b"k")
            etcd.put(b"k", bytes(1000), lease=etcd.call("Lease.LeaseGrant", TTL=60).ID)
            assert failure(etcd.put, b"k", lease=1)
    for path in ("/", "/status", "/metrics", "/readyz", "/migration?keyspace=zk"):
        assert proxy.admin_get(path)[0] == 200
    proxy.process.wait_until(
        lambda: proxy.metric("oxbridge_checkpoints_total", "etcd"), "a checkpoint"
    )
    proxy.wait_for_records()
    assert proxy.process.output() == at_start

    proxy.restart()
    proxy.stop()
    assert {line.split()[1] for line in proxy.log.read_text().splitlines()} == {"info"}

"""/metrics, against traffic that is known."""

import re
import signal

import pytest

from harness import HOST, ROOT, free_port, jute
from harness.etcd import Client, Etcd, failure, pb, post
from migration.sources import Source, cut_over, migrate, wait_for, write_directly

from .prometheus import alert_names, by_operation, promtool, wait_for_metric


def test_zookeeper_traffic(serve):
    proxy = serve("zk")
    with jute.Session(proxy.ports["zk"]) as zk, jute.Session(proxy.ports["zk"]) as other:
        for number in range(3):
            zk.must(jute.create(f"/k{number}"))
            other.must(jute.read(jute.GET_DATA, f"/k{number}", watch=True))
        assert zk.call(jute.read(jute.EXISTS, "/absent")).err == jute.NO_NODE
        zk.send(*[jute.set_data("/k0", b"v"), jute.read(jute.GET_DATA, "/k0")] * 2000)
        assert not any(zk.receive().err for _ in range(4000))

        expected = {"create": 3, "getData": 2003, "exists": 1, "setData": 2000}
        assert by_operation(proxy, "requests_total", "zk") == expected
        assert by_operation(proxy, "request_duration_seconds_count", "zk") == expected
        assert by_operation(proxy, "request_duration_seconds_sum", "zk")["setData"] > 0
        assert proxy.metric("oxbridge_sessions", "zk") == 2
        assert proxy.metric("oxbridge_watches", "zk") == 2  # the third has fired
        other.must((jute.CLOSE_SESSION, b""))
        wait_for_metric(proxy, "watches", "zk", lambda count: count == 0)
        assert proxy.metric("oxbridge_sessions", "zk") == 1


def test_etcd_traffic(serve):
    proxy = serve("etcd")
    with Client(proxy.ports["etcd"]) as etcd:
        before = proxy.metrics()
        for number in range(5):
            etcd.put(b"k%d" % number)
        for name in ("journal_append_duration_seconds_count", "journal_sequence"):
            sample = f'oxbridge_{name}{{keyspace="etcd"}}'
            assert proxy.metrics()[sample] - before[sample] >= 5
        etcd.get(b"k0")
        assert post(etcd.port, "kv/range", {"key": "aw=="})[0] == 200
        assert failure(etcd.call, "KV.Range", key=b"k", revision=1000)
        leases = [etcd.call("Lease.LeaseGrant", TTL=600).ID for _ in range(3)]
        etcd.call("Lease.LeaseRevoke", ID=leases[0])
        watch = etcd.watch(key=b"a")
        watch.send(pb.WatchRequest(create_request={"key": b"b"}))
        assert watch.receive().created

        timed = {"KV/Put": 5, "KV/Range": 3, "Lease/LeaseGrant": 3, "Lease/LeaseRevoke": 1}
        assert by_operation(proxy, "request_duration_seconds_count", "etcd") == timed
        assert by_operation(proxy, "requests_total", "etcd") == timed | {"Watch/Watch": 1}
        assert proxy.metric("oxbridge_leases", "etcd") == 2
        assert proxy.metric("oxbridge_watches", "etcd") == 2
        watch.close()
        wait_for_metric(proxy, "watches", "etcd", lambda count: count == 0)


def test_promtool_and_the_manual_agree_with_the_metrics(serve):
    proxy = serve("zk", "etcd")
    with jute.Session(proxy.ports["zk"]) as zk, Client(proxy.ports["etcd"]) as etcd:
        zk.must(jute.create('/a"b'))
        etcd.put(b'a"\n')
    text = proxy.admin_get("/metrics")[1]
    checked = promtool("check", "metrics", stdin=text)
    assert not checked.stdout + checked.stderr
    manual = (ROOT / "docs/monitoring.md").read_text()
    assert set(re.findall(r"oxbridge_\w+", manual)) == set(re.findall(r"# TYPE (\w+)", text))
    assert set(re.findall(r"`(Oxbridge\w+)`", manual)) == set(alert_names())


@pytest.mark.stores("oxia")
def test_a_follower_lags_while_no_entry_comes(serve, store):
    proxies = [serve("zk"), serve("zk")]
    follower = min(proxies, key=lambda proxy: proxy.metric("oxbridge_sequencer", "zk"))
    wait_for_metric(follower, "proxies", "zk", lambda count: count == 2)
    assert follower.metric("oxbridge_shards", "zk") == store.shards
    processes = list(store.servers.values())
    for process in processes:
        process.send_signal(signal.SIGSTOP)
    try:
        wait_for_metric(follower, "follower_lag_seconds", "zk", lambda lag: lag > 1)
    finally:
        for process in processes:
            process.send_signal(signal.SIGCONT)
    wait_for_metric(follower, "follower_lag_seconds", "zk", lambda lag: lag < 1)


@pytest.mark.parametrize("protocol", [pytest.param("zk", marks=pytest.mark.heavy), "etcd"])
def test_a_migration(serve, tmp_path, protocol):
    def metric(name):
        return proxy.metric(f"oxbridge_migration_{name}", protocol)

    with Source(protocol, tmp_path) as source:
        proxy = serve(protocol, **source.flags)
        if protocol == "zk":
            with jute.Session(proxy.ports["zk"]) as zk:
                for number in range(20):
                    zk.must(jute.create(f"/k{number}"))
                zk.must((jute.CLOSE_SESSION, b""))
            relayed = {"create": 20, "closeSession": 1}
        else:
            with Client(proxy.ports["etcd"]) as etcd:
                for number in range(20):
                    etcd.put(b"/k%d" % number)
            relayed = {"KV/Put": 20}
        assert by_operation(proxy, "requests_total", protocol) == relayed
        assert (metric("phase"), metric("copied_keys")) == (1, 0)

        migrate(proxy, "start")
        wait_for_metric(proxy, "migration_phase", protocol, lambda phase: phase == 3)
        wait_for_metric(proxy, "migration_source_keys", protocol, lambda count: count >= 20)
        assert metric("copied_keys") >= 20 and metric("mismatches") == 0
        cut_over(proxy)
        wait_for(proxy, lambda status: status["reverse"]["watching"], "the watch")
        wait_for_metric(proxy, "migration_blockers", protocol, lambda count: count == 0)
        assert (metric("phase"), metric("rollback_closed")) == (5, 0)

        write_directly(source, "/direct")
        wait_for_metric(proxy, "migration_direct_writes", protocol, lambda count: count == 1)
        assert metric("blockers") >= 1

    if protocol == "zk":
        with jute.Session(proxy.ports["zk"]) as zk:
            zk.must(jute.create("/unsent"))
    else:
        with Client(proxy.ports["etcd"]) as etcd:
            etcd.put(b"/unsent")
    assert metric("reverse_backlog") >= 1
    wait_for_metric(proxy, "migration_lag_seconds", protocol, lambda lag: lag > 0.2)


@pytest.mark.heavy
def test_mismatches(serve, tmp_path):
    port = free_port()
    with Etcd(tmp_path / "impostor", port=port) as impostor, Client(port) as etcd:
        etcd.put(b"k", b"other")
        impostor.stop()
    with Etcd(tmp_path / "source", port=port), Client(port) as etcd:
        etcd.put(b"k", b"copied")
        proxy = serve("etcd", etcd_source=f"http://{HOST}:{port}", etcd_source_verify_s=1)
        migrate(proxy, "start")
        assert proxy.metric("oxbridge_migration_mismatches", "etcd") == 0
    with Etcd(tmp_path / "impostor", port=port):
        wait_for_metric(proxy, "migration_mismatches", "etcd", lambda count: count > 0)

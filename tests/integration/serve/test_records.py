"""Each key's record in the store."""

from harness import jute
from harness.etcd import Client


def users_records(server):
    records = server.records()
    return {
        key: r for key, r in records.items() if not key.startswith(b"__oxbridge/") or b"~" in key
    }


def test_records_hold_the_values_on_all_shards(serve, store):
    server = serve("zk", "etcd")
    expected = {}
    with jute.Session(server.ports["zk"]) as zk, Client(server.ports["etcd"]) as etcd:
        for number in range(200):
            path, value = f"/k{number}", b"\xff\0%d" % number
            zk.must(jute.create(path, b"first"))
            etcd.put(path.encode(), b"first")
            if number == 100:
                server.wait_for_records()
            if number % 5:
                zk.must(jute.set_data(path, value))
                etcd.put(path.encode(), value)
                expected |= {f"/zk{path}".encode(): value, f"/etcd{path}".encode(): value}
        server.wait_for_records()
        for number in range(0, 200, 5):
            zk.must(jute.delete(f"/k{number}"))
            etcd.call("KV.DeleteRange", key=b"/k%d" % number)
    assert server.metric("oxbridge_record_repairs_total", "zk") == 0
    server.stop()  # which waits for the records
    records = users_records(server)
    assert {key: record.value for key, record in records.items()} == expected
    assert len({record.shard for record in records.values()}) == store.shards


def test_a_lone_keyspace_has_no_prefix_and_escapes_what_oxia_cannot_hold(serve):
    server = serve("etcd")
    odd = [b"\xff\xfe", b"__oxia/x", b"__oxbridge/claims"]
    with Client(server.ports["etcd"]) as etcd:
        for key in [b"plain", *odd]:
            etcd.put(key, b"value")
    server.restart()
    server.wait_for_records()
    assert server.metric("oxbridge_record_repairs_total", "etcd") == 0
    server.stop()
    escaped = [b"__oxbridge/~escaped/etcd/" + key.hex().encode() for key in odd]
    assert sorted(users_records(server)) == sorted([b"plain", *escaped])


def test_the_stored_prefix_holds(serve):
    serve("zk", "etcd").stop()
    server = serve("zk")
    with jute.Session(server.ports["zk"]) as zk:
        zk.must(jute.create("/later"))
    server.stop()
    assert list(users_records(server)) == [b"/zk/later"]

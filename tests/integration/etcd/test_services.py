"""What the differential test leaves out, since it depends on time, size or blocking. Where real
etcd can do the same, the test runs on it too, which shows that the test is right."""

import contextlib
import http.client
import json
import socket

import grpc
import pytest

from harness import HOST, wait_until
from harness.etcd import Client, Etcd, failure, http_get, pb, post


@pytest.fixture(params=["oxbridge", "etcd"])
def start(request, serve, tmp_path):
    """`start(max_txn_ops=4)` returns the port of a server with that flag."""
    with contextlib.ExitStack() as stack:

        def start(**flags):
            if request.param == "oxbridge":
                return serve("etcd", **flags).ports["etcd"]
            if "etcd_progress_interval_ms" in flags:
                flags = {
                    "watch_progress_notify_interval": f"{flags['etcd_progress_interval_ms']}ms"
                }
            words = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
            return stack.enter_context(Etcd(tmp_path / "etcd", *words)).port

        yield start


def test_size_limits(start):
    with Client(start(max_txn_ops=4)) as etcd:
        etcd.put(b"k", bytes(1_570_000))
        assert failure(etcd.put, b"k", bytes(1_573_000)) == (3, "etcdserver: request is too large")
        assert failure(etcd.put, b"k", bytes(3 << 20)) == (
            8,
            "grpc: received message larger than max (3145736 vs. 2097152)",
        )
        assert "too many operations" in failure(etcd.call, "KV.Txn", compare=[{"key": b"k"}] * 5)[1]


def test_gzip_bad_protobuf_and_unknown_methods(start):
    with Client(start()) as etcd:
        request = pb.PutRequest(key=b"k", value=b"z" * 9999)
        etcd.method("KV.Put")(request, compression=grpc.Compression.Gzip)
        assert etcd.get(b"k") == request.value
        assert failure(etcd.channel.unary_unary("/etcdserverpb.KV/Put"), b"\xff\xff")[0] == 13
        assert failure(etcd.channel.unary_unary("/etcdserverpb.KV/Nope"), b"")[0] == 12
        assert etcd.call("Health.Check").status == pb.HealthResponse.SERVING


def test_a_large_revision_comes_in_fragments(start):
    with Client(start()) as etcd:
        for number in range(5):
            etcd.put(b"k%d" % number, bytes(900_000))
        watch = etcd.watch(key=b"k", range_end=b"l", prev_kv=True, fragment=True)
        etcd.call("KV.DeleteRange", key=b"k", range_end=b"l")
        pieces = [watch.receive() for _ in range(3)]
        assert [(len(piece.events), piece.fragment) for piece in pieces] == [
            (2, True),
            (2, True),
            (1, False),
        ]


def test_a_quiet_watch_is_told_of_progress(start):
    with Client(start(etcd_progress_interval_ms=200)) as etcd:
        watch = etcd.watch(key=b"quiet", progress_notify=True)
        revision = etcd.put(b"other")
        assert not wait_until(
            lambda: (r := watch.receive()).header.revision == revision and r, "progress"
        ).events


def test_the_nospace_alarm(start):
    port = start(quota_backend_bytes=1 << 20)
    with Client(port) as etcd:
        with pytest.raises(grpc.RpcError, match="mvcc: database space exceeded"):
            for _ in range(1000):
                etcd.put(b"k", bytes(100_000))
        (alarm,) = etcd.call("Maintenance.Alarm").alarms
        assert alarm.alarm == pb.NOSPACE
        assert etcd.call("Maintenance.Status").errors == [
            f"memberID:{alarm.memberID} alarm:NOSPACE "
        ]
        assert json.loads(http_get(port, "/health")[1]) == {
            "health": "false",
            "reason": "ALARM NOSPACE",
        }
        assert http_get(port, "/health?exclude=NOSPACE")[0] == 200
        assert failure(etcd.call, "Lease.LeaseGrant", TTL=5)[0] == 8
        revision = etcd.call("KV.DeleteRange", key=b"k").header.revision
        etcd.call("KV.Compact", revision=revision, physical=True)
        etcd.call("Maintenance.Defragment")
        etcd.call("Maintenance.Alarm", action=2, memberID=alarm.memberID, alarm=alarm.alarm)
        etcd.put(b"k")


def test_pages(start):
    port = start()
    assert json.loads(http_get(port, "/version")[1])["etcdcluster"] == "3.6.0"
    assert json.loads(http_get(port, "/health")[1]) == {"health": "true", "reason": ""}
    assert [http_get(port, path) for path in ("/livez", "/readyz", "/readyz/data_corruption")] == [
        (200, "ok\n")
    ] * 3
    verbose = http_get(port, "/readyz?verbose&exclude=non_learner")[1].splitlines()
    assert sorted(verbose) == [
        "[+]data_corruption ok",
        "[+]linearizable_read ok",
        "[+]serializable_read ok",
        "ok",
    ]
    assert http_get(port, "/v3alpha/kv/range", "POST")[0] == 404


def test_the_gateway_takes_what_clients_send(start):
    port = start()
    assert post(port, "lease/grant", {"ttl": 50, "ID": "7"})[1]["TTL"] == "2"
    assert post(port, "kv/lease/timetolive", {"ID": 8})[1]["TTL"] == "-1"
    assert post(port, "kv/put", {"key": "_w", "value": None, "prevKv": True})[0] == 200
    assert (
        post(port, "kv/range", {"key": "/w==", "sort_order": "DESCEND", "limit": 1.0})[1]["count"]
        == "1"
    )
    assert http_get(port, "/v3beta/maintenance/status", "POST")[0] == 200
    for body in ("{", '{"key": "!"}', '{"limit": "x"}', "[]"):
        status, text = http_get(port, "/v3/kv/range", "POST", body)
        assert (status, json.loads(text)["code"]) == (400, 3)
    lines = http_get(port, "/v3/lease/keepalive", "POST", '{"ID": 9}\n{"ID": 10}')[1].splitlines()
    assert [json.loads(line)["result"].keys() for line in lines] == [{"header", "ID"}] * 2


def test_a_gateway_watch_has_one_message_in_each_chunk(start):
    port = start()
    with contextlib.closing(http.client.HTTPConnection(HOST, port, timeout=60)) as connection:
        connection.request("POST", "/v3/watch", json.dumps({"create_request": {"key": "aw=="}}))
        response = connection.getresponse()
        assert response.chunked and json.loads(response.read1())["result"]["created"]
        for method in ("put", "deleterange"):
            post(port, f"kv/{method}", {"key": "aw=="})
            (event,) = json.loads(response.read1())["result"]["events"]
            assert event.get("type") == {"put": None, "deleterange": "DELETE"}[method]


def contenders(etcd, name):
    return etcd.call("KV.Range", key=name + b"/", range_end=name + b"0").count


def test_the_lock_service(start):
    port = start()
    with Client(port) as etcd:
        first, second, third = (
            etcd.call("Lease.LeaseGrant", ID=n, TTL=600).ID for n in (10, 11, 12)
        )
        assert [etcd.call("Lock.Lock", name=b"m", lease=first).key for _ in range(2)] == [
            b"m/a"
        ] * 2
        waiters = []
        for lease in (second, third):
            waiters.append(etcd.method("Lock.Lock").future(pb.LockRequest(name=b"m", lease=lease)))
            wait_until(lambda: contenders(etcd, b"m") == 1 + len(waiters), "a contender")
        waiters[0].cancel()
        wait_until(lambda: contenders(etcd, b"m") == 2, "the withdrawal")
        assert not waiters[1].done()
        etcd.call("Lock.Unlock", key=b"m/a")
        assert waiters[1].result(60).key == b"m/c"
        assert failure(etcd.call, "Lock.Lock", name=b"m", lease=99) == (
            2,
            "etcdserver: requested lease not found",
        )
        key = post(port, "lock/lock", {"name": "bg=="})[1]["key"]
        lease = int(post(port, "kv/range", {"key": key})[1]["kvs"][0]["lease"])
        assert etcd.call("Lease.LeaseTimeToLive", ID=lease).grantedTTL == 60


def test_the_election_service(start):
    with Client(start()) as etcd:
        first, second = (etcd.call("Lease.LeaseGrant", TTL=600).ID for _ in range(2))
        assert failure(etcd.call, "Election.Leader", name=b"e") == (2, "election: no leader")
        leader = etcd.call("Election.Campaign", name=b"e", lease=first, value=b"one").leader
        observed = etcd.call("Election.Observe", name=b"e")
        assert next(observed).kv.value == b"one"
        rival = etcd.method("Election.Campaign").future(
            pb.CampaignRequest(name=b"e", lease=second, value=b"three")
        )
        wait_until(lambda: contenders(etcd, b"e") == 2, "a rival")
        etcd.call("Election.Proclaim", leader=leader, value=b"two")
        assert next(observed).kv.value == etcd.call("Election.Leader", name=b"e").kv.value == b"two"
        etcd.call("Election.Resign", leader=leader)
        assert (rival.result(60).leader.lease, next(observed).kv.value) == (second, b"three")
        assert failure(etcd.call, "Election.Proclaim", leader=leader) == (2, "election: not leader")
        assert failure(etcd.call, "Election.Resign") == (2, '"leader" field must be provided')


def test_periodic_compaction(start):
    with Client(start(auto_compaction_retention="1s")) as etcd:
        old = etcd.put(b"k")
        etcd.put(b"k")

        def compacted():
            with contextlib.suppress(AssertionError):
                return "compacted" in failure(etcd.call, "KV.Range", key=b"k", revision=old)[1]

        wait_until(compacted, "a compaction")


# ---- Only on oxbridge ----


def test_compaction_by_revision(serve):
    flags = {
        "auto_compaction_mode": "revision",
        "auto_compaction_retention": 5,
        "etcd_compaction_check_ms": 20,
    }
    with Client(serve("etcd", **flags).ports["etcd"]) as etcd:
        last = [etcd.put(b"k") for _ in range(20)][-1]
        wait_until(
            lambda: etcd.call("Maintenance.HashKV").compact_revision == last - 5, "a compaction"
        )


def test_a_zero_byte_does_not_cut_a_password_short(serve):
    with Client(serve("etcd").ports["etcd"]) as etcd:
        code, message = failure(etcd.call, "Auth.UserAdd", name="ann", password="a\0secret")
        assert (code, "zero byte" in message, etcd.call("Auth.UserList").users) == (3, True, [])


@pytest.mark.parametrize("open_status", [False, True])
def test_status_without_a_login(serve, open_status):
    urls = "http://a.example:1,https://b.example:2"
    port = serve("etcd", etcd_open_status=open_status, advertise_client_urls=urls).ports["etcd"]
    with Client(port) as etcd:
        assert etcd.call("Cluster.MemberList").members[0].clientURLs == urls.split(",")
        etcd.call("Auth.UserAdd", name="root", password="root")
        etcd.call("Auth.UserGrantRole", user="root", role="root")
        etcd.call("Auth.AuthEnable")
    assert (post(port, "maintenance/status", {})[0] == 200) == open_status


def test_range_stream(serve):
    with Client(serve("etcd").ports["etcd"]) as etcd:
        for number in range(60):
            etcd.put(b"k%02d" % number, bytes(100_000))
        for options in (
            {},
            {"limit": 25},
            {"count_only": True},
            {"revision": 5},
            {"keys_only": True},
        ):
            span = {"key": b"k", "range_end": b"l", **options}
            chunks = [chunk.range_response for chunk in etcd.call("KV.RangeStream", **span)]
            assert not any(chunk.HasField("header") or chunk.count for chunk in chunks[:-1])
            merged = pb.RangeResponse.FromString(
                b"".join(chunk.SerializeToString() for chunk in chunks)
            )
            assert merged == etcd.call("KV.Range", **span)
        assert failure(lambda: list(etcd.call("KV.RangeStream", key=b"k", sort_target=2)))[0] == 12


def test_thousands_of_watchers_each_get_their_own_events(serve):
    with Client(serve("etcd").ports["etcd"]) as etcd:
        stream = etcd.watch(key=b"k0000")
        for number in range(1, 5000):
            stream.send(
                pb.WatchRequest(
                    create_request={"key": b"k%04d" % number, "range_end": b"k%04d" % (number + 1)}
                )
            )
        assert all(stream.receive().watch_id == number for number in range(1, 5000))
        for number in range(0, 5000, 50):
            revision = etcd.put(b"k%04d" % number)
        stream.send(pb.WatchRequest(progress_request={}))
        assert [stream.receive().watch_id for _ in range(101)] == [*range(0, 5000, 50), -1]
        assert etcd.put(b"k0000") == revision + 1


def test_a_slow_watcher_loses_nothing_and_costs_little(serve):
    server = serve("etcd", checkpoint_bytes=1 << 40)
    with (
        Client(server.ports["etcd"], options=[("grpc.http2.bdp_probe", 0)]) as slow,
        Client(server.ports["etcd"]) as etcd,
    ):
        creates = [pb.WatchRequest(create_request={"key": b"k"})] * 40
        responses = slow.send("Watch.Watch", iter(creates))
        assert all(next(responses).created for _ in creates)
        before = server.process.resident_bytes()
        revisions = [etcd.put(b"k", bytes(100_000)) for _ in range(100)]
        assert server.process.resident_bytes() - before < 250e6, "400 MB of events are waiting"
        seen = {watch_id: [] for watch_id in range(40)}
        while sum(map(len, seen.values())) < 4000:
            response = next(responses)
            seen[response.watch_id] += [event.kv.mod_revision for event in response.events]
        assert all(own == revisions for own in seen.values())


def test_membership_cannot_be_changed(serve):
    status, body = post(
        serve("etcd").ports["etcd"], "cluster/member/add", {"peerURLs": ["http://a:1"]}
    )
    assert (status, "the members are the proxies" in body["message"]) == (400, True)


@pytest.mark.parametrize(
    "garbage", [b"\0\1\2\3\4" * 9, b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\xff" * 99]
)
def test_a_malformed_frame_ends_only_its_own_connection(serve, garbage):
    port = serve("etcd").ports["etcd"]
    with Client(port) as etcd, socket.create_connection((HOST, port), 60) as bad:
        watch = etcd.watch(key=b"k")
        bad.sendall(garbage)
        with bad.makefile("rb") as answer:
            assert len(answer.read()) < 1000
        assert etcd.put(b"k") == watch.receive().header.revision

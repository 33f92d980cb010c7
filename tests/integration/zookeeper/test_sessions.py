"""What depends on time or on connections, which the differential test leaves out."""

import socket
from types import SimpleNamespace

import pytest

from harness import HOST, jute, wait_until
from harness.jute import Session, blob, i32, word


def test_a_silent_session_expires_and_a_busy_one_does_not(serve):
    port = serve("zk", zk_tick_ms=100, zk_max_session_ms=60000).ports["zk"]
    with Session(port, 3000) as busy, Session(port, 4000) as silent:
        busy.must(jute.create("/busy", flags=jute.EPHEMERAL))
        silent.must(jute.create("/silent", flags=jute.EPHEMERAL))
        wait_until(lambda: busy.call(jute.read(jute.EXISTS, "/silent")).err, "the expiry")
        assert busy.exists("/busy")
        assert silent.closed_by_server()
    with Session(port, resume=silent) as late:
        assert (late.id, late.timeout_ms, late.password) == (0, 0, bytes(16))


def test_the_timeout_is_clamped(serve):
    port = serve("zk").ports["zk"]
    with Session(port, 1) as short, Session(port, 10**9) as long:
        assert (short.timeout_ms, long.timeout_ms) == (4000, 40000)


def test_a_wrong_password_does_not_disturb_the_session(serve):
    port = serve("zk").ports["zk"]
    with Session(port) as owner:
        with Session(port, resume=SimpleNamespace(id=owner.id, password=b"x" * 16)) as thief:
            assert thief.id == 0
        owner.must(jute.create("/still-here"))


def test_a_client_from_the_future_is_turned_away(serve):
    with pytest.raises(ConnectionError):
        Session(serve("zk").ports["zk"], last_zxid=1 << 40)


def test_a_session_outlives_a_restart_and_still_expires(serve):
    server = serve("zk", zk_tick_ms=100, zk_max_session_ms=60000)
    port = server.ports["zk"]
    with Session(port) as kept, Session(port, 2000) as abandoned:
        kept.must(jute.create("/kept", flags=jute.EPHEMERAL))
        abandoned.must(jute.create("/abandoned", flags=jute.EPHEMERAL))
        server.restart()
    with Session(port, resume=kept, last_zxid=kept.zxid) as resumed:
        assert resumed.id == kept.id
        wait_until(lambda: not resumed.exists("/abandoned"), "the expiry")
        assert resumed.exists("/kept")


def test_containers_and_ttl_nodes_are_reaped(serve):
    def container(path):
        return jute.create(path, flags=jute.CONTAINER, opcode=jute.CREATE_CONTAINER)

    def expiring(path, ttl):
        return jute.create(path, flags=jute.TTL, opcode=jute.CREATE_TTL, ttl=ttl)

    with Session(serve("zk", zk_reap_interval_ms=50).ports["zk"]) as zk:
        nodes = [container("/unused"), container("/a"), container("/a/b"), expiring("/a/b/c", 1)]
        nodes += [expiring("/young", 10**7), expiring("/parent", 1), jute.create("/parent/child")]
        zk.must(jute.multi(nodes))
        wait_until(lambda: not zk.exists("/a"), "three levels to be reaped")
        assert zk.must(jute.read(jute.GET_CHILDREN, "/")) == (
            [b"parent", b"unused", b"young", b"zookeeper"],
        )


def test_a_long_pipeline_is_answered_in_order(serve):
    with Session(serve("zk", zk_max_outstanding=50).ports["zk"]) as zk:
        zk.must(jute.create("/n"))
        for number in range(500):
            zk.send(jute.set_data("/n", b"%d" % number), jute.read(jute.GET_DATA, "/n"))
        for number in range(500):
            assert zk.receive().body[0].version == number + 1
            assert zk.receive().body[0] == b"%d" % number


@pytest.mark.parametrize(
    "garbage",
    [i32(-5), i32(1 << 20), blob(b"abc"), blob(i32(1) + i32(999)), b"GET / HTTP/1.1\r\n\r\n"],
    ids=["negative", "too large", "no header", "unknown opcode", "http"],
)
def test_a_malformed_frame_ends_only_its_own_connection(serve, garbage):
    port = serve("zk").ports["zk"]
    with Session(port) as good, Session(port) as bad:
        bad.socket.sendall(garbage)
        assert bad.input.read() in (b"", blob(i32(1) + jute.i64(-1) + i32(-6)))
        with socket.create_connection((HOST, port)) as fresh:
            fresh.sendall(garbage)
            assert fresh.recv(1) == b""
        good.must(jute.create("/fine"))


def test_the_largest_frame_passes(serve):
    with Session(serve("zk").ports["zk"]) as zk:
        data = b"x" * (0xFFFFF - 8 - len(jute.create("/big")[1]))
        zk.must(jute.create("/big", data))
        assert zk.get("/big") == data


def test_connections_from_one_address_are_limited(serve):
    port = serve("zk", zk_max_client_connections=2).ports["zk"]
    with Session(port), Session(port), pytest.raises(ConnectionError):
        Session(port)


def test_a_full_tree_refuses_to_grow_and_can_shrink(serve):
    with Session(serve("zk", zk_quota_bytes=10000).ports["zk"]) as zk:
        zk.must(jute.create("/big", bytes(10000)))
        assert zk.call(jute.create("/more")).err == jute.QUOTA_EXCEEDED
        zk.must(jute.set_data("/big", b""))
        zk.must(jute.create("/more"))


def test_a_client_that_stops_reading_costs_bounded_memory(serve):
    server = serve("zk")
    with Session(server.ports["zk"]) as stuck, Session(server.ports["zk"]) as other:
        stuck.must(jute.create("/big", bytes(1_000_000)))
        before = server.process.resident_bytes()
        stuck.send(*[jute.read(jute.GET_DATA, "/big")] * 1000)
        for number in range(100):
            other.must(jute.create(f"/n{number}"))
        assert server.process.resident_bytes() - before < 200e6
        assert all(len(stuck.receive().body[0]) == 1_000_000 for _ in range(1000))


def test_large_reads_between_two_writes_are_all_answered(serve):
    with Session(serve("zk").ports["zk"]) as zk:
        zk.must(jute.create("/big"))
        reads = [jute.read(jute.GET_DATA, "/big")] * 400
        zk.send(jute.set_data("/big", bytes(1_000_000)), *reads, jute.set_data("/big", b""))
        assert zk.receive().err == 0
        assert all(len(zk.receive().body[0]) == 1_000_000 for _ in reads)
        assert zk.receive().body[0].version == 2


def test_connections_in_all_are_limited(serve):
    port = serve("zk", zk_max_connections=2).ports["zk"]
    with Session(port), Session(port), pytest.raises(ConnectionError):
        Session(port)


def test_ttl_nodes_can_be_switched_off(serve):
    with Session(serve("zk", zk_ttl_nodes=False).ports["zk"]) as zk:
        assert zk.call(jute.create("/t", flags=jute.TTL, opcode=jute.CREATE_TTL, ttl=9)).err == -6


def test_the_basic_four_letter_words(serve):
    port = serve("zk").ports["zk"]
    with Session(port) as zk:
        zk.must(jute.create("/e", flags=jute.EPHEMERAL))
        assert word(port, "ruok\n") == "imok"
        assert word(port, "srvr").endswith("Zxid: 0x2\nMode: standalone\nNode count: 6\n")
        figures = dict(line.split("\t") for line in word(port, "mntr").splitlines())
        assert (figures["zk_ephemerals_count"], figures["zk_server_state"]) == ("1", "standalone")
        assert word(port, "dump") == "dump is not executed because it is not in the whitelist.\n"

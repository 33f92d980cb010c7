"""Unmodified etcdctl."""

import json

from harness import Process, wait_until
from harness.etcd import Client, etcdctl, tool


def background(port, log, *arguments):
    return Process([tool("etcdctl"), f"--endpoints=127.0.0.1:{port}", *arguments], log)


def test_put_get_and_txn(serve):
    port = serve("etcd").ports["etcd"]
    assert etcdctl(port, "put", "k", "one") == "OK\n"
    script = 'value("k") = "one"\n\nput k two\n\nput k wrong\n\n'
    assert etcdctl(port, "txn", stdin=script).split() == ["SUCCESS", "OK"]
    assert etcdctl(port, "get", "k") == "k\ntwo\n"
    assert etcdctl(port, "get", "k", "--rev=2", "--print-value-only") == "one\n"
    assert etcdctl(port, "del", "--prefix", "") == "1\n"


def test_watch(serve, tmp_path):
    port = serve("etcd").ports["etcd"]
    etcdctl(port, "put", "/w/a", "past")
    with background(port, tmp_path / "watch.log", "watch", "--prefix", "/w/", "--rev=1") as watch:
        watch.wait_until(lambda: "past" in watch.output(), "the old event")
        etcdctl(port, "del", "/w/a")
        watch.wait_until(lambda: "DELETE\n/w/a\n" in watch.output(), "the new event")


def test_a_lease_lives_while_it_is_kept_alive(serve, tmp_path):
    port = serve("etcd").ports["etcd"]
    lease = etcdctl(port, "lease", "grant", "4").split()[1]
    with background(port, tmp_path / "keep.log", "lease", "keep-alive", lease) as keeper:
        etcdctl(port, "put", "leased", "v", f"--lease={lease}")
        keeper.wait_until(lambda: keeper.output().count("TTL(4)") > 4, "more than one TTL")
        assert "attached keys([leased])" in etcdctl(port, "lease", "timetolive", lease, "--keys")
    wait_until(lambda: etcdctl(port, "get", "leased") == "", "the expiry")
    assert "already expired" in etcdctl(port, "lease", "timetolive", lease)


def test_lock_and_elect_wait_their_turn(serve, tmp_path):
    port = serve("etcd").ports["etcd"]
    for command in (["lock", "mutex"], ["elect", "vote", "proposal"]):
        name = command[1]
        with Client(port) as client, background(port, tmp_path / "1.log", *command) as first:
            first.wait_until(lambda name=name: f"{name}/" in first.output(), "the first to win")
            with background(port, tmp_path / "2.log", *command) as second:
                span = {"key": f"{name}/".encode(), "range_end": f"{name}0".encode()}
                wait_until(lambda span=span: client.call("KV.Range", **span).count == 2, "a rival")
                assert second.output() == ""
                first.stop()
                second.wait_until(lambda name=name: f"{name}/" in second.output(), "its turn")


def test_members_status_and_health(serve):
    server = serve("etcd")
    port = server.ports["etcd"]
    (member,) = json.loads(etcdctl(port, "member", "list", "-w", "json"))["members"]
    assert member["clientURLs"] == [f"http://{server.address('etcd')}"]
    (endpoint,) = json.loads(etcdctl(port, "endpoint", "status", "--cluster", "-w", "json"))
    assert endpoint["Status"]["leader"] == member["ID"]
    assert "3.6.17" in etcdctl(port, "endpoint", "status", "-w", "table")
    assert json.loads(etcdctl(port, "endpoint", "health", "-w", "json"))[0]["health"]

"""Unmodified ZooKeeper clients."""

import concurrent.futures
import contextlib
import queue
import threading

from kazoo.client import KazooClient

from harness import ROOT, run, wait_until
from harness.waiting import DEADLINE_S
from harness.zookeeper import java


@contextlib.contextmanager
def kazoo(server):
    client = KazooClient(server.address("zk"), timeout=30)
    client.start(DEADLINE_S)
    try:
        yield client
    finally:
        client.stop()
        client.close()


def test_the_shell(serve):
    commands = ["create /shell hello", "create -s /shell/n- x", "set /shell again", "ls /shell"]
    commands += ["get -s /shell", "deleteall /shell", "ls /", "quit"]
    shell = java(
        "zookeeper", "org.apache.zookeeper.ZooKeeperMain", "-server", serve("zk").address("zk")
    )
    done = run(*shell, stdin="\n".join(commands) + "\n")
    lines = (done.stdout + done.stderr).splitlines()
    expected = ["Created /shell", "[n-0000000000]", "again", "dataVersion = 1", "[zookeeper]"]
    assert [line for line in expected if line not in lines] == []


def test_the_c_client(serve, tmp_path):
    program = tmp_path / "zk-c-client"
    run("cc", "-o", program, ROOT / "tests/tools/zk_c_client.c", "-lzookeeper_mt", "-pthread")
    assert run(program, serve("zk").address("zk")).stdout == "ok\n"


def test_kazoo_lock_has_one_holder(serve):
    server = serve("zk")

    def add_under_lock(_):
        with kazoo(server) as client:
            for _ in range(25):
                with client.Lock("/lock"):
                    client.set("/count", b"%d" % (int(client.get("/count")[0]) + 1))

    with kazoo(server) as client, concurrent.futures.ThreadPoolExecutor(4) as pool:
        client.create("/count", b"0")
        list(pool.map(add_under_lock, range(4)))
        assert client.get("/count")[0] == b"100"
        assert client.server_version()[:2] == (3, 9)


def test_kazoo_election_passes_on(serve):
    server = serve("zk")
    leaders, resign = queue.Queue(), threading.Event()

    def stand(name):
        with kazoo(server) as client:
            client.Election("/vote", name).run(lambda: (leaders.put(name), resign.wait(DEADLINE_S)))

    with kazoo(server) as client, concurrent.futures.ThreadPoolExecutor(2) as pool:
        first = pool.submit(stand, "first")
        assert leaders.get(timeout=DEADLINE_S) == "first"
        second = pool.submit(stand, "second")
        wait_until(lambda: client.Election("/vote").contenders() == ["first", "second"], "a rival")
        assert leaders.empty()
        resign.set()
        assert leaders.get(timeout=DEADLINE_S) == "second"
        first.result(), second.result()


def test_kazoo_children_watch_sees_a_member_come_and_go(serve):
    server = serve("zk")
    seen = queue.Queue()
    with kazoo(server) as client:
        client.create("/members")
        client.ChildrenWatch("/members", seen.put)
        assert seen.get(timeout=DEADLINE_S) == []
        with kazoo(server) as member:
            member.create("/members/a", ephemeral=True)
            assert seen.get(timeout=DEADLINE_S) == ["a"]
        assert seen.get(timeout=DEADLINE_S) == []

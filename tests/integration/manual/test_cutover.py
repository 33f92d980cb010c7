"""Follows docs/cutover.md: runs its commands as they stand, and does what its prose says."""

import contextlib
import shutil

import pytest
from kazoo.client import KazooClient

from cutover import zookeeper_data as data
from cutover.commands import at
from harness import STORES, free_port, jute, wait_until
from harness.etcd import Client, Etcd, pb, restore

from .runbook import Runbook


@contextlib.contextmanager
def kazoo(port):
    # A ZooKeeper that is starting can take a connection and never answer. Kazoo waits for its
    # timeout divided by the number of hosts.
    hosts = ",".join([at(port)] * 20)
    client = KazooClient(hosts, timeout=120, connection_retry={"max_tries": -1, "max_delay": 0.2})
    client.states = []
    client.start()
    client.add_listener(client.states.append)
    try:
        yield client
    finally:
        client.stop()
        client.close()


def assert_rode_out(client, outages):
    wait_until(lambda: len(client.states) >= 2 * outages, "the client to reconnect")
    assert client.states == ["SUSPENDED", "CONNECTED"] * outages


@pytest.mark.stores("embedded", "oxia")
def test_zookeeper_there_and_back(store, tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    with contextlib.ExitStack() as stack:
        real = stack.enter_context(data.real(old))
        client = stack.enter_context(kazoo(real.port))
        lock, session = client.Lock("/lock"), client.client_id
        assert lock.acquire(timeout=30)
        names = {"STORE": store.address, "ADDRESS": at(real.port)}
        with Runbook(
            "From ZooKeeper", tmp_path, DATA_DIR=old, ZOO_CFG=old / "zoo.cfg", **names
        ) as book:
            assert "memory" in book.run()
            real.stop()
            book.run()
            server = stack.enter_context(book.serve(real.port))
            assert book.run().startswith("same: ")
        assert_rode_out(client, 1)
        client.create("/since", b"kept")

        with Runbook("Back to ZooKeeper", tmp_path, NEW_DATA_DIR=new, **names) as book:
            assert server.stop() == 0
            book.run()
            stack.enter_context(
                data.real(shutil.copytree(new, tmp_path / "member"), port=real.port)
            )
            assert book.run().startswith("same: ")
        assert_rode_out(client, 2)
        assert client.get("/since")[0] == b"kept"
        assert client.exists(f"/lock/{lock.node}").ephemeralOwner == session[0]
        client.stop()


@pytest.mark.stores("embedded", "oxia")
def test_etcd_there_and_back(store, tmp_path):
    old, backup = tmp_path / "old", tmp_path / "backup.db"
    with contextlib.ExitStack() as stack:
        real = stack.enter_context(Etcd(old))
        with Client(real.port) as client:
            lease = client.call("Lease.LeaseGrant", TTL=600).ID
            first = client.put(b"held", lease=lease)
        names = {"STORE": store.address, "ADDRESS": at(real.port)}
        with Runbook("From etcd", tmp_path, DATA_DIR=old, **names) as book:
            real.stop()
            book.run()
            server = stack.enter_context(book.serve(real.port))
            assert book.run().startswith("same: ")
        with Client(real.port) as client:
            client.put(b"since", lease=lease)

        with Runbook("Back to etcd", tmp_path, BACKUP=backup, **names) as book:
            assert server.stop() == 0
            book.run()
            restore(backup, tmp_path / "new")
            stack.enter_context(Etcd(tmp_path / "new", port=real.port))
            assert book.run().startswith("same: ")
        with Client(real.port) as client:
            events = client.watch(key=b"a", range_end=b"z", start_revision=first).receive().events
            assert [(e.kv.key, e.kv.lease) for e in events] == [(b"held", lease), (b"since", lease)]


@pytest.mark.stores("embedded", "oxia")
def test_restoring_a_lost_namespace(request, serve, tmp_path):
    admin = free_port()
    server = serve("zk", "etcd", zk_admin_server_listen=at(admin), **data.SERVE_FLAGS)
    ports = server.ports
    names = {"ZK_BACKUP": tmp_path / "zk.snapshot", "ETCD_BACKUP": tmp_path / "etcd.db"}
    names |= {"ZK_ADDRESS": at(ports["zk"]), "ETCD_ADDRESS": at(ports["etcd"])}
    with contextlib.ExitStack() as stack:
        client = stack.enter_context(kazoo(ports["zk"]))
        client.create("/held", ephemeral=True)
        with Client(ports["etcd"]) as etcd:
            etcd.put(b"key", b"saved")
            with Runbook(
                "Taking backups", tmp_path, ADMIN_SERVER=at(admin), LOGIN="a:b", **names
            ) as book:
                book.run()
            seen = etcd.put(b"key", b"lost")
        client.create("/lost")
        with jute.Session(ports["zk"]) as later:
            later.must(jute.create("/later"))

        server.kill()
        empty = STORES[request.node.callspec.params["store"]](tmp_path / "empty")
        stack.callback(empty.close)
        with Runbook("Restoring a lost namespace", tmp_path, STORE=empty.address, **names) as book:
            book.run()
            stack.enter_context(book.serve(ports["zk"], ports["etcd"]))

        assert_rode_out(client, 1)
        assert client.exists("/held") and not client.exists("/lost")
        client.stop()
        with jute.Session(ports["zk"], resume=later, last_zxid=later.zxid) as expired:
            assert expired.id == 0
        with Client(ports["etcd"]) as etcd:
            assert etcd.get(b"key") == b"saved" and etcd.put(b"other") > seen
            stream = etcd.stream("Watch.Watch")
            stream.send(pb.WatchRequest(create_request={"key": b"key", "start_revision": seen + 1}))
            assert stream.receive().created and stream.receive().compact_revision > seen

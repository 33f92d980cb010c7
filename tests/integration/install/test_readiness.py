"""What `oxbridge serve` tells systemd."""

import signal
import socket

import pytest

from harness import HOST, EmbeddedStore, Oxbridge, Process, binary, free_port
from harness.etcd import http_get
from harness.waiting import DEADLINE_S

from .systemd import Notifications


@pytest.fixture
def systemd():
    with Notifications() as notifications:
        yield notifications


def start_proxy(store, admin_port, log, systemd):
    argv = [binary("oxbridge"), "serve", "--store", store, f"--admin-listen={HOST}:{admin_port}"]
    argv += [f"--{name}-listen={HOST}:{free_port()}" for name in ("zk", "etcd", "peer")]
    return Process(argv, log, systemd.env)


def test_it_is_ready_only_once_its_store_is(systemd, tmp_path):
    oxia_port, admin_port = free_port(), free_port()
    address = f"oxia://{HOST}:{oxia_port}/default"
    with (
        socket.create_server((HOST, oxia_port)) as silent,
        start_proxy(address, admin_port, tmp_path / "proxy.log", systemd) as proxy,
    ):
        assert systemd.next() == {"STATUS": "waiting for keyspace zk"}
        silent.settimeout(DEADLINE_S)
        silent.accept()[0].close()
        silent.close()
        assert http_get(admin_port, "/readyz")[0] == 503
        assert systemd.pending() == []

        config = tmp_path / "oxia.json"
        config.write_text('{"keyspaces": []}')
        store, log = EmbeddedStore(tmp_path / "data"), tmp_path / "oxia.log"
        oxia = Oxbridge(store, log, [], ports={"oxia": oxia_port}, config=config).start()
        with oxia.process:
            assert systemd.next() == {"STATUS": "waiting for keyspace etcd"}
            assert systemd.next() == {"READY": "1", "STATUS": "ready"}
            assert http_get(admin_port, "/readyz")[0] == 200
            assert proxy.stop() == 0


def test_a_proxy_that_never_reached_its_store_still_stops(systemd, tmp_path):
    address = f"oxia://{HOST}:{free_port()}/default"
    with start_proxy(address, free_port(), tmp_path / "proxy.log", systemd) as proxy:
        assert systemd.next() == {"STATUS": "waiting for keyspace zk"}
        assert proxy.stop() == 0
    assert [message["STATUS"] for message in systemd.pending()] == ["stopping"]


def test_a_stop_asks_for_the_time_to_drain(systemd, serve):
    server = serve("zk", env=systemd.env, drain_delay_ms=600_000)
    systemd.wait_for_readiness()
    server.process.send_signal(signal.SIGTERM)
    stopping = systemd.next()
    assert stopping["STOPPING"] == "1"
    assert int(stopping["EXTEND_TIMEOUT_USEC"]) > 600_000_000
    server.stop()  # a second signal ends the delay


def test_a_failed_start_is_never_ready(systemd, serve, store, tmp_path):
    serve("zk")
    with start_proxy(store.address, free_port(), tmp_path / "second.log", systemd) as proxy:
        assert proxy.wait() == 1
        assert "in use by another process; stop what has it" in proxy.output()
    assert [message["STATUS"] for message in systemd.pending()] == ["stopping"]

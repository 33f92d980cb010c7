"""The Oxia client, --oxia-listen, and Oxia's own SDK."""

import concurrent.futures
import contextlib
import json

import grpc
import pytest

from harness import HOST, EmbeddedStore, Process, binary, free_port, jute, run, wait_until
from harness.certificates import Authority
from harness.etcd import Client
from harness.oxia import Native, OxiaStore, StandaloneOxia, free_address
from harness.zookeeper import sdk
from serve.test_start import on, refusal


@pytest.mark.stores("oxia", "oxia-listen", "oxia-cluster")
def test_conformance(store):
    argv = [binary("tests/test-store"), "--filter=conformance/*", "--jobs=1"]
    done = run("env", f"OXBRIDGE_TEST_STORE={store.address}", *argv, timeout=200)
    assert "Failing: 0" in done.stderr


@pytest.mark.stores("oxia", "oxia-listen")
def test_the_sdk_reads_what_legacy_clients_write(serve, store):
    server = serve("zk", "etcd")
    with jute.Session(server.ports["zk"]) as zk, Client(server.ports["etcd"]) as etcd:
        for number in range(8):
            zk.must(jute.create(f"/z{number}", bytes([255, 0, number])))
            etcd.put(b"/e%d" % number, bytes([254, 0, number]))
    server.wait_for_records()
    keys = [f"/zk/z{n}" for n in range(8)] + [f"/etcd/e{n}" for n in range(8)]
    expected = [f"{first}00{n:02x}" for first in ("ff", "fe") for n in range(8)]
    assert run(*sdk(next(iter(store.servers)), "get", *keys)).stdout.split() == expected


@pytest.mark.stores("oxia")
def test_the_sdk_tour_is_true_of_oxia(store):
    run(*sdk(next(iter(store.servers)), "tour"))


def test_one_process_serves_legacy_and_native_clients(serve_on, tmp_path):
    address = free_address()
    server = serve_on(EmbeddedStore(tmp_path / "data"), "zk", oxia_listen=address, shared="/s/")
    run(*sdk(address, "tour"))
    with Native(address) as native, jute.Session(server.ports["zk"]) as zk:
        native.put(b"/s/k", b"native")
        assert zk.exists("/s/k")
        zk.must(jute.create("/plain", b"legacy"))
        assert wait_until(lambda: native.get(b"/plain"), "its record").value == b"legacy"


@pytest.mark.stores("oxia")
def test_only_our_own_records_are_repaired(serve, store):
    with store.native() as native:
        early = native.put(b"/theirs/early", b"x").version
        server = serve("zk")
        with jute.Session(server.ports["zk"]) as zk:
            for path in ("/changed", "/deleted", "/theirs", "/given-up"):
                zk.must(jute.create(path, b"ours"))
            server.wait_for_records()
            zk.must(jute.delete("/given-up"))
            server.wait_for_records()
        given_up = native.put(b"/given-up", b"x").version
        native.put(b"/changed", b"scribble")
        native.delete(b"/deleted")
        wait_until(lambda: server.metric("oxbridge_record_repairs_total", "zk") == 2, "repairs")
        server.restart()
        server.wait_for_records()
        assert [native.get(key).value for key in (b"/changed", b"/deleted")] == [b"ours"] * 2
        assert (native.get(b"/theirs/early").version, native.get(b"/given-up").version) == (
            early,
            given_up,
        )


@pytest.mark.stores("oxia")
def test_a_dead_seed_is_passed_over(serve_on, store):
    store.servers = {free_address(): None, **store.servers}
    try:
        assert serve_on(store, "zk").ready()
    finally:
        store.servers.pop(next(iter(store.servers)))


@pytest.mark.stores("oxia")
def test_a_missing_namespace(store):
    assert 'no namespace "absent": add it' in refusal(
        *on(store.address.replace("default", "absent"))
    )


@pytest.mark.heavy
def test_an_unreachable_server():
    assert "check that Oxia runs there" in refusal(*on(f"oxia://{free_address()}/default"))


def test_notifications_switched_off(tmp_path):
    with contextlib.closing(
        StandaloneOxia(tmp_path / "store", "--notifications-enabled=false")
    ) as store:
        assert "set notificationsEnabled to true" in refusal(*on(store.address))


@contextlib.contextmanager
def mock_server(handlers):
    server = grpc.server(concurrent.futures.ThreadPoolExecutor(2), handlers=handlers)
    address = free_address()
    server.add_insecure_port(address)
    server.start()
    yield f"oxia://{address}/default"
    server.stop(None).wait()


def test_a_server_without_the_current_service_is_too_old():
    with mock_server([]) as address:
        assert "needs Oxia 0.15 or later" in refusal(*on(address))


def test_the_token_is_sent(tmp_path):
    def assignments(_, context):
        context.abort(
            grpc.StatusCode.UNAUTHENTICATED, dict(context.invocation_metadata())["authorization"]
        )

    methods = {"GetShardAssignments": grpc.unary_stream_rpc_method_handler(assignments)}
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfsecret\r\n")
    with mock_server(
        [grpc.method_handlers_generic_handler("io.oxia.proto.v1.OxiaClient", methods)]
    ) as address:
        message = refusal(*on(address), "--store-token-file", tmp_path / "token")
    assert "--store-token-file gives: Bearer secret\n" in message


def test_mutual_tls(serve_on, tmp_path):
    authority, store = Authority(tmp_path / "ca"), OxiaStore(tmp_path / "store")
    (certificate, key), (ours, our_key) = authority.issue("oxia"), authority.issue("oxbridge")
    public, internal = free_address(), free_address()
    flags = ["--tls-cert-file", certificate, "--tls-key-file", key, "--tls-client-auth"]
    flags += ["--tls-trusted-ca-file", authority.certificate]
    store.credentials = grpc.ssl_channel_credentials(
        *(path.read_bytes() for path in (authority.certificate, our_key, ours))
    )
    with contextlib.closing(store):
        store.servers[public] = store.spawn_real(
            "oxia", "server", "-p", public, "-i", internal, *flags
        )
        store.start_coordinator([{"public": public, "internal": internal}])
        tls = {
            "store_ca_file": authority.certificate,
            "store_cert_file": ours,
            "store_key_file": our_key,
        }
        server = serve_on(store, "zk", **tls)
        with jute.Session(server.ports["zk"]) as zk:
            zk.must(jute.create("/over-tls"))
        server.stop()
        assert "certificate" in refusal(*on(store.address), "--store-tls")


@pytest.mark.stores("oxia")
def test_several_keyspaces_from_a_file(store, tmp_path):
    ports = {name: free_port() for name in ("one", "two", "three")}
    keyspaces = [
        {"name": "one", "protocol": "zookeeper", "zk-listen": f"{HOST}:{ports['one']}"},
        {
            "name": "two",
            "protocol": "etcd",
            "etcd-listen": f"{HOST}:{ports['two']}",
            "prefix": "/kv",
        },
        {
            "name": "three",
            "protocol": "zookeeper",
            "zk-listen": f"{HOST}:{ports['three']}",
            "store": str(tmp_path / "own"),
        },
    ]
    settings = {
        "store": store.address,
        "admin-listen": free_address(),
        "zk-tick-ms": 100,
        "keyspaces": keyspaces,
    }
    config = tmp_path / "config.json"
    config.write_text(json.dumps(settings, indent=2), encoding="utf-8-sig", newline="\r\n")
    with Process(
        [binary("oxbridge"), "serve", "--config", config], tmp_path / "many.log"
    ) as process:
        process.wait_until(lambda: process.output().count("sequencer of") == 3, "three keyspaces")
        with (
            jute.Session(ports["one"]) as one,
            jute.Session(ports["three"]) as three,
            Client(ports["two"]) as two,
        ):
            one.must(jute.create("/k", b"1"))
            two.put(b"/k", b"2")
            assert (three.exists("/k"), three.timeout_ms) == (False, 2000)
        assert process.stop() == 0
    assert (store.records()[b"/one/k"].value, store.records()[b"/kv/k"].value) == (b"1", b"2")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"store": "a",}', "config.json:1:15: not valid JSON"),
        ('{"stor": "a"}', 'there is no setting "stor"'),
        ('{"keyspaces": [{"name": "A", "protocol": "etcd"}]}', "a name is 1 to 48 of"),
        ('{"keyspaces": [{"name": "a", "protocol": "zk"}]}', "neither zookeeper nor etcd"),
        (
            '{"keyspaces": [{"name": "a", "protocol": "etcd", "zk-tick-ms": 1}]}',
            "not a setting of one etcd",
        ),
    ],
)
def test_a_bad_configuration_file(tmp_path, text, message):
    (tmp_path / "config.json").write_text(text)
    assert message in refusal("--config", tmp_path / "config.json", status=2)

"""What real ZooKeeper leaves goes in, and what comes out boots it."""

import http.client
import shutil

import pytest

from harness import HOST, free_port, jute, wait_until

from . import zookeeper_data as data
from .commands import assert_same, at, dry_run, import_into, oxbridge, refusal

COMPRESSION = "zookeeper.snapshot.compression.method"


def next_name(zk):
    return zk.must(jute.create("/queue/n", flags=jute.SEQUENTIAL))[0]


def is_fuzzy(snapshot):
    return "fuzzy" in " ".join(dry_run("zookeeper", snapshot, "--allow-incomplete")["incomplete"])


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("version", "compression"), [("3.4", ""), ("3.8", "gz"), ("3.9", "snappy"), ("3.9", "")]
)
def test_an_import_is_what_a_restart_would_be(serve, store, tmp_path, seed, version, compression):
    directory, logs = tmp_path / "zookeeper", tmp_path / "logs"
    settings = {"dataLogDir": logs} if compression == "gz" else {}
    flags = ["--log-dir", logs] if settings else []
    properties = {COMPRESSION: compression, "zookeeper.snapCount": 1000}
    with data.real(directory, settings, properties, version=version) as old:
        holder = data.kill_under_load(old, directory, seed, version)
    source = directory / "version-2" if version == "3.4" else directory
    report = import_into(store, "zookeeper", source, *flags)

    # Replay from any earlier snapshot must end in the same tree.
    snapshots = data.files(directory, "snapshot")
    earlier = snapshots[: -1 : max(1, len(snapshots) // 6)]
    assert any(map(is_fuzzy, earlier))
    for snapshot in earlier:
        alone = tmp_path / "alone" / snapshot.name
        alone.mkdir(parents=True)
        shutil.copy(snapshot, alone)
        log_dir = ["--log-dir", logs if settings else directory]
        assert dry_run("zookeeper", alone, *log_dir)["zxid"] == report["zxid"]
        if not settings:
            assert_same("zookeeper", alone, directory, *log_dir)

    # ZooKeeper's own replay onto a fuzzy snapshot can leave a pzxid behind (ZOOKEEPER-3125), or a
    # child out of its recreated parent's list. So it is made to replay from the beginning.
    for snapshot in snapshots:
        if snapshot.name.split(".")[1] != "0":
            snapshot.unlink()
    server = serve("zk", **data.SERVE_FLAGS)
    with (
        data.real(directory, settings, properties, version=version) as restarted,
        jute.Session(restarted.port, data.SESSION_MS, holder, holder.zxid) as theirs,
        jute.Session(server.ports["zk"], data.SESSION_MS, holder, holder.zxid) as ours,
    ):
        assert ours.id == theirs.id == holder.id
        expected, found = data.tree_of(theirs), data.tree_of(ours)
        assert found == expected
        assert ours.zxid == theirs.zxid == report["zxid"]
        assert len(found) == report["znodes"] > 5000 and report["ephemerals"] > 1
        assert next_name(ours) == next_name(theirs) == b"/queue/n0000000001"
    assert server.metric("oxbridge_record_repairs_total", "zk") == 0


@pytest.mark.heavy
@pytest.mark.parametrize("version", ["3.4", "3.8", "3.9"])
@pytest.mark.stores("embedded", "oxia")
def test_a_round_trip(serve, store, tmp_path, seed, version):
    writes = data.Writes(seed, version)
    with data.real(tmp_path / "old", version=version) as old:
        data.write_randomly(old.port, writes, 5)
    import_into(store, "zookeeper", tmp_path / "old")
    server = serve("zk", **data.SERVE_FLAGS)
    assert_same("zookeeper", tmp_path / "old", server.address("zk"))
    data.write_randomly(server.ports["zk"], writes, 5)
    with jute.Session(server.ports["zk"], data.SESSION_MS) as ours:
        ours.must(jute.create("/held", flags=jute.EPHEMERAL))
        expected = data.tree_of(ours)
    server.stop()

    export = ("export", "zookeeper", tmp_path / "new", "--store", store.address)
    assert oxbridge(*export)["file"].endswith(f"version-2/snapshot.{ours.zxid:x}")
    assert "would mix with the export" in oxbridge(*export, status=1)["error"]
    shutil.copytree(tmp_path / "new", tmp_path / "kept")
    with (
        data.real(tmp_path / "new", version=version) as new,
        jute.Session(new.port, data.SESSION_MS, ours, ours.zxid) as theirs,
    ):
        found = data.tree_of(theirs)
        assert theirs.id == ours.id
        assert_same("zookeeper", tmp_path / "kept", at(new.port))
    if version == "3.4":  # it had no config node, and an export always does
        assert found.pop(b"/zookeeper/config")
        del found[b"/zookeeper"], expected[b"/zookeeper"]
    assert found == expected


def test_kinds_and_quotas_go_on_working(serve, store, tmp_path):
    with data.real(tmp_path / "old") as old, jute.Session(old.port) as zk:
        for path in ("/q", "/q/1", "/zookeeper/quota/q"):
            zk.must(jute.create(path, b"12345"))
        zk.must(jute.create("/zookeeper/quota/q/zookeeper_limits", b"count=9,bytes=-1"))
        zk.must(jute.create("/zookeeper/quota/q/zookeeper_stats", b"count=0,bytes=0"))
        zk.must(jute.create("/q/2", b"1"))
        usage = zk.get("/zookeeper/quota/q/zookeeper_stats")
        zk.must(jute.create("/box", flags=jute.CONTAINER, opcode=jute.CREATE_CONTAINER))
        zk.must(jute.create("/box/in"))
        zk.must(jute.create("/brief", flags=jute.TTL, opcode=jute.CREATE_TTL, ttl=1))
        with jute.Session(old.port, 4000) as gone:
            gone.must(jute.create("/gone", flags=jute.EPHEMERAL))
        old.kill()
    report = import_into(store, "zookeeper", tmp_path / "old")
    assert (report["containers"], report["ttl_nodes"]) == (1, 1)
    with jute.Session(serve("zk", zk_reap_interval_ms=50).ports["zk"]) as zk:
        assert zk.get("/zookeeper/quota/q/zookeeper_stats") == usage == b"count=3,bytes=11"
        zk.must(jute.delete("/box/in"))
        wait_until(lambda: not any(map(zk.exists, ("/box", "/brief", "/gone"))), "reaping")


def test_new_sessions_never_take_the_ids_of_the_old_cluster(serve, store, tmp_path):
    """An ensemble's third member, whose second session has ended."""
    with (
        data.ensemble_of_one(tmp_path / "old") as old,
        jute.Session(old.port) as kept,
        jute.Session(old.port) as ended,
    ):
        assert b"server.3" in kept.get("/zookeeper/config")
        ended.must((jute.CLOSE_SESSION, b""))
    assert import_into(store, "zookeeper", tmp_path / "old")["zxid"] == ended.zxid > 1 << 32
    port = serve("zk").ports["zk"]
    with jute.Session(port, resume=kept) as resumed, jute.Session(port) as new:
        assert resumed.id == kept.id == ended.id - 1 and new.id != ended.id
        assert resumed.get("/zookeeper/config") == b""


def test_a_client_that_has_only_read_since_an_election(serve, store, tmp_path):
    with data.ensemble_of_one(tmp_path / "old") as old, jute.Session(old.port) as first:
        first.must(jute.create("/held", flags=jute.EPHEMERAL))
    with data.ensemble_of_one(tmp_path / "old") as old, jute.Session(old.port, resume=first) as zk:
        zk.get("/held")
    assert import_into(store, "zookeeper", tmp_path / "old")["zxid"] == zk.zxid == 2 << 32
    server = serve("zk")
    with jute.Session(server.ports["zk"], resume=zk, last_zxid=zk.zxid) as resumed:
        assert resumed.id == first.id
    with pytest.raises(ConnectionError):
        jute.Session(server.ports["zk"], last_zxid=3 << 32)
    assert "--bump-zxid" in server.process.output()


def download(port, authorization, query=""):
    connection = http.client.HTTPConnection(HOST, port, timeout=60)
    headers = {"Authorization": authorization} if authorization else {}
    connection.request("GET", f"/commands/snapshot{query}", headers=headers)
    response = connection.getresponse()
    body = response.read()
    connection.close()
    return response.status, response.headers, body


@pytest.mark.heavy
def test_the_snapshot_command(serve, tmp_path, seed):
    our_port, their_port = free_port(), free_port()
    server = serve("zk", zk_admin_server_listen=at(our_port), **data.SERVE_FLAGS)
    settings = {"admin.enableServer": "true", "admin.serverAddress": HOST}
    settings |= {"admin.serverPort": their_port, "admin.rateLimiterIntervalInMS": 0}
    with data.real(tmp_path / "real", settings) as real:
        for port in (server.ports["zk"], real.port):
            data.write_randomly(port, data.Writes(seed, "3.9"), 3)
            with jute.Session(port, data.SESSION_MS) as zk:
                for number in range(5):
                    zk.must(jute.create(f"/large{number}", bytes(900_000)))
                data.log_in(zk, "root:secret")
                zk.must(data.set_acl("/", [(31, "auth", ""), (30, "ip", HOST), (1, "ip", "::1")]))
        for authorization in (None, "ip", "digest root:wrong", "digest", "other x", "x509"):
            statuses = [download(port, authorization)[0] for port in (our_port, their_port)]
            assert statuses[0] == statuses[1] > 400, authorization
        assert download(our_port, "digest root:secret", "?streaming=false")[2].startswith(b"{")

        for name, port, admin in (
            ("ours", server.ports["zk"], our_port),
            ("theirs", real.port, their_port),
        ):
            status, headers, body = download(admin, "digest root:secret")
            assert status == 200 and int(headers["snapshot_size"]) == len(body)
            (tmp_path / name).write_bytes(body)
            assert dry_run("zookeeper", tmp_path / name)["zxid"] == int(headers["last_zxid"], 16)
            if name == "ours":
                kept = tmp_path / "new/version-2" / f"snapshot.{headers['last_zxid'][2:]}"
                kept.parent.mkdir(parents=True)
                kept.write_bytes(body)
            assert "may not be read" in refusal("zookeeper", at(port))
            assert_same("zookeeper", tmp_path / name, at(port), "--user=root:secret")
    with data.real(tmp_path / "new") as new:
        assert_same("zookeeper", server.address("zk"), at(new.port), "--user=root:secret")

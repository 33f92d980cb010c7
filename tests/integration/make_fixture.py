"""Writes tests/fixtures/release-VERSION.tar.gz with the current build: see serve/test_releases.py.

Its directory has checkpoints, journal entries after them and records, and was left by kill -9.
"""

import shutil
import tempfile
from pathlib import Path

from cutover import etcd_data, zookeeper_data
from cutover.commands import oxbridge
from harness import ROOT, EmbeddedStore, Oxbridge, binary, jute, run, wait_until
from harness.etcd import Client

KEYSPACES = ("zk", "etcd")


def write_to_etcd(etcd):
    lease = etcd.call("Lease.LeaseGrant", TTL=etcd_data.TTL_S).ID
    for number in range(200):
        revision = etcd.put(b"/a/%d" % (number % 30), b"%d" % number, lease=lease * (number % 2))
        if number == 100:
            etcd.call("KV.Compact", revision=revision)
    etcd.call("KV.DeleteRange", key=b"/a/1", range_end=b"/a/2")
    etcd.put(b"\xff is not UTF-8", b"escaped")
    etcd.put(b"/shared/key", b"shared")
    etcd_data.add_users(etcd)


def fill(store, log):
    flags = zookeeper_data.SERVE_FLAGS | {"shared": "/shared/", "bcrypt_cost": 4}
    server = Oxbridge(store, log, KEYSPACES, checkpoint_bytes=4096, **flags).start()
    zookeeper_data.write_randomly(server.ports["zk"], zookeeper_data.Writes(1, "3.9"), 5)
    with (
        jute.Session(server.ports["zk"], zookeeper_data.SESSION_MS) as zk,
        Client(server.ports["etcd"]) as etcd,
    ):
        zk.must(jute.create("/held", flags=jute.EPHEMERAL))
        write_to_etcd(etcd)
        wait_until(
            lambda: all(server.metric("oxbridge_checkpoints_total", name) for name in KEYSPACES),
            "the checkpoints",
        )
        server.wait_for_records()
        zk.must(jute.create("/last", b"before kill -9"))
        etcd.put(b"last", b"before kill -9")
        etcd.call("Auth.AuthEnable")
        server.kill()


def main():
    version = run(binary("oxbridge"), "--version").stdout.split()[1]
    archive = ROOT / f"tests/fixtures/release-{version}.tar.gz"
    assert not archive.exists(), f"{archive} is released, and must never change"
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        fill(EmbeddedStore(scratch / "data"), scratch / "oxbridge.log")
        copy = shutil.copytree(scratch / "data", scratch / "copy")  # opening it would recover it
        for protocol in ("zookeeper", "etcd"):
            oxbridge("export", protocol, scratch / protocol, "--store", copy)
        owner = ("--owner=0", "--group=0", "--numeric-owner")
        run("tar", "-czf", archive, *owner, "-C", scratch, "data", "zookeeper", "etcd")
    print(archive)


if __name__ == "__main__":
    main()

"""What `oxbridge serve` refuses, and what it says."""

import shutil

import pytest

from harness import HOST, EmbeddedStore, binary, free_port, jute, run


def refusal(*flags, status=1):
    done = run(
        binary("oxbridge"), "serve", f"--admin-listen={HOST}:{free_port()}", *flags, check=False
    )
    assert done.returncode == status, done.stderr
    return done.stderr


def on(directory, protocol="zk"):
    return "--store", directory, f"--{protocol}-listen", f"{HOST}:{free_port()}"


@pytest.fixture
def directory(serve_on, tmp_path):
    """A store with data in it, closed cleanly."""
    server = serve_on(EmbeddedStore(tmp_path / "data"), "zk")
    with jute.Session(server.ports["zk"]) as zk:
        for number in range(100):
            zk.must(jute.create(f"/n{number}", b"x" * 1000))
    server.stop()
    return tmp_path / "data"


def largest(directory, pattern):
    return max(directory.glob(pattern), key=lambda path: path.stat().st_size)


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 0xFF
    path.write_bytes(data)


def test_an_unknown_format_version(directory):
    format_file = directory / "FORMAT"
    format_file.write_text(format_file.read_text().replace("store 2", "store 7"))
    assert "has format version 7" in refusal(*on(directory))


def test_a_damaged_segment(directory):
    segment = largest(directory, "shard-*/*.values")
    segment.write_bytes(segment.read_bytes().replace(b"/n50", b"/n5O"))
    assert f"{segment.name} is corrupt" in refusal(*on(directory))


def test_a_directory_in_use(directory, serve_on):
    serve_on(EmbeddedStore(directory), "zk")
    assert "in use by another process" in refusal(*on(directory))


@pytest.mark.parametrize(
    "damage",
    [
        lambda d: flip_a_byte(largest(d, "shard-*/*.log")),
        lambda d: largest(d, "shard-*/*.log").write_bytes(b""),
        lambda d: shutil.rmtree(d / "shard-2"),
        lambda d: (d / "FORMAT").unlink(),
        lambda d: (d / "FORMAT").write_text("garbage"),
        lambda d: (d / "shard-1/CURRENT").write_text("garbage"),
    ],
    ids=["flipped byte", "emptied log", "no shard", "no FORMAT", "bad FORMAT", "bad CURRENT"],
)
def test_a_corrupt_directory(directory, damage):
    damage(directory)
    assert "corrupt" in refusal(*on(directory))
    assert "corrupt" in refusal(*on(directory)), "the first refusal has papered over it"


def test_a_corrupt_table(directory, serve_on):
    serve_on(EmbeddedStore(directory), "zk").stop()  # opening turns logs into tables
    flip_a_byte(largest(directory, "shard-*/*.ldb"))
    assert "corrupt" in refusal(*on(directory))


def test_a_directory_of_other_files(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    assert "is not an oxbridge store" in refusal(*on(tmp_path))
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]


def test_overlapping_prefixes(directory):
    assert 'overlaps "", which keyspace zk has claimed' in refusal(*on(directory, "etcd"))


def test_a_port_in_use(serve_on, tmp_path):
    address = serve_on(EmbeddedStore(tmp_path / "first"), "zk").address("zk")
    message = refusal("--store", tmp_path / "second", "--zk-listen", address)
    assert f"cannot listen on {address}: address already in use" in message


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--nonsense"], "there is no flag --nonsense"),
        (["--store"], "--store needs a value"),
        (["--shards", "0"], '--shards: "0" is not a whole number from 1 to 256'),
        (["--zk-listen", "2181"], '--zk-listen: "2181" is not HOST:PORT'),
        (["--etcd-listen", "http://localhost:2379"], "leave out any scheme"),
        (["--auto-compaction-retention", "soon"], "a duration such as 30m"),
        (["--client-cert-auth"], "no listener would use them"),
    ],
)
def test_bad_flags(flags, message):
    assert message in refusal(*flags, status=2)

"""oxbridge as it is installed: outside the checkout, and run by a user without privileges."""

import configparser
import gzip
import json
import os
import shlex
import shutil
import tempfile
from pathlib import Path

import pytest

from harness import HOST, ROOT, Process, binary, free_port, jute, run
from harness.etcd import Client
from harness.paths import BUILD

from .systemd import Notifications

pytestmark = pytest.mark.heavy

NOBODY = 65534
BUILD_TIMEOUT_S = 1800
SHIPPED = [
    "bin/oxbridge-bench",
    "lib/systemd/system/oxbridge.service",
    "lib/sysusers.d/oxbridge.conf",
    "share/bash-completion/completions/oxbridge",
    "share/doc/oxbridge/docs/install.md",
    "share/oxbridge/alerts.yml",
    "share/oxbridge/config.json",
]


def need(program, package):
    if not shutil.which(program):
        pytest.skip(f"THIS TEST OF THE INSTALLATION IS SKIPPED: it needs the package {package}")


@pytest.fixture
def root():
    """Unlike tmp_path, any user can reach it."""
    with tempfile.TemporaryDirectory(prefix="oxbridge-root-") as directory:
        Path(directory).chmod(0o755)
        yield Path(directory)


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    directory = tmp_path_factory.mktemp("package")
    return run(ROOT / "scripts/package", "--from", BUILD, directory).stdout.strip()


def dpkg(root, *arguments):
    """The root has no other package: the libraries and the scripts' tools are this machine's."""
    need("systemd-sysusers", "systemd")
    as_root = [] if os.geteuid() == 0 else ["fakeroot"]
    if as_root:
        need("fakeroot", "fakeroot")
    (root / "var/lib/dpkg").mkdir(parents=True, exist_ok=True)
    path = f"PATH={os.environ['PATH']}:/usr/sbin:/sbin"
    options = [f"--root={root}", f"--log={root}/dpkg.log", "--force-depends,script-chrootless"]
    return run("env", path, *as_root, "dpkg", *options, *arguments).stdout


def read_service(prefix):
    unit = configparser.ConfigParser(strict=False, interpolation=None)
    unit.read_string((prefix / "lib/systemd/system/oxbridge.service").read_text())
    return unit["Service"]


def assert_serves_unprivileged(root, prefix, log):
    """Runs the unit's command on the shipped settings, with their paths moved under `root`."""
    service = read_service(prefix)
    program, *arguments = shlex.split(service["ExecStart"])
    arguments = [f"{root}{word}" if word.startswith("/") else word for word in arguments]
    store = json.loads((root / "etc/oxbridge/config.json").read_text())["store"]
    assert store == f"/var/lib/{service['StateDirectory']}"
    state = Path(f"{root}{store}")
    state.mkdir(int(service["StateDirectoryMode"], 8), parents=True)
    user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
    if user:
        os.chown(state, NOBODY, NOBODY)

    ports = {name: free_port() for name in ("zk", "etcd", "admin")}
    env = {f"OXBRIDGE_{name.upper()}_LISTEN": f"{HOST}:{port}" for name, port in ports.items()}
    env["OXBRIDGE_STORE"] = str(state)
    argv = [prefix / "bin" / program, *arguments]
    with (
        Notifications() as systemd,
        Process(argv, log, env | systemd.env, cwd=root, **user) as proxy,
    ):
        systemd.wait_for_readiness()
        with jute.Session(ports["zk"]) as zk, Client(ports["etcd"]) as etcd:
            zk.must(jute.create("/installed"))
            etcd.put(b"installed", b"yes")
            assert (zk.exists("/installed"), etcd.get(b"installed")) == (True, b"yes")
        assert "\nCapEff:\t0000000000000000\n" in Path(f"/proc/{proxy.pid}/status").read_text()
        assert str(ROOT) not in Path(f"/proc/{proxy.pid}/maps").read_text()
        assert proxy.stop() == 0
    assert (state / "FORMAT").stat().st_uid == (os.geteuid() or NOBODY)


def assert_package_works(package, root, log):
    dpkg(root, "--install", package)
    assert [name for name in SHIPPED if not (root / "usr" / name).is_file()] == []
    page = gzip.decompress((root / "usr/share/man/man1/oxbridge.1.gz").read_bytes())
    assert page.decode() == run(root / "usr/bin/oxbridge", "manual").stdout
    user = read_service(root / "usr")["User"]
    name, _, uid, *_, shell = (root / "etc/passwd").read_text().strip().split(":")
    assert name == user and int(uid) > 0 and shell.endswith("nologin")
    assert_serves_unprivileged(root, root / "usr", log)


def assert_meson_install_works(build, root, log):
    run("meson", "install", "-C", build, "--no-rebuild", "--destdir", root)
    (program,) = root.glob("**/bin/oxbridge")
    prefix = program.parents[1]
    expected = [*SHIPPED, "share/man/man1/oxbridge.1"]
    assert [name for name in expected if not (prefix / name).is_file()] == []
    (root / "etc/oxbridge").mkdir(parents=True)
    shutil.copy(prefix / "share/oxbridge/config.json", root / "etc/oxbridge")
    assert_serves_unprivileged(root, prefix, log)


def test_the_package(package, root, tmp_path):
    assert_package_works(package, root, tmp_path / "oxbridge.log")
    version = run("dpkg-deb", "--field", package, "Version").stdout
    assert run(binary("oxbridge"), "--version").stdout == f"oxbridge {version}"

    config = root / "etc/oxbridge/config.json"
    config.write_text("{}")
    dpkg(root, "--install", package)
    assert config.read_text() == "{}", "an upgrade keeps the settings"
    dpkg(root, "--purge", "oxbridge")
    assert not config.exists() and not (root / "usr/bin/oxbridge").exists()
    assert (root / "var/lib/oxbridge/FORMAT").exists(), "a purge keeps the data"


def test_systemd_finds_the_unit_sound_and_confined(package, root):
    need("systemd-analyze", "systemd")
    run("dpkg-deb", "--extract", package, root)
    unit = root / "usr/lib/systemd/system/oxbridge.service"
    options = [f"--root={root}", "--man=no", "--recursive-errors=no"]
    assert run("systemd-analyze", "verify", *options, unit).stderr == ""
    run("systemd-analyze", "security", "--offline=yes", "--threshold=20", unit)


def test_meson_install(root, tmp_path):
    assert_meson_install_works(BUILD, root, tmp_path / "oxbridge.log")


def test_a_clone(root, tmp_path, soak):
    """Of what has been committed. It is a second full build, so only the soak runs it."""
    if not soak:
        pytest.skip("INSTALLING FROM A CLONE IS SKIPPED: scripts/soak runs it")
    clone = tmp_path / "clone"
    run("git", "clone", "--depth=1", ROOT.as_uri(), clone)
    built = run(clone / "scripts/package", timeout=BUILD_TIMEOUT_S).stdout.strip()
    assert_meson_install_works(clone / "build-package", root / "meson", tmp_path / "meson.log")
    package = shutil.move(built, tmp_path)
    shutil.rmtree(clone)
    assert_package_works(package, root / "dpkg", tmp_path / "dpkg.log")

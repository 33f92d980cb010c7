"""Real clusters to migrate from, and the commands that do it."""

import contextlib
import itertools
import json
import socket
import threading
import time

from cutover.commands import oxbridge
from harness import HOST, free_port, jute, wait_until
from harness.etcd import Client, Etcd
from harness.jute import Session
from harness.zookeeper import ZooKeeper

PATIENT = "--deadline-ms=20000"  # tests share the machine, and judge no speed


class Source:
    """`members` are its processes, and `flags` make a proxy relay to it."""

    def __init__(self, protocol, directory, size=1, **options):
        self.protocol = protocol
        start = self.start_zookeeper if protocol == "zk" else self.start_etcd
        self.members = start(directory, size, **options)
        for member in self.members:
            member.wait_until(member.serving, "the source to serve")
        self.port = self.members[0].port
        self.flags = self.flags_for([member.port for member in self.members])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def flags_for(self, ports):
        return {f"{self.protocol}_source": ",".join(f"{HOST}:{port}" for port in ports)}

    @staticmethod
    def start_zookeeper(directory, size, settings=None, **options):
        settings = dict(settings or {})
        if size > 1:
            settings |= {"initLimit": 10, "syncLimit": 5}
            for n in range(1, size + 1):
                settings[f"server.{n}"] = f"{HOST}:{free_port()}:{free_port()}"
        members = []
        for n in range(1, size + 1):
            home = directory / f"zookeeper-{n}"
            home.mkdir(exist_ok=True)
            (home / "myid").write_text(str(n))
            members.append(ZooKeeper(home, settings, quorum=size > 1, **options))
        return members

    @staticmethod
    def start_etcd(directory, size, flags=(), **options):
        peers = {f"m{n}": f"http://{HOST}:{free_port()}" for n in range(size)}
        cluster = ",".join(f"{name}={peer}" for name, peer in peers.items())
        flags = (*flags, f"--initial-cluster={cluster}")
        return [
            Etcd(directory / f"etcd-{name}", f"--name={name}", *flags, peer=peer, **options)
            for name, peer in peers.items()
        ]

    def leader(self):
        def leads(member):
            if self.protocol == "zk":
                return "Mode: leader" in jute.word(member.port, "srvr")
            with Client(member.port) as etcd:
                status = etcd.call("Maintenance.Status")
                return status.leader == status.header.member_id

        return wait_until(lambda: next(filter(leads, self.members), None), "a leader")

    def kill(self):
        for member in self.members:
            member.kill()


class SlowLink:
    """Passes connections on to a port, each piece after `delay_s`, which may be changed."""

    def __init__(self, target):
        self.target, self.delay_s = target, 0.0
        self.listener = socket.create_server((HOST, 0))
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self.accept, daemon=True).start()

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self.listener.accept()[0]
                far = socket.create_connection((HOST, self.target))
                for pair in ((near, far), (far, near)):
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self.carry, args=pair, daemon=True).start()

    def carry(self, source, sink):
        with contextlib.suppress(OSError), source:
            while data := source.recv(1 << 20):
                time.sleep(self.delay_s)
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


def migrate(proxy, *arguments, status=0):
    return oxbridge("migrate", *arguments, "--admin", proxy.address("admin"), status=status)


def refusal(proxy, *arguments):
    return migrate(proxy, *arguments, status=1)["error"]


def status_of(proxy):
    """Empty while the proxy cannot tell."""
    code, text = proxy.admin_get("/migration")
    return json.loads(text) if code == 200 else {}


def wait_for(proxy, condition, what):
    try:
        return wait_until(lambda: (s := status_of(proxy)) and condition(s) and s, what)
    except AssertionError as error:
        raise AssertionError(f"{error}; the status is {status_of(proxy)}") from None


def blocked_by(proxy, text, action="cutover"):
    wait_for(proxy, lambda status: text in " ".join(status["blockers"]), text)
    assert refusal(proxy, action)


def write_directly(source, key):
    if source.protocol == "etcd":
        with Client(source.port) as etcd:
            etcd.put(key.encode())
        return
    with Session(source.port) as zk:
        zk.must(jute.create(key))
        zk.must((jute.CLOSE_SESSION, b""))


def write_until_reported(source, proxy, name):
    """One write may do. But a proxy that a busy machine has held up accuses nobody."""
    polls, written = itertools.count(), []

    def reported(status):
        if not status["direct_writes"]["keys"] and next(polls) % 100 == 0:
            written.append(f"/{name}-{len(written)}")
            write_directly(source, written[-1])
        return status["direct_writes"]["keys"]

    keys = wait_for(proxy, reported, "the direct write to be reported")["direct_writes"]["keys"]
    assert set(keys) <= set(written)
    return written


def wait_until_unblocked(proxy, *flags):
    """Blockers that one of `flags` overrides do not count."""
    overridden = [flag for flag in flags if flag.startswith("--ignore-")]
    if "--ignore-bypass" in flags:
        overridden.append("--ignore-unseen")

    def unblocked(status):
        blockers = [text for text in status["blockers"] if not any(f in text for f in overridden)]
        return not blockers and not status["switching"]

    return wait_for(proxy, unblocked, "the blockers to go")


def cut_over(proxy, *flags):
    wait_until_unblocked(proxy, *flags)
    status = migrate(proxy, "cutover", PATIENT, *flags)
    assert status["phase"] == "reverse"
    return status


def roll_back(proxy):
    assert migrate(proxy, "rollback", "--yes", PATIENT)["phase"] == "relay"


def force_flags(source):
    ((name, members),) = source.flags.items()
    return "migrate", "rollback", "--force", f"--{name.replace('_', '-')}={members}", "--bump=3000"


def force(source, *flags, status=0):
    return oxbridge(*force_flags(source), "--yes", *flags, status=status)

"""What is run on each server, and in which order."""

import json
import statistics
from dataclasses import dataclass
from pathlib import Path

from harness import HOST, ROOT, binary, cached, oxia, run

from .servers import oxia_put_rate, server_of

PROTOCOLS = ("zk", "etcd")
CHECKPOINT_ATTEMPTS = 6  # at a low rate, a checkpoint comes only every few runs
ALONE = ("--connections=1", "--in-flight=1")
MIXES = {
    "95% reads": ("--workload=mixed", "--read-percent=95"),
    "50% reads": ("--workload=mixed", "--read-percent=50"),
    "overwrites": ("--workload=overwrite",),
}


@dataclass(frozen=True)
class Scale:
    keys: int = 1_000_000
    watchers: int = 10_000  # and the keys of a listing
    read_s: int = 5
    write_s: int = 60  # twice the record lag limit
    peer_write_s: int = 15  # a peer puts off nothing for that long


QUICK = Scale(keys=20_000, watchers=200, read_s=1, write_s=1, peer_write_s=1)


class Session:
    """Appends each result to a file as it comes, and shows it."""

    def __init__(self, results: Path, scratch: Path, scale: Scale):
        self.results, self.scratch, self.scale = results, scratch, scale
        self.samples = []

    def note(self, protocol, kind, name, /, **figures):
        sample = figures | {"protocol": protocol, "kind": kind, "name": name}
        self.samples.append(sample)
        with self.results.open("a") as out:
            print(json.dumps(sample), file=out)
        shown = ("per_second", "cpu_us", "p50_us", "p99_us", "lag_s", "value")
        cells = (f"{key} {figures[key]:,.1f}" for key in shown if figures.get(key))
        print(f"{protocol:5}{kind:9}{name:26}", *cells, flush=True)

    def trials(self, kinds, number):
        """Each server in turn, warm and empty, and in the other order every second round."""
        for protocol in PROTOCOLS:
            for kind in reversed(kinds) if number % 2 else kinds:
                with server_of(kind, protocol, self.scratch) as server:
                    trial = Trial(self, kind, server)
                    trial.warm_up()
                    yield trial


class Trial:
    def __init__(self, session, kind, server):
        self.session, self.kind, self.server = session, kind, server
        self.scale = session.scale
        self.keys = self.scale.keys
        self.write_s = self.scale.peer_write_s if kind == "peer" else self.scale.write_s

    def note(self, name, **figures):
        self.session.note(self.server.protocol, self.kind, name, **figures)

    def warm_up(self):
        flags = ("--prefix=/warm", "--keys=1000", "--skip-load=false")
        self.server.bench(*flags, f"--seconds={min(self.server.warm_up_s, self.write_s)}")

    def bench(self, name, seconds, *flags):
        self.note(name, **self.server.bench(f"--keys={self.keys}", f"--seconds={seconds}", *flags))

    def fill(self, *flags):
        return self.server.bench("--workload=insert", f"--keys={self.keys}", *flags)

    def read(self, name, *flags):
        self.bench(name, self.scale.read_s, "--workload=read", *flags)

    def write(self, name, *flags):
        self.bench(name, self.write_s, *flags)


def note_floor(session):
    floor = json.loads(run(binary("oxbridge-bench"), "floor", session.scratch).stdout)
    for name, value in floor.items():
        session.note("", "floor", name, value=value)


def half_the_peers_rate(trial):
    wanted = (trial.server.protocol, "peer", "top rate")
    rates = [
        sample["per_second"]
        for sample in trial.session.samples
        if (sample["protocol"], sample["kind"], sample["name"]) == wanted
    ]
    return f"--rate={int(statistics.median(rates) / 2)}"


def throughput(session, number):
    for trial in session.trials(("peer", "embedded"), number):
        trial.note("inserts", **trial.fill())
        trial.note("memory", value=trial.server.memory_bytes() / 2**20)
        trial.note("restart", value=trial.server.restart_seconds() * 1000)
        trial.warm_up()
        trial.read("reads")
        trial.read("reads, Zipfian", "--zipfian")
        note_floor(session)
        trial.bench("one client reading", 2, "--workload=read", *ALONE)
        trial.bench("one client writing", 2, "--workload=overwrite", *ALONE)
        for name, flags in MIXES.items():
            trial.write(name, *flags)


def latency(session, number):
    for trial in session.trials(("peer", "embedded"), number):
        trial.fill()
        if trial.kind == "peer":
            trial.write("top rate", "--workload=overwrite")
        flags = (f"--keys={trial.keys}", f"--seconds={trial.write_s}", half_the_peers_rate(trial))
        for _ in range(CHECKPOINT_ATTEMPTS):
            result = trial.server.bench("--workload=overwrite", *flags)
            if result["checkpoints"] or trial.kind == "peer":
                break
        trial.note("half the top rate", **result)


def on_oxia(session, number):
    if not oxia.PROGRAM:
        print(f"THE FIGURES ON OXIA ARE SKIPPED: {oxia.MISSING}")
        return
    session.note("", "oxia", "oxia perf", value=oxia_put_rate(session.scratch, session.scale.keys))
    for trial in session.trials(("oxia",), number):
        trial.note("inserts", **trial.fill())
        trial.read("reads")
        for name, flags in MIXES.items():
            trial.write(name, *flags)


def workloads(session, number):
    for trial in session.trials(("peer", "embedded"), number):
        trial.fill()
        for name in ("95% reads", "50% reads"):
            trial.write(f"{name}, Zipfian", *MIXES[name], "--zipfian")
        trial.write("transactions", "--workload=transaction", "--in-flight=32")
        trial.keys //= 20
        large = ("--prefix=/large", "--value-bytes=4096", "--in-flight=16")
        trial.fill(*large)
        trial.write("4 KiB overwrites", "--workload=overwrite", *large)
        trial.read("4 KiB reads", *large)


def sessions(session, number):
    for trial in session.trials(("peer", "embedded"), number):
        trial.keys = trial.scale.watchers
        trial.fill("--prefix=/list")
        trial.bench("listings", 3, "--workload=list", "--prefix=/list", "--in-flight=1")
        trial.bench("churn", 3, "--workload=churn", "--prefix=/churn", "--in-flight=1")
        for name, each in (("watchers", 1), ("watchers, 100 a connection", 100)):
            if each == 1 or trial.server.protocol == "etcd":  # ZooKeeper tells a session once
                shape = (f"--connections={trial.scale.watchers // each}", f"--in-flight={each}")
                trial.bench(
                    name, 1, "--workload=watch", "--prefix=/list", "--operations=21", *shape
                )


def capacity(session, number):
    for trial in session.trials(("embedded",), number):
        trial.keys *= 10
        trial.note("inserts, 10x", **trial.fill())
        trial.note("memory, 10x", value=trial.server.memory_bytes() / 2**20)
        trial.read("reads, 10x")
        trial.write("overwrites, 10x", "--workload=overwrite")


def official_load(protocol, scratch):
    if protocol == "etcd":
        module = ROOT / "tests/peers/etcd"
        return cached("etcd-load", module / "go.mod", module / "load/main.go") / "load"
    source, program = ROOT / "tests/peers/zookeeper/load.c", scratch / "load"
    # By its file's name: Debian cannot have the headers of both builds installed.
    run("cc", "-O2", "-o", program, source, "-l:libzookeeper_st.so.2")
    return program


def clients(session, number):
    for trial in session.trials(("peer", "embedded"), number):
        program = official_load(trial.server.protocol, session.scratch)
        trial.fill()
        for name, seconds in (("reads", trial.scale.read_s), ("overwrites", trial.write_s)):
            arguments = (f"{HOST}:{trial.server.port}", name, trial.keys, seconds)
            trial.note(f"{name}, own client", **trial.server.measure(program, *arguments))
            if trial.server.protocol == "zk":
                result = trial.server.measure(program, *arguments, "corked")
                trial.note(f"{name}, corked", **result)


PARTS = {
    "throughput": throughput,
    "latency": latency,
    "standalone": on_oxia,
    "workloads": workloads,
    "sessions": sessions,
    "capacity": capacity,
    "clients": clients,
}

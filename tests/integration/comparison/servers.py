"""The servers that are compared, each with what it costs the machine."""

import contextlib
import json
import os
import re
import shutil
import threading
import time
from pathlib import Path

from harness import HOST, EmbeddedStore, Oxbridge, binary, free_port, oxia, run, wait_until
from harness.etcd import Etcd
from harness.zookeeper import ZooKeeper

PATIENCE_S = 1800
QUOTA_BYTES = 8 << 30
# Without compaction, a minute of its writes would pass any quota that etcd allows.
FLAGS = {
    "zk": {"zk_max_client_connections": 0},
    "etcd": {"quota_backend_bytes": QUOTA_BYTES, "auto_compaction_retention": "10s"},
}


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Server:
    """One server over a directory of its own, which goes when it is closed."""

    warm_up_s = 1

    def __init__(self, protocol, directory):
        self.protocol, self.directory, self.port = protocol, directory, free_port()
        directory.mkdir()
        self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.close()
        shutil.rmtree(self.directory)
        os.sync()  # so that the next server does not pay for this one's writes

    def close(self):
        """Ends any other process."""

    def pids(self):
        return [self.process.pid]

    def memory_bytes(self):
        return self.process.resident_bytes()

    def settle(self):
        """Returns once the work that was put off is done."""

    def background(self):
        """The record lag, and how many checkpoints there have been."""
        return 0, 0

    def restart_seconds(self):
        """From the new process, after kill -9, to a key's value."""
        self.process.kill()
        began = time.monotonic()
        self.start()
        run(*self.generator(), "--skip-load", "--workload=read", "--operations=1", "--keys=1")
        return time.monotonic() - began

    def generator(self):
        return binary("oxbridge-bench"), self.protocol, f"{HOST}:{self.port}", "--json"

    def bench(self, *flags):
        return self.measure(*self.generator(), "--skip-load", *flags)

    def measure(self, *command):
        """Runs a load that prints JSON, and then waits for the work that the server has put off.

        The rate and the CPU time include that work.
        """
        self.settle()
        checkpoints, lags, over = self.background()[1], [0], threading.Event()

        def watch_lag():
            while not over.wait(0.5):
                lags.append(self.background()[0])

        cpu = sum(map(cpu_seconds, self.pids()))
        own_cpu = cpu_seconds(self.process.pid)
        watcher = threading.Thread(target=watch_lag)
        watcher.start()
        try:
            result = json.loads(run(*command, timeout=PATIENCE_S).stdout)
            answered = time.monotonic()
            self.settle()
            late_s = time.monotonic() - answered
        finally:
            over.set()
            watcher.join()
        return result | {
            "cpu_us": (sum(map(cpu_seconds, self.pids())) - cpu) * 1e6 / result["operations"],
            "own_cpu_us": (cpu_seconds(self.process.pid) - own_cpu) * 1e6 / result["operations"],
            "answered_per_second": result["per_second"],
            "per_second": 1 / (1 / result["per_second"] + late_s / result["operations"]),
            "lag_s": max(lags),
            "checkpoints": self.background()[1] - checkpoints,
        }


class TimedZooKeeper(ZooKeeper):
    probe_s = 0.05  # so that a probe that is never answered does not lengthen its restart


class RealZooKeeper(Server):
    warm_up_s = 8

    def start(self):
        self.process = TimedZooKeeper(
            self.directory / "data",
            {"forceSync": "yes", "maxClientCnxns": 0, "globalOutstandingLimit": 5000},
            {"zookeeper.extendedTypesEnabled": "false"},
            port=self.port,
            heap="2g",
            quick=False,
        )

    def memory_bytes(self):
        """The live heap, after a full collection."""
        histogram = run("jcmd", self.process.pid, "GC.class_histogram").stdout
        return int(re.search(r"^Total +\d+ +(\d+)", histogram, re.M)[1])


class RealEtcd(Server):
    def start(self):
        flag = f"--quota-backend-bytes={QUOTA_BYTES}"
        self.process = Etcd(self.directory / "data", flag, port=self.port)


class Embedded(Server):
    def __init__(self, protocol, directory):
        super().__init__(protocol, directory)
        self.store = self.open_store()

    def open_store(self):
        return EmbeddedStore(self.directory / "data")

    def close(self):
        self.store.close()

    def start(self):
        log, ports = self.directory / "oxbridge.log", {self.protocol: self.port}
        self.proxy = Oxbridge(self.store, log, [self.protocol], ports=ports, **FLAGS[self.protocol])
        self.process = self.proxy.start().process

    def settle(self):
        wait_until(
            lambda: not self.proxy.metric("oxbridge_record_backlog", self.protocol),
            "the records",
            PATIENCE_S,
        )

    def background(self):
        metrics, label = self.proxy.metrics(), f'{{keyspace="{self.protocol}"}}'
        return [
            metrics[f"oxbridge_{n}{label}"] for n in ("record_lag_seconds", "checkpoints_total")
        ]


class OnOxia(Embedded):
    def open_store(self):
        return oxia.StandaloneOxia(self.directory / "oxia")

    def pids(self):
        return [self.process.pid, *(server.pid for server in self.store.servers.values())]


def server_of(kind, protocol, scratch):
    peer = RealZooKeeper if protocol == "zk" else RealEtcd
    return {"peer": peer, "embedded": Embedded, "oxia": OnOxia}[kind](protocol, scratch / kind)


def oxia_put_rate(scratch, keys):
    """What `oxia perf` reports for its first 10 s on an empty standalone server."""
    with contextlib.closing(oxia.StandaloneOxia(scratch / "perf")) as store:
        flags = (
            "-a",
            *store.servers,
            "--rate=1000000",
            "--read-write-percent=0",
            "--value-size=64",
        )
        flags += ("--random-payload", f"--keys-cardinality={keys}")
        with store.spawn("client", oxia.PROGRAM, "perf", *flags) as perf:
            report = perf.wait_until(
                lambda: re.search(r"Write ops +([\d.]+)", perf.output()), "oxia perf's report"
            )
    shutil.rmtree(scratch / "perf")
    return float(report[1])

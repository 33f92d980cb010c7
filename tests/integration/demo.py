"""What scripts/demo runs: the runbook of docs/migration.md, under clients that forgive nothing."""

import contextlib
import tempfile
from pathlib import Path

from harness import EmbeddedStore, Oxbridge, binary, run
from migration.sources import PATIENT, Source, wait_until_unblocked
from migration.workloads import WORKERS, Load, login_flags


def demonstrate(name, protocol, directory):
    print(f"\n==== {name} ====", flush=True)
    with Source(protocol, directory) as source:
        load = Load(WORKERS[protocol], source.port)
        load.go_on()
        print(f"{len(load.workers)} clients count, lock and watch on {name} itself.")
        store, log = EmbeddedStore(directory / protocol), directory / f"{protocol}.log"
        flags = source.flags | login_flags(protocol, directory)
        with contextlib.closing(Oxbridge(store, log, [protocol], **flags).start()) as proxy:
            load.move_to([proxy.ports[protocol]])
            print(f"They have reconnected to oxbridge serve --{protocol}-source, as they were.")
            for action in ("start", "cutover", "finish"):
                print(f"\n$ oxbridge migrate {action}", flush=True)
                command = (binary("oxbridge"), "migrate", action, "--admin", proxy.address("admin"))
                print(run(*command, PATIENT).stdout, end="")
                load.go_on(100)
                wait_until_unblocked(proxy)
            source.kill()
            load.go_on(100)
            load.stop()
    print(
        f"\n{name} has been killed, and the clients have gone on. The counter is at {load.added}."
    )
    print("None saw an error, lost a connection, missed an event or shared a lock.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="oxbridge-demo-") as scratch:
        demonstrate("ZooKeeper", "zk", Path(scratch))
        demonstrate("etcd", "etcd", Path(scratch))

"""Clients that record what they ask and are told, and the checks of that record.

Each write also creates a marker in the same transaction. Afterwards the markers tell whether, and
at which revision, a write without an answer took effect.
"""

import contextlib
import dataclasses
import itertools
import json
import random
import threading
import time

import grpc

from harness import ROOT, cached, jute, run
from harness.etcd import Client, pb

KEYS_AT_ONCE = 2
PATIENCE_S = 2
NEVER = 2**62
BAD_VERSION = -103


@dataclasses.dataclass
class Operation:
    key: str
    kind: str  # read, write or refusal; unknown until the markers have been read
    call: int
    value: str = ""
    revision: int = 0
    expected: int = 0
    returned: int = NEVER

    def answer(self, kind, revision=0):
        self.kind, self.revision, self.returned = kind, revision, time.monotonic_ns()


class Recorder(threading.Thread):
    """One client, which moves to another proxy after each failure and now and then."""

    def __init__(self, history, name, addresses):
        super().__init__(daemon=True)
        self.history, self.name, self.addresses = history, name, addresses
        self.rng, self.numbers = random.Random(name), itertools.count()
        self.seen, self.failure = {}, None

    def begin(self, key, **fields) -> Operation:
        operation = Operation(key, "unknown", time.monotonic_ns(), **fields)
        self.history.operations.append(operation)
        return operation

    def begin_write(self, key, expected=0) -> Operation:
        return self.begin(key, value=f"{self.name}-{next(self.numbers)}", expected=expected)

    def visit(self, address):
        with self.connect(*address) as connection:
            while self.rng.random() > 0.005 and not self.history.stopping.wait(0.015):
                self.act(connection, self.rng.choice(self.history.keys))

    def run(self):
        try:
            while not self.history.stopping.wait(0.05):
                with contextlib.suppress(OSError, grpc.RpcError):
                    self.visit(self.rng.choice(self.addresses))
        except Exception as error:  # raised again in the test's own thread
            self.failure = error


class EtcdRecorder(Recorder):
    def connect(self, host, port):
        return Client(port, host=host)

    def create(self, etcd, key):
        return etcd.put(key.encode())

    def act(self, etcd, key):
        if self.rng.random() < 0.6:
            read = self.begin(key)
            (found,) = etcd.method("KV.Range")(pb.RangeRequest(key=key.encode()), PATIENCE_S).kvs
            read.value, self.seen[key] = found.value.decode(), found.mod_revision
            read.answer("read", found.mod_revision)
            return
        write = self.begin_write(key, self.rng.choice((0, self.seen.get(key, 0))))
        puts = [{"key": key.encode(), "value": write.value.encode()}]
        puts += [{"key": f"/markers/{write.value}".encode()}]
        guard = pb.Compare(key=key.encode(), target="MOD", mod_revision=write.expected)
        request = pb.TxnRequest(
            compare=[guard] * bool(write.expected), success=[{"request_put": put} for put in puts]
        )
        response = etcd.method("KV.Txn")(request, PATIENCE_S)
        write.answer("write" if response.succeeded else "refusal", response.header.revision)

    def markers(self, etcd, values):
        found = etcd.call("KV.Range", key=b"/markers/", range_end=b"/markers0").kvs
        revisions = {kv.key.decode().removeprefix("/markers/"): kv.mod_revision for kv in found}
        return [revisions.get(value, 0) for value in values]


class ZooKeeperRecorder(Recorder):
    """It keeps one session, in which nothing may go back: that is checked as replies come."""

    session = None

    def connect(self, host, port):
        def impatient(connection):
            connection.settimeout(PATIENCE_S)
            return connection

        old = self.session
        self.session = jute.Session(port, 40000, old, old.zxid if old else 0, impatient, host)
        assert not old or self.session.id == old.id, "a session has been lost"
        return self.session

    def create(self, zk, key):
        zk.call(jute.create("/markers"))
        return zk.must(jute.create(key, opcode=jute.CREATE2))[1].mzxid

    def see(self, key, stat):
        assert stat.mzxid >= self.seen.get(key, (0, 0))[0], f"{key} goes back within a session"
        self.seen[key] = stat.mzxid, stat.version

    def send_write(self, zk, key):
        expected, version = self.rng.choice(((0, -1), self.seen.get(key, (0, -1))))
        write = self.begin_write(key, expected)
        marker = jute.create(f"/markers/{write.value}")
        zk.send(jute.multi([jute.set_data(key, write.value, version), marker]))
        return write

    def receive(self, zk, operation, synced):
        zxid_before = zk.zxid
        if synced:
            assert zk.receive().err == 0
        reply = zk.receive()
        assert reply.err == 0 and reply.zxid >= zxid_before, reply
        if synced is not None:
            self.see(operation.key, reply.body[1])
            operation.value = reply.body[0].decode()
            operation.answer("read", reply.body[1].mzxid)
            if not synced:  # so it may be as old as any
                operation.call = 0
        elif (result := reply.body[0][0])[0] == jute.SET_DATA:
            assert result[2].mzxid > zxid_before, "writes are out of order within a session"
            self.see(operation.key, result[2])
            operation.answer("write", result[2].mzxid)
        else:
            assert result[1] == BAD_VERSION, reply
            operation.answer("refusal")

    def act(self, zk, key):
        pipeline = []
        for _ in range(self.rng.randint(1, 3)):
            synced = self.rng.choice((None, None, True, True, False))  # None is a write
            if synced is None:
                pipeline.append((self.send_write(zk, key), None))
            else:
                pipeline.append((self.begin(key), synced))
                zk.send(*[(jute.SYNC, jute.blob("/"))] * synced, jute.read(jute.GET_DATA, key))
        for operation, synced in pipeline:
            self.receive(zk, operation, synced)

    def markers(self, zk, values):
        zk.must((jute.SYNC, jute.blob("/")))
        replies = (zk.call(jute.read(jute.EXISTS, f"/markers/{value}")) for value in values)
        return [0 if reply.err else reply.body[0].czxid for reply in replies]


class History:
    """One protocol's. Keys are used for one era each, which keeps the checker's search short."""

    def __init__(self, protocol, addresses, eras):
        kind = {"zk": ZooKeeperRecorder, "etcd": EtcdRecorder}[protocol]
        self.protocol, self.operations, self.stopping = protocol, [], threading.Event()
        self.recorders = [kind(self, f"{protocol}{n}", addresses) for n in range(4)]
        self.judge = kind(self, "judge", addresses)
        with self.judge.connect(*addresses[0]) as connection:
            for era in range(eras):
                self.enter_era(era)
                for key in self.keys:
                    self.judge.begin(key).answer("write", self.judge.create(connection, key))
        self.judge.session = None
        self.enter_era(0)
        for recorder in self.recorders:
            recorder.start()

    def enter_era(self, era):
        self.keys = [f"/k-{era}-{n}" for n in range(KEYS_AT_ONCE)]

    def has_written_since(self, moment_ns):
        assert not [recorder.failure for recorder in self.recorders if recorder.failure]
        return any(op.kind == "write" and op.call > moment_ns for op in self.operations[-200:])

    def end(self) -> int:
        """Decides the writes that have no answer, and returns how many there were."""
        self.stopping.set()
        for recorder in self.recorders:
            recorder.join()
            assert recorder.failure is None, recorder.failure
        writes = [op for op in self.operations if op.value and op.kind != "read"]
        unanswered = sum(write.kind == "unknown" for write in writes)
        with self.judge.connect(*self.judge.addresses[0]) as connection:
            revisions = self.judge.markers(connection, [write.value for write in writes])
        for write, revision in zip(writes, revisions, strict=True):
            assert write.kind != "write" or revision == write.revision, f"lost: {write}"
            assert write.kind != "refusal" or not revision, f"refused, and there: {write}"
            if write.kind == "unknown" and revision:
                write.kind, write.revision = "write", revision
        self.operations = [op for op in self.operations if op.kind != "unknown"]
        return unanswered


def verdict_on(operations) -> str:
    """Porcupine's: "Ok", or "Illegal" or "Unknown" and a key."""
    module = ROOT / "tests/peers/porcupine"
    checker = cached("porcupine", module / "go.mod", module / "main.go") / "porcupine"
    lines = "\n".join(json.dumps(vars(op) | {"return": op.returned}) for op in operations)
    return run(checker, stdin=lines, check=False, timeout=600).stdout.strip()


def with_a_stale_read(operations):
    """One read gets what a write had replaced before the read began."""
    read = next(op for op in operations[len(operations) // 2 :] if is_plantable(op, operations))
    stale = max(writes_before(read, operations)[:-1], key=lambda op: op.revision)
    planted = dataclasses.replace(read, value=stale.value, revision=stale.revision)
    return [planted if op is read else op for op in operations if op.key == read.key]


def writes_before(read, operations):
    writes = (op for op in operations if op.kind == "write" and op.key == read.key)
    return sorted((op for op in writes if op.returned < read.call), key=lambda op: op.revision)


def is_plantable(op, operations):
    return op.kind == "read" and len(writes_before(op, operations)) > 1


def check(history):
    unanswered = history.end()
    assert (verdict := verdict_on(history.operations)) == "Ok", verdict
    assert verdict_on(with_a_stale_read(history.operations)).startswith("Illegal")
    print(
        f"{history.protocol}: {len(history.operations)} operations are linearizable, with "
        f"{unanswered} writes unanswered; a planted stale read is caught"
    )

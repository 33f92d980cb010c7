"""The same seeded requests go to oxbridge and to real ZooKeeper, and every answer must agree."""

import collections
import itertools
import re
import time

import pytest

from harness import jute
from harness.jute import Session, Stat, blob, i32
from harness.waiting import wait_until
from harness.zookeeper import ZooKeeper

from .random_requests import LIMITS, QUOTA, USERS, Requests, digest

SESSIONS = 4
NEVER_MS = 10**9
UNDER_QUOTA = re.compile(rb"\0\0\0./b", re.DOTALL)
PROVIDERS = "org.apache.zookeeper.server.auth"


class Side:
    """One server and our sessions on it. What it returns has no times or session ids."""

    def __init__(self, port):
        self.port = port
        self.began_ms = time.time() * 1000 - 1000
        self.numbers = {0: 0}
        self.closing_zxids = set()
        self.sessions = [self.open() for _ in range(SESSIONS)]

    def open(self):
        session = Session(self.port)
        self.numbers[session.id] = len(self.numbers)
        return session

    def plain(self, value):
        if isinstance(value, Stat):
            if value.czxid:
                assert self.began_ms <= value.ctime <= value.mtime <= time.time() * 1000 + 1000
            return value._replace(ctime=0, mtime=0, owner=self.numbers[value.owner])
        if isinstance(value, list | tuple):
            return [self.plain(item) for item in value]
        return value

    def take_events(self, session):
        """A closing session's ephemerals go in no set order."""
        events, session.events = session.events, []
        groups = itertools.groupby(events, lambda event: event.zxid)
        return [(sorted if zxid in self.closing_zxids else list)(group) for zxid, group in groups]

    def run(self, number, requests):
        session = self.sessions[number]
        session.send(*requests)
        answers = []
        for opcode, _ in requests:
            reply = session.receive()
            if opcode == jute.CLOSE_SESSION:
                self.closing_zxids.add(reply.zxid)
            answers.append((self.take_events(session), self.plain(reply)))
        return answers

    def reconnect(self, number):
        old = self.sessions[number]
        answers = self.run(number, [(jute.PING, b"")])
        new = self.sessions[number] = Session(self.port, resume=old, last_zxid=old.zxid)
        assert (new.id, new.password) == (old.id, old.password)
        assert old.closed_by_server()
        old.drop()
        return answers, new.timeout_ms

    def replace(self, number):
        answers = self.run(number, [(jute.CLOSE_SESSION, b"")])
        assert self.sessions[number].closed_by_server()
        self.sessions[number].drop()
        self.sessions[number] = self.open()
        return answers


def auth(credentials):
    return jute.AUTH, i32(0) + blob("digest") + blob(credentials)


def steps(rng, side):
    """Each is a method of Side and its arguments."""
    quota = [(QUOTA, b""), (f"{QUOTA}/zookeeper_limits", LIMITS), (f"{QUOTA}/zookeeper_stats", b"")]
    for path, data in quota:
        yield Side.run, 0, [jute.create(path, data)]
    while True:
        number, roll = rng.randrange(SESSIONS), rng.random()
        if roll < 0.006:
            yield Side.replace, number
        elif roll < 0.014:
            seen = side.sessions[number].zxid
            yield Side.reconnect, number
            yield Side.run, number, [rng.set_watches(seen - rng.randrange(20))]
        elif roll < 0.03:
            yield Side.run, number, [auth(rng.choice(USERS))]
        elif roll < 0.3:
            # ZooKeeper heeds quotas and new ACLs only once applied, so a pipeline would race.
            requests = (rng.any() for _ in range(rng.choice((2, 10))))
            requests = [
                r for r in requests if r[0] != jute.SET_ACL and not UNDER_QUOTA.search(r[1])
            ]
            yield Side.run, number, requests
        else:
            yield Side.run, number, [rng.any()]


@pytest.mark.stores("embedded", "oxia")
def test_random_requests_agree(serve, tmp_path, seed, soak):
    super_digest = digest(USERS[-1])
    properties = {
        "zookeeper.DigestAuthenticationProvider.superDigest": super_digest,
        "zookeeper.authProvider.sasl": f"{PROVIDERS}.SASLAuthenticationProvider",
        "zookeeper.authProvider.x509": f"{PROVIDERS}.X509AuthenticationProvider",
        "zookeeper.enforceQuota": "true",
        "znode.container.checkIntervalMs": NEVER_MS,
    }
    server = serve(
        "zk",
        zk_super_digest=super_digest,
        zk_enforce_quota=True,
        zk_reap_interval_ms=NEVER_MS,
        checkpoint_bytes=65536,
    )
    with ZooKeeper(tmp_path / "zookeeper", properties=properties) as real:
        ours, theirs = Side(server.ports["zk"]), Side(real.port)
        rng, seen = Requests(seed), collections.Counter()
        for method, *arguments in steps(rng, theirs):
            expected = method(theirs, *arguments)
            assert method(ours, *arguments) == expected, f"after {seen['requests']}: {arguments}"
            if method is not Side.run:
                continue
            for (opcode, _), (events, (_, _, err, body)) in zip(
                arguments[1], expected, strict=True
            ):
                seen.update(
                    ["requests", err, *(f"event {e.type}" for group in events for e in group)]
                )
                if opcode in (jute.CREATE, jute.CREATE2) and not err and body[0][-1:].isdigit():
                    rng.numbered.append(body[0].decode())
            if seen["requests"] >= (100_000 if soak else 10_000):
                break
    print(dict(seen))
    expected_outcomes = [0, -5, -8, -101, -102, -103, -108, -110, -111, -114, -121, -125]
    expected_outcomes += [f"event {kind}" for kind in range(1, 5)]
    assert [outcome for outcome in expected_outcomes if not seen[outcome]] == []


@pytest.mark.stores("embedded", "oxia")
def test_opcodes_that_no_client_should_send_agree(serve, tmp_path):
    def hangs_up(zk):
        try:
            zk.must((jute.PING, b""))
        except ConnectionError:
            return True
        return False

    ours = serve("zk").ports["zk"]
    with ZooKeeper(tmp_path / "zookeeper") as real:
        for request in [(jute.CHECK, blob("/") + i32(-1)), (jute.SASL, blob(b"")), (999, b"")]:
            with Session(ours) as mine, Session(real.port) as theirs:
                assert mine.call(request).err == theirs.call(request).err, request
                if hangs_up(mine):  # ZooKeeper may answer a ping between its reply and the close
                    wait_until(lambda: hangs_up(theirs), f"ZooKeeper to hang up on {request}")
                else:
                    assert not hangs_up(theirs), request

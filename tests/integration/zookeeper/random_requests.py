"""Seeded random ZooKeeper requests, valid and not, over few enough paths that they collide."""

import base64
import hashlib
import random

from harness import jute
from harness.jute import blob, i32

USERS = ["ann:one", "bob:two", "root:super"]
ODD_PATHS = ["", "/", "a", "a/b", "/a/", "//a", "/a//b", "/a/.", "/a/..", "/a/b\0", "/\x01", "/é"]
ODD_PATHS += ["/\U0001f600", "/\ue000", b"/\xff", "/zookeeper", "/zookeeper/config", "/a/.x", None]
ODD_IDS = [("world", "all"), ("nope", "x"), ("digest", "x"), ("digest", "x:y:z"), ("digest", "x:")]
ODD_IDS += [("ip", "1.2.3"), ("ip", "1.2.3.4/33"), ("ip", "::1/64"), ("super", "")]
ODD_IDS += [("sasl", "a/b@C"), ("sasl", "a@b@c"), ("x509", "CN=a,O=b"), ("x509", "nonsense")]
QUOTA = "/zookeeper/quota/b"
LIMITS = "count=-1,bytes=-1=;byteHardLimit=60;countHardLimit=9"


def digest(credentials: str) -> str:
    hashed = base64.b64encode(hashlib.sha1(credentials.encode()).digest()).decode()
    return f"{credentials.split(':')[0]}:{hashed}"


IDS = [("world", "anyone"), ("auth", ""), ("ip", "127.0.0.1"), ("ip", "127.8.0.0/9")]
IDS += [("ip", "10.0.0.0/8"), *(("digest", digest(user)) for user in USERS[:2])]


class Requests(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.numbered = []  # sequential nodes that the test has seen created

    in_multi = False

    def chance(self, percent):
        return self.random() * 100 < percent

    def plain_path(self):
        if self.numbered and self.chance(15):
            return self.choice(self.numbered[-8:])
        return "".join("/" + self.choice("abc") for _ in range(self.choice((1, 1, 2, 2, 2, 3))))

    def path(self):
        path = self.choice(ODD_PATHS) if self.chance(6) else self.plain_path()
        # ZooKeeper does not roll back a multi that it abandons over a null path.
        return "" if path is None and self.in_multi else path

    def data(self):
        return self.choice((None, b"", self.randbytes(self.randrange(12))))

    def version(self):
        return self.choice((-1, -1, -1, -1, 0, 1, 2, -2))

    def acl(self):
        if self.chance(70):
            return jute.OPEN_ACL
        if self.chance(3):
            return [(31, "auth", None)]  # as kazoo sends an empty id
        return [
            (
                self.choice((31, self.randrange(32))),
                *self.choice(ODD_IDS if self.chance(12) else IDS),
            )
            for _ in range(self.choice((0, 1, 1, 2, 2, 3, 4)))
        ]

    def create(self):
        kind = self.choice(("plain",) * 6 + ("container", "ttl"))
        if kind == "ttl":
            ttl = self.choice((0, -1, 1 << 40)) if self.chance(20) else 10**9
            flags = self.choice((jute.TTL, jute.TTL, jute.TTL_SEQUENTIAL))
            return jute.create(self.path(), self.data(), flags, self.acl(), jute.CREATE_TTL, ttl)
        opcode = self.choice((jute.CREATE, jute.CREATE2))
        flags = self.choice((0,) * 12 + (1, 1, 1, 2, 3, 3))
        if kind == "container":
            opcode, flags = jute.CREATE_CONTAINER, jute.CONTAINER
        if self.chance(3):
            flags = self.choice((0, 2, 4, 5, 6, 7, -1))
        return jute.create(self.path(), self.data(), flags, self.acl(), opcode)

    def delete(self):
        return jute.delete(self.path(), self.version())

    def set_data(self):
        path = self.path()
        return jute.set_data("/a" if path == "/zookeeper" else path, self.data(), self.version())

    def set_acl(self):
        path = self.path()
        path = "/a" if path in ("/", "/zookeeper", "/zookeeper/config") else path
        return jute.SET_ACL, blob(path) + jute.acls(self.acl()) + i32(self.version())

    def check(self):
        return jute.CHECK, blob(self.path()) + i32(self.version())

    def multi(self):
        kinds = [self.create, self.delete, self.set_data, self.set_data, self.check]
        if self.chance(2):
            kinds += [self.set_acl]
        self.in_multi = True
        requests = [self.choice(kinds)() for _ in range(self.randrange(4))]
        self.in_multi = False
        return jute.multi(requests)

    def read(self, opcodes=(jute.EXISTS, jute.GET_DATA, jute.GET_CHILDREN, jute.GET_CHILDREN2)):
        path = f"{QUOTA}/zookeeper_stats" if self.chance(3) else self.path()
        return jute.read(self.choice(opcodes), path, self.chance(50))

    def multi_read(self):
        opcodes = (jute.GET_DATA, jute.GET_CHILDREN)
        return jute.multi([self.read(opcodes) for _ in range(self.randrange(4))], jute.MULTI_READ)

    def about_path(self):
        opcodes = (jute.GET_ACL, jute.SYNC, jute.GET_ALL_CHILDREN_NUMBER, jute.GET_EPHEMERALS)
        path = self.path()
        # ZooKeeper garbles these when sync echoes them.
        return self.choice(opcodes), blob("/a" if path in (b"/\xff", "/\U0001f600") else path)

    def edit_watch(self):
        opcode = self.choice((jute.ADD_WATCH, jute.CHECK_WATCHES, *[jute.REMOVE_WATCHES] * 3))
        kind = self.randrange(2) if opcode == jute.ADD_WATCH else self.randrange(1, 6)
        path = "/" if self.chance(5) else self.plain_path()
        return opcode, blob(path) + i32(9 if self.chance(2) else kind)

    def set_watches(self, zxid):
        opcode, lists = self.choice(((jute.SET_WATCHES, 3), (jute.SET_WATCHES2, 5)))
        paths = ([self.plain_path() for _ in range(self.randrange(3))] for _ in range(lists))
        return opcode, jute.i64(zxid) + b"".join(map(jute.vector, paths))

    def bodiless(self):
        return self.choice((jute.PING, jute.WHO_AM_I)), b""

    def reconfig(self):
        return jute.RECONFIG, blob(None) + blob("1") + blob(None) + jute.i64(-1)

    def truncated(self):
        opcode, body = self.choice((self.create, self.set_data, self.read, self.multi))()
        return opcode, body[: self.randrange(len(body))]

    def any(self):
        weights = {
            self.create: 22,
            self.delete: 16,
            self.set_data: 10,
            self.set_acl: 4,
            self.multi: 10,
            self.read: 24,
            self.multi_read: 3,
            self.about_path: 5,
            self.edit_watch: 5,
            self.bodiless: 1,
            self.reconfig: 0.3,
            self.truncated: 0.5,
        }
        return self.choices(list(weights), list(weights.values()))[0]()

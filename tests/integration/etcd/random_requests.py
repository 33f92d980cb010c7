"""Seeded random etcd requests, valid and not, over few enough keys that they collide."""

import random

from harness.etcd import pb, request_of

# At most twelve: past that, etcd's sort leaves ties in no set order.
KEYS = [b"\0", b"/a", b"/a/", b"/a/1", b"/a/2", b"/a0", b"/b", b"/b/1", b"__oxia/x", b"c", b"\xff"]
LEASES = [1, 2, 3, -4]
USERS = ["root", "ann", "bob", "eve"]
ROLES = ["root", "red", "green", "blue"]
TTL_S = 10**6


class Requests(random.Random):
    """Each method returns the name of an RPC and its request."""

    revision = 1  # the test keeps it current

    def chance(self, percent):
        return self.random() * 100 < percent

    def key(self):
        return b"" if self.chance(0.5) else self.choice(KEYS)

    def span(self):
        end = self.choice((b"", b"", b"", b"\0", self.choice(KEYS), self.choice(KEYS)))
        return {"key": self.key(), "range_end": end}

    def value(self):
        return self.choice((b"", b"x", b"y", self.randbytes(200)))

    def some_revision(self):
        return self.choice((-1, -2, 1, *[self.revision + self.randint(-40, 2)] * 12))

    def rarely(self, percent, **fields):
        return {name: value for name, value in fields.items() if self.chance(percent)}

    def range(self):
        filters = ("min_mod", "max_mod", "min_create", "max_create")
        return "KV.Range", pb.RangeRequest(
            **self.span(),
            **self.rarely(30, limit=self.randint(-1, 4), revision=self.some_revision()),
            **self.rarely(30, sort_order=self.randrange(3), sort_target=self.randrange(5)),
            **self.rarely(15, keys_only=True, count_only=True, serializable=True),
            **self.rarely(8, **{f"{name}_revision": self.some_revision() for name in filters}),
        )

    def put(self, may_ignore=True):
        ignores = self.rarely(6 * may_ignore, ignore_value=True, ignore_lease=True)
        return "KV.Put", pb.PutRequest(
            key=self.key(),
            value=b"" if ignores and self.chance(80) else self.value(),
            **self.rarely(20, lease=self.choice(LEASES), prev_kv=True),
            **ignores,
        )

    def delete(self):
        span = self.span() if self.chance(30) else {"key": self.key()}
        return "KV.DeleteRange", pb.DeleteRangeRequest(**span, prev_kv=self.chance(40))

    def compare(self):
        operands = {
            "version": self.randrange(3),
            "create_revision": self.choice((0, self.some_revision())),
            "mod_revision": self.choice((0, self.some_revision())),
            "value": self.value(),
            "lease": self.choice((0, *LEASES)),
        }
        target = self.randrange(5)
        name = list(operands)[self.randrange(5) if self.chance(10) else target]
        return pb.Compare(
            result=self.randrange(4), target=target, **self.span(), **{name: operands[name]}
        )

    def operation(self, depth, deletes):
        kind = self.choice(("range", "put", "put", "delete_range" if deletes else "range", "txn"))
        if kind == "txn" and depth < 2:
            return pb.RequestOp(request_txn=self.txn(depth + 1, deletes)[1])
        if kind == "delete_range":
            return pb.RequestOp(request_delete_range=self.delete()[1])
        if kind == "put":
            # etcd crashes on a put that keeps part of a key that the same Txn has deleted.
            return pb.RequestOp(request_put=self.put(may_ignore=not deletes)[1])
        return pb.RequestOp(request_range=self.range()[1])

    def txn(self, depth=0, deletes=None):
        deletes = self.chance(60) if deletes is None else deletes
        branches = {
            name: [self.operation(depth, deletes) for _ in range(self.randrange(4 - depth))]
            for name in ("success", "failure")
        }
        compares = [self.compare() for _ in range(130 if self.chance(0.3) else self.randrange(3))]
        return "KV.Txn", pb.TxnRequest(compare=compares, **branches)

    def call(self, method, /, **fields):
        return method, request_of(method, **fields)

    def compact(self):
        return self.call("KV.Compact", revision=self.some_revision())

    def lease(self):
        lease = self.choice(LEASES)
        grant = self.call("Lease.LeaseGrant", ID=lease, TTL=10**10 if self.chance(5) else TTL_S)
        return self.choice(
            (
                grant,
                grant,
                self.call("Lease.LeaseRevoke", ID=lease),
                self.call("Lease.LeaseKeepAlive", ID=lease),
                self.call("Lease.LeaseTimeToLive", ID=lease, keys=self.chance(70)),
                self.call("Lease.LeaseLeases"),
            )
        )

    def maintenance(self):
        return self.choice(
            (
                self.call("Cluster.MemberList", linearizable=self.chance(50)),
                self.call("Maintenance.Status"),
                self.call("Maintenance.Alarm"),
                self.call("Maintenance.Hash"),
                self.call("Maintenance.HashKV"),
                self.call("Maintenance.Alarm", action=2, memberID=7, alarm=1),
            )
        )

    def auth(self):
        user, role = self.choice([*USERS, ""]), self.choice([*ROLES, ""])
        span = self.span()
        perm = None if self.chance(3) else {"permType": self.randrange(3), **span}
        options = {"no_password": user == "eve"}
        weighted = [
            (3, self.call("Auth.UserAdd", name=user, password=user, options=options)),
            (1, self.call("Auth.UserDelete", name=user)),
            (1, self.call("Auth.UserChangePassword", name=user, password=user)),
            (
                5,
                self.call("Auth.UserGrantRole", user=user, role=role if self.chance(30) else "red"),
            ),
            (2, self.call("Auth.UserRevokeRole", name=user, role=role)),
            (2, self.call("Auth.UserGet", name=user)),
            (1, self.call("Auth.UserList")),
            (3, self.call("Auth.RoleAdd", name=role)),
            (0.5, self.call("Auth.RoleDelete", role=role)),
            (6, self.call("Auth.RoleGrantPermission", name=role, perm=perm)),
            (6, self.call("Auth.RoleRevokePermission", role=role, **span)),
            (2, self.call("Auth.RoleGet", role=role)),
            (1, self.call("Auth.RoleList")),
            (1, self.call("Auth.AuthStatus")),
        ]
        weights, calls = zip(*weighted, strict=True)
        return self.choices(calls, weights)[0]

    def watch(self):
        return pb.WatchCreateRequest(
            **self.span(),
            **self.rarely(
                40, start_revision=min(self.some_revision(), self.revision), prev_kv=True
            ),
            **self.rarely(20, filters=[self.randrange(2)], watch_id=self.randrange(6)),
        )

    def any(self):
        weights = {
            self.range: 26,
            self.put: 26,
            self.delete: 6,
            self.txn: 26,
            self.lease: 9,
            self.auth: 6,
            self.maintenance: 1,
        }
        return self.choices(list(weights), list(weights.values()))[0]()

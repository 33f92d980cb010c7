"""smoke.py HOST PORT: the basics, with Debian's python3-etcd3."""

import sys

import etcd3

etcd = etcd3.client(sys.argv[1], int(sys.argv[2]))
events, cancel = etcd.watch_prefix("/python/")
lease = etcd.lease(600)
etcd.put("/python/key", "one", lease=lease)
print(etcd.replace("/python/key", "other", "two"), etcd.get("/python/key")[0].decode())
lease.revoke()
print(*(type(next(events)).__name__ for _ in range(2)))
cancel()
with etcd.lock("mutex") as lock:
    print(lock.is_acquired())
print(len(list(etcd.members)))

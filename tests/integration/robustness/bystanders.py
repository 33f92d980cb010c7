"""Healthy clients, which must be served whatever the others do."""

import threading

from harness import jute
from harness.etcd import Client, pb


class Bystanders:
    """A session and a lease that write and renew throughout a `with`, and must outlive it."""

    def __init__(self, server, timeout_s=10):
        self.zk = jute.Session(server.ports["zk"], timeout_s * 1000)
        self.zk.must(jute.create("/bystander", flags=jute.EPHEMERAL))
        self.etcd = Client(server.ports["etcd"])
        self.lease = self.etcd.call("Lease.LeaseGrant", TTL=timeout_s).ID
        self.renewals = self.etcd.stream("Lease.LeaseKeepAlive")
        self.stopping, self.failure = threading.Event(), None
        self.thread = threading.Thread(target=self.work, daemon=True)

    def work_once(self):
        self.zk.must(jute.set_data("/bystander", b"here"))
        self.renewals.send(pb.LeaseKeepAliveRequest(ID=self.lease))
        assert self.renewals.receive().TTL > 0, "the lease has expired"
        self.etcd.put(b"bystander", b"here", lease=self.lease)

    def work(self):
        try:
            while not self.stopping.wait(0.1):
                self.work_once()
        except Exception as error:  # raised again in the test's own thread
            self.failure = error

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, failed, *_):
        self.stopping.set()
        self.thread.join()
        with self.zk, self.etcd:
            if not failed:
                assert self.failure is None
                self.work_once()

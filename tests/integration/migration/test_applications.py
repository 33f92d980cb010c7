"""Kafka and kube-apiserver, migrated while they run."""

import contextlib
import json

import pytest

from etcd.test_applications import Kubernetes, resource
from harness import HOST, Process, free_port, jute, wait_until
from harness.zookeeper import PEERS, java
from zookeeper.test_kafka import PATIENCE_S, QUIET, broker

from .sources import Source, cut_over, migrate

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(600), pytest.mark.stores("oxia")]


def test_kafka(serve, tmp_path):
    with Source("zk", tmp_path) as source, contextlib.ExitStack() as stack:
        proxy = serve("zk", **source.flags)
        ports = {number: free_port() for number in (1, 2)}
        brokers = [
            stack.enter_context(broker(n, port, proxy.address("zk"), tmp_path))
            for n, port in ports.items()
        ]

        def stats():
            with jute.Session(proxy.ports["zk"], 4000) as zk:
                paths = ("/brokers/ids/1", "/brokers/ids/2", "/controller")
                replies = [zk.call(jute.read(jute.GET_DATA, "/kafka" + path)) for path in paths]
                zk.must((jute.CLOSE_SESSION, b""))
            return not any(reply.err for reply in replies) and [reply.body for reply in replies]

        def traffic(topic, *arguments):
            addresses = ",".join(f"{HOST}:{port}" for port in ports.values())
            program = java(
                "kafka", QUIET, PEERS / "kafka/Traffic.java", addresses, topic, 2, 0, *arguments
            )
            return stack.enter_context(Process(program, tmp_path / f"{topic}.log"))

        before = wait_until(stats, "the brokers", PATIENCE_S)
        running = traffic("during", 100, tmp_path / "enough")
        running.wait_until(lambda: "flowing" in running.output(), "traffic", PATIENCE_S)
        migrate(proxy, "start")
        cut_over(proxy)
        migrate(proxy, "finish")
        source.kill()
        (tmp_path / "enough").touch()
        assert running.wait(PATIENCE_S) == traffic("after", 100).wait(PATIENCE_S) == 0
        assert stats() == before
        assert not any("ClientCnxn" in each.output() for each in brokers), "it has reconnected"


def test_kubernetes(serve, tmp_path):
    with Source("etcd", tmp_path) as source:
        proxy = serve("etcd", **source.flags)
        with Kubernetes(proxy.address("etcd"), tmp_path) as kube:
            kube.wait_until(lambda: kube.get("/api/v1/namespaces/default")[0] == 200, "a namespace")
            names = []

            def create_more():
                batch = [f"m{n}" for n in range(len(names), len(names) + 50)]
                kube.create(*(resource("v1", "ConfigMap", name) for name in batch))
                names.extend(f"configmap/{name}" for name in batch)
                watch.wait_until(lambda: watch.output().split() == names, "each event, once")

            def reinitializations():
                lines = kube.get("/metrics")[1].splitlines()
                return [
                    line
                    for line in lines
                    if line.startswith("apiserver_watch_cache_initializations_total")
                ]

            command = kube.command("get", "configmaps", "--watch", "-o", "name")
            with Process(command, tmp_path / "watch.log") as watch:
                create_more()
                caches = reinitializations()
                migrate(proxy, "start")
                create_more()
                cut_over(proxy)
                create_more()
                migrate(proxy, "finish")
                source.kill()
                create_more()
            assert caches and reinitializations() == caches, "a watch has been broken"
            assert (
                len(json.loads(kube.kubectl("get", "configmaps", "-o", "json").stdout)["items"])
                == 200
            )

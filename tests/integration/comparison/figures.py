"""The results of all runs, by protocol, kind of server and name."""

import collections
import json
import statistics

PEERS = {"zk": "ZooKeeper", "etcd": "etcd"}


def spread(values, form=",.0f"):
    if len(values) == 1:
        return f"{values[0]:{form}}"
    return f"{statistics.median(values):{form}} ({min(values):{form}}-{max(values):{form}})"


class Figures:
    def __init__(self, directory):
        self.samples = collections.defaultdict(list)
        for path in sorted(directory.glob("*.jsonl")):
            for sample in map(json.loads, path.read_text().splitlines()):
                self.samples[sample["protocol"], sample["kind"], sample["name"]].append(sample)

    def all(self, protocol, kind, name, field):
        return [sample[field] for sample in self.samples.get((protocol, kind, name), [])]

    def median(self, *which):
        """Not a number if that has not been run."""
        return statistics.median(self.all(*which) or [float("nan")])

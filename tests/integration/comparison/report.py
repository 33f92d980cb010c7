"""The tables of docs/performance.md."""

import itertools
import math

from . import chart
from .figures import PEERS, Figures, spread

KINDS = {"peer": "the peer", "embedded": "embedded", "oxia": "on Oxia"}
RATES = (
    *("inserts", "overwrites", "50% reads", "95% reads", "reads"),
    *("50% reads, Zipfian", "95% reads, Zipfian", "reads, Zipfian"),
    *("transactions", "4 KiB overwrites", "4 KiB reads", "listings", "churn"),
    *("overwrites, own client", "reads, own client", "overwrites, corked", "reads, corked"),
    *("inserts, 10x", "overwrites, 10x", "reads, 10x"),
)
OTHERS = (
    ("one client writing, µs", "one client writing", "p50_us"),
    ("one client reading, µs", "one client reading", "p50_us"),
    ("p99 at half the peer's rate, µs", "half the top rate", "p99_us"),
    ("checkpoints in that run", "half the top rate", "checkpoints"),
    ("last of the watchers, µs", "watchers", "p50_us"),
    ("with 100 on a connection", "watchers, 100 a connection", "p50_us"),
    ("memory, MiB", "memory", "value"),
    ("memory for 10x the keys, MiB", "memory, 10x", "value"),
    ("restart, ms", "restart", "value"),
)


def print_table(heading, rows):
    rows = [row for row in rows if any(row[1:])]
    if rows:
        print(f"\n| {' | '.join(heading)} |\n{'|---' * len(heading)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |")


def rate_cells(figures, protocol, kind, name):
    rates = figures.all(protocol, kind, name, "per_second")
    if not rates:
        return "", ""
    cpu_us, lag_s = figures.median(protocol, kind, name, "cpu_us"), 0
    if "read" not in name or "%" in name:
        lag_s = max(figures.all(protocol, kind, name, "lag_s"))
    cost = f"{cpu_us:,.{1 if cpu_us < 20 else 0}f}" + (f"; {lag_s:.0f} s" if lag_s >= 1 else "")
    return spread([rate / 1000 for rate in rates], ",.0f" if min(rates) > 9999 else ".3g"), cost


def print_rates(figures, protocol):
    names = KINDS | {"peer": PEERS[protocol]}
    heading = [cell for name in names.values() for cell in (name, "µs; lag")]
    heading[1] = "µs"
    rows = (
        [name, *(cell for kind in KINDS for cell in rate_cells(figures, protocol, kind, name))]
        for name in RATES
    )
    print_table(["thousands a second", *heading], rows)


def print_others(figures):
    columns = [(protocol, kind) for protocol in PEERS for kind in ("peer", "embedded")]

    def cell(protocol, kind, name, field):
        values = figures.all(protocol, kind, name, field)
        return spread(values) if any(values) else ""

    rows = ([title, *(cell(*column, *which) for column in columns)] for title, *which in OTHERS)
    print_table(["", "ZooKeeper", "oxbridge", "etcd", "oxbridge"], rows)


def ratios(figures, protocol):
    """Each target's name, what was measured, and the least or greatest that meets it."""

    def of(kind, name, field="per_second"):
        return figures.median(protocol, kind, name, field)

    def gain(name, field):
        return of("peer", name, field) / of("embedded", name, field)

    def by_protocol(zk, etcd):
        return zk if protocol == "zk" else etcd

    answered = of("embedded", "inserts", "answered_per_second") / of("peer", "inserts")
    yield "embedded: inserts, to the last reply", answered, "≥", by_protocol(5, 8)
    for kind, names, least in (
        ("embedded", RATES[:3], by_protocol(5, 8)),
        ("embedded", RATES[3:5], 10),
        ("oxia", RATES[1:3], by_protocol(3, 5)),
        ("oxia", RATES[3:5], 8),
    ):
        for name in names:
            yield f"{KINDS[kind]}: {name}", of(kind, name) / of("peer", name), "≥", least
    perf = figures.median("", "oxia", "oxia perf", "value")
    settled = of("oxia", "inserts")
    yield "on Oxia: inserts, over `oxia perf`", settled / perf, "≥", 1
    sync, trip = (
        figures.median("", "floor", n, "value") for n in ("sync_in_place_us", "round_trip_us")
    )
    for name, floor, most in (("writing", sync + trip, 1.4), ("reading", trip, 1.2)):
        alone = f"one client {name}"
        yield f"{alone}: sooner than the peer", gain(alone, "p50_us"), "≥", 1
        yield f"{alone}: over the floor", of("embedded", alone, "p50_us") / floor, "≤", most
    yield "p99 at half the peer's rate: lower", gain("half the top rate", "p99_us"), "≥", 1
    yield "last of the watchers: sooner", gain("watchers", "p50_us"), "≥", 3
    yield "with 100 on a connection", gain("watchers, 100 a connection", "p50_us"), "≥", 3
    yield "memory: smaller", gain("memory", "value"), "≥", by_protocol(3, 2)
    yield "restart: sooner", gain("restart", "value"), "≥", 3
    memory = of("embedded", "memory, 10x", "value") / of("embedded", "memory", "value")
    yield "10x the keys: memory", memory, "≤", 11
    for name in ("inserts", "reads", "overwrites"):
        share = of("embedded", f"{name}, 10x") / of("embedded", name)
        yield f"10x the keys: {name}", share, "≥", 0.7


def verdict(ratio, sense, bound):
    if math.isnan(ratio):
        return "", ""
    met = ratio >= bound if sense == "≥" else ratio <= bound
    shown = f"{ratio:.{2 if ratio < 3 else 1}f}x"
    return shown if met else f"**{shown}, missed**", f"{sense} {bound}x"


def print_targets(figures):
    both = zip(ratios(figures, "zk"), ratios(figures, "etcd"), strict=True)
    rows = ([zk[0], *verdict(*zk[1:]), *verdict(*etcd[1:])] for zk, etcd in both)
    print_table(["measure", "as ZooKeeper", "target", "as etcd", "target"], rows)


def write(directory, chart_path):
    figures = Figures(directory)
    print_targets(figures)
    for protocol in PEERS:
        print_rates(figures, protocol)
    print_others(figures)
    print()
    for title, *which in (
        ("One sync of an append, µs", "floor", "sync_us"),
        ("One sync in place, µs", "floor", "sync_in_place_us"),
        ("One round trip, µs", "floor", "round_trip_us"),
        ("Puts a second by `oxia perf`", "oxia", "oxia perf"),
    ):
        if values := figures.all("", *which, "value"):
            print(f"{title}: {spread(values)}")
    for protocol, name in itertools.product(PEERS, ("inserts", "overwrites", "reads")):
        if values := figures.all(protocol, "oxia", name, "own_cpu_us"):
            print(f"On Oxia, the proxy's own µs for {protocol} {name}: {spread(values, '.1f')}")
    if figures.all("zk", "peer", "overwrites", "per_second"):
        chart_path.write_text(chart.draw(figures))
        print(f"The chart is {chart_path}")

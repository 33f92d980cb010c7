"""The README's chart: a panel of bars for each protocol."""

import math

from .figures import PEERS

NAMES = ("overwrites", "50% reads", "95% reads", "reads")
SERIES = {
    "peer": ("ZooKeeper or etcd", "#8c959f"),
    "oxia": ("oxbridge on Oxia", "#d9822b"),
    "embedded": ("oxbridge, embedded", "#1f6feb"),
}
PANEL, LABELS, LONGEST, BAR, TOP = 430, 85, 235, 16, 72
GROUP = BAR * len(SERIES) + 12


def text(x, y, words, style=""):
    return f'<text x="{x:.0f}" y="{y}" {style}>{words}</text>'.replace(" >", ">")


def box(x, y, width, height, colour):
    return f'<rect x="{x}" y="{y}" width="{width:.0f}" height="{height}" fill="{colour}"/>'


def panel(figures, protocol, left):
    rates = {
        (name, kind): rate
        for name in NAMES
        for kind in SERIES
        if not math.isnan(rate := figures.median(protocol, kind, name, "per_second"))
    }
    title = f"{PEERS[protocol]}'s protocol, thousands of operations a second"
    yield text(left, TOP - 16, title, 'font-weight="bold"')
    for row, name in enumerate(NAMES):
        yield text(left, TOP + row * GROUP + BAR + 12, name)
        for place, (kind, (_, colour)) in enumerate(SERIES.items()):
            if rate := rates.get((name, kind)):
                y, width = TOP + row * GROUP + place * BAR, LONGEST * rate / max(rates.values())
                ratio = "" if kind == "peer" else f" ({rate / rates[name, 'peer']:.1f}x)"
                yield box(left + LABELS, y, width, BAR - 2, colour)
                yield text(left + LABELS + width + 5, y + 11, f"{rate / 1000:,.0f}{ratio}")


def draw(figures):
    width, height = 2 * PANEL, TOP + GROUP * len(NAMES)
    parts = [box(0, 0, width, height, "#ffffff")]
    for place, (title, colour) in enumerate(SERIES.values()):
        parts += [box(12 + 160 * place, 14, 12, 12, colour), text(30 + 160 * place, 24, title)]
    for place, protocol in enumerate(PEERS):
        parts += panel(figures, protocol, 12 + place * PANEL)
    frame = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    style = 'font-family="sans-serif" font-size="12" fill="#24292f"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {frame} {style}>', *parts, "</svg>\n"]
    )

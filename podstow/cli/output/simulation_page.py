"""Simulations as one HTML page, which has no script and loads nothing."""

import math
from collections.abc import Iterator, Sequence
from html import escape
from itertools import cycle

from models.simulations import Simulation
from podstow.cli.output.simulation import figures, headline, warnings
from podstow.cli.output.words import price

_WIDTH, _HEIGHT, _LEFT, _TOP = 860, 300, 64, 28
_COLOURS = ("#2f7ed8", "#1a9e77", "#a05fd0", "#d1495b", "#b8960c")
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
h1 { margin-bottom: 0 } h2 { font-size: 1.1rem; margin-top: 2rem }
svg { width: 100%; font-size: 12px } text { fill: currentColor }
path { fill: none; stroke-width: 1.75 } line { stroke: #8884 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .8rem; border-bottom: 1px solid #8884; text-align: right }
th:first-child { text-align: left; padding-left: 0 } tbody th { font-weight: normal }
.key { margin-right: 1.5rem; white-space: nowrap } li { overflow-wrap: anywhere }
.key i { display: inline-block; width: 1.2rem; margin: 0 .4rem .25rem 0; border-top: 3px solid }
"""


def page(runs: Sequence[Simulation]) -> str:
    header, *rows = figures(runs)
    notes = "".join(f"<li>{escape(each)}</li>" for each in warnings(runs))
    text = f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Podstow simulation</title><style>{_STYLE}</style></head><body>
<h1>Podstow simulation</h1><p>{escape(headline(runs[0]))}</p>
<h2>Cost and floor over time</h2>
{"".join(_chart(runs))}
<p>The floor is a lower bound on what the pods could cost, as if nodes came in fractions.</p>
<h2>Totals</h2>
<table><thead>{_row(header, "th")}</thead><tbody>{"".join(_row(each, "td") for each in rows)}</tbody></table>
{f"<h2>Warnings</h2><ul>{notes}</ul>" if notes else ""}
</body></html>
"""
    # So that it reads the same whatever encoding the shell gives the file.
    return text.encode("ascii", "xmlcharrefreplace").decode()


def _row(cells: list[str], tag: str) -> str:
    rest = "".join(f"<{tag}>{escape(each)}</{tag}>" for each in cells[1:])
    return f"<tr><th>{escape(cells[0])}</th>{rest}</tr>"


def _ticks(most: float) -> list[float]:
    """Round numbers from 0, of which the last is no less than `most`."""
    power = 10 ** math.floor(math.log10(most / 6))
    step = next(power * each for each in (1, 2, 5, 10, 20) if power * each * 6 >= most)
    return [step * number for number in range(math.ceil(most / step) + 1)]


def _chart(runs: Sequence[Simulation]) -> Iterator[str]:
    samples, end = runs[0]["samples"], runs[0]["seconds"]
    lines = [("Floor", "#888", [each["floor"] for each in samples])]
    if "actual_bill" in runs[0]:
        lines.append(("Actual cost", "#e07b28", [each.get("actual", 0) for each in samples]))
    if any("idle" in each for each in samples):
        lines.append(("Idle warm pods", "#5bb8c4", [each.get("idle", 0) for each in samples]))
    for run, colour in zip(runs, cycle(_COLOURS)):
        name = f"Cost with evictions at {price(run['eviction_cost'])}"
        lines.append((name, colour, [each["cost"] for each in run["samples"]]))
    costs = _ticks(max((value for *_, values in lines for value in values), default=0) or 1)
    unit, length = ("Days", 86400) if end > 3 * 86400 else ("Hours", 3600)
    right, bottom = _LEFT + _WIDTH, _TOP + _HEIGHT

    def x(at: float) -> str:
        return f"{_LEFT + _WIDTH * at / end:.1f}"

    def y(cost: float) -> str:
        return f"{bottom - _HEIGHT * cost / costs[-1]:.1f}"

    yield f'<svg viewBox="0 0 {right + 20} {bottom + 44}" role="img" aria-label="Cost and floor over time">'
    yield f'<text y="12">Per hour</text><text x="{right}" y="{bottom + 38}" text-anchor="end">{unit}</text>'
    for cost in costs:
        yield f'<line x1="{_LEFT}" x2="{right}" y1="{y(cost)}" y2="{y(cost)}"/>'
        yield f'<text x="{_LEFT - 8}" y="{y(cost)}" dy="4" text-anchor="end">{cost:,g}</text>'
    for time in _ticks(end / length):
        if time * length <= end:
            yield f'<text x="{x(time * length)}" y="{bottom + 18}" text-anchor="middle">{time:g}</text>'
    for name, colour, values in lines:
        corners = "".join(f"H{x(each['at'])}V{y(value)}" for each, value in zip(samples, values, strict=True))
        start = f"M{_LEFT} {y(values[0] if values else 0)}"
        yield f'<path stroke="{colour}" d="{start}{corners}H{right}"><title>{name}</title></path>'
    yield "</svg><p>"
    yield from (
        f'<span class="key"><i style="color: {colour}"></i>{name}</span> ' for name, colour, _ in lines
    )
    yield "</p>"

"""The audit lists, for a person."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from models import items as shapes
from models.labels import CAPACITY_TYPE
from podstow.cli.output import sections
from podstow.cli.output.moves import HEADERS, move_row
from podstow.cli.output.report import Report
from podstow.cli.output.words import amount, count, in_one_unit, moment, price, share

Entry = TypeVar("Entry", bound=Mapping[str, Any])


def placements(report: Report, items: Iterable[shapes.PlacementItem]) -> None:
    def row(each: shapes.PlacementItem) -> list[str]:
        requests = each["requests"]
        return [
            each["pod"],
            each["node"] + (" (planned)" if each["planned"] else ""),
            *(amount(name, requests[name]) if name in requests else "" for name in ("cpu", "memory")),
            ", ".join(f"{name} {amount(name, requests[name])}" for name in _other_resources(requests)),
            moment(each["time"]),
        ]

    rows = list(items)
    report.fact("Placed", sections.placed(rows))
    if rows:
        report.gap()
        report.table(["Pod", "Node", ">CPU", ">Memory", "Other", "Changed (UTC)"], rows, row)


def packings(report: Report, items: Iterable[shapes.PackingItem]) -> None:
    rows = list(items)
    report.fact("Bought", sections.bought(rows))
    if not rows:
        return
    hourly = math.fsum(each["price"] * each["node_quantity"] for each in rows)
    plans = defaultdict(list)
    for each in rows:
        plans[each["plan_cost"], each["lower_bound"]].append(each["name"])
    # A bound is about one whole plan: it holds for no part of it, and two do not add up.
    whole = len(plans) == 1 and math.isclose(hourly, rows[0]["plan_cost"], abs_tol=1e-8)
    report.fact("Cost", sections.spend(hourly))
    report.gap()
    bound = rows[0]["lower_bound"] if whole else None
    sections.packing_tables(report, rows, {"hourly": hourly, "lower_bound": bound})
    if not whole:
        _plans(report, plans)


def _plans(report: Report, plans: Mapping[tuple[float, float | None], list[str]]) -> None:
    def row(plan: tuple[float, float | None]) -> list[str]:
        cost, bound = plan
        proof = [price(bound), sections.gap(cost, bound)] if bound else ["", ""]
        return [price(cost), *proof, report.names(plans[plan])]

    report.heading("Plans, as they were bought")
    report.table([">Cost/h", ">Bound", ">Gap", "Packings"], sorted(plans, key=lambda plan: -plan[0]), row)


def allocations(report: Report, items: Iterable[shapes.AllocationItem]) -> None:
    rows = list(items)
    report.fact("Allocated", sections.allocated(rows))
    if rows:
        report.gap()
        sections.allocation_table(report, rows)


def sandboxes(report: Report, items: Iterable[shapes.SandboxItem]) -> None:
    def row(each: shapes.SandboxItem) -> list[str]:
        held = len(each["pods"])
        expiry = moment(each["expire_time"]) if each["expire_time"] else ""
        pods = f"{held:,}/{held + each['missing']:,}"
        return [each["name"], each["pool"] or "", pods, expiry, " ".join((each["message"] or "").split())]

    # Those that wait come first, since a long table is cut.
    rows = sorted(items, key=lambda each: each["whole"])
    pods = count(sum(len(each["pods"]) for each in rows), "pod")
    short = sum(not each["whole"] for each in rows)
    report.fact("Sandboxes", f"{len(rows):,}, holding {pods}; {short:,} waiting")
    if rows:
        report.gap()
        report.table(["Sandbox", "Pool", ">Pods", "Expires (UTC)", "Why it waits"], rows, row)


def pools(report: Report, items: Iterable[shapes.PoolItem]) -> None:
    def row(pool: shapes.PoolItem) -> list[str]:
        counts = (pool["total"], pool["allocated"], pool["available"], pool["updated"])
        return [
            pool["name"],
            *(f"{number:,}" for number in counts),
            f"{pool['buffer_min']:,}-{pool['buffer_max']:,}",
            f"{pool['pool_min']:,}-{pool['pool_max']:,}",
            pool["recycle"],
        ]

    rows = list(items)
    pods = count(sum(pool["total"] for pool in rows), "pod")
    report.fact("Pools", f"{len(rows):,}, with {pods}; {sum(pool['available'] for pool in rows):,} available")
    if rows:
        report.gap()
        headers = ["Pool", ">Total", ">Allocated", ">Available", ">Updated", ">Buffer", ">Size", "Recycle"]
        report.table(headers, rows, row)
        report.gap()
        headers = ["Pool", ">Claims", ">Warm", ">Goal", ">Chosen buffer", ">Idle per hour", ">Idle so far"]
        report.table(headers, rows, _pool_figures)
    if sized := [pool for pool in rows if pool["buffer_reason"]]:
        report.heading("Why those buffers")
        for pool in sized:
            report.line(f"- {pool['name']}: {pool['buffer_reason']}")


def _pool_figures(pool: shapes.PoolFigures) -> list[str]:
    return [
        pool["name"],
        f"{pool['claims']:,}",
        *("" if part is None else f"{part:.2%}" for part in (pool["warm_share"], pool["warm_goal"])),
        "" if pool["buffer"] is None else f"{pool['buffer']:,}",
        *("" if cost is None else price(cost) for cost in (pool["idle_hourly_cost"], pool["idle_cost"])),
    ]


def quotas(report: Report, items: Iterable[shapes.QuotaItem]) -> None:
    def row(line: tuple[shapes.QuotaItem, int, str]) -> list[str]:
        quota, number, key = line
        resource = key.removeprefix("requests.").removeprefix("limits.")
        sides = quota["used"], quota["min"], quota["max"], quota["borrowed"]
        texts = in_one_unit(resource, *(side.get(key, 0) for side in sides))
        amounts = [text if key in side else "" for side, text in zip(sides, texts, strict=True)]
        if number:
            return ["", "", key, *amounts, "", ""]
        return [
            quota["name"],
            quota["kind"],
            key,
            *amounts,
            f"{quota['held_back']:,}",
            f"{quota['waiting']:,}",
        ]

    rows = list(items)
    held, borrowers = sum(each["held_back"] for each in rows), sum(bool(each["borrowed"]) for each in rows)
    report.fact("Quotas", f"{len(rows):,}, holding back {count(held, 'pod')}; {borrowers:,} borrowing")
    if rows:
        lines = [(each, *keyed) for each in rows for keyed in enumerate(sorted(each["used"]) or [""])]
        report.gap()
        headers = ["Quota", "Kind", "Resource", ">Used", ">Min", ">Max", ">Borrowed", ">Held", ">Waiting"]
        report.table(headers, lines, row)


def pending(report: Report, items: Iterable[shapes.PendingItem]) -> None:
    rows = list(items)
    packing = sum(each["packing"] for each in rows)
    undecided = f", of which {packing:,} may yet get a new node" if packing else ""
    report.fact("Waiting", (sections.waiting(rows) or "nothing") + undecided)
    if rows:
        report.gap()
        sections.waiting_groups(report, rows)


def nodes(report: Report, items: Iterable[shapes.NodeItem]) -> None:
    def row(node: shapes.NodeItem) -> list[str]:
        used, whole = node["requested"], node["allocatable"]
        states = ["planned"] * node["planned"] + ["cordoned"] * node["unschedulable"]
        if node.get("closed"):  # a service of version 1 does not say
            states.append("closed (interrupted)" if node["interrupted"] else f"closed ({node['move']})")
        return [
            node["name"],
            f"{node['pods']:,}",
            *(share(name, used.get(name, 0), whole.get(name, 0)) for name in ("cpu", "memory")),
            ", ".join(
                f"{name} {share(name, used[name], whole.get(name, 0))}" for name in _other_resources(used)
            ),
            f"{node['instance_type']} {node['labels'].get(CAPACITY_TYPE, '')}".strip()
            if node["instance_type"]
            else "",
            ", ".join(states),
        ]

    rows = list(items)
    report.fact("Nodes", f"{len(rows):,}, holding {count(sum(node['pods'] for node in rows), 'pod')}")
    for label, name in (("CPU", "cpu"), ("Memory", "memory")):
        if whole := sum(node["allocatable"].get(name, 0) for node in rows):
            used = sum(node["requested"].get(name, 0) for node in rows)
            report.fact(label, f"{share(name, used, whole)} requested ({used / whole:.0%})")
    if prices := [node["price"] for node in rows if node["price"] is not None]:
        report.fact("Bought", f"{count(len(prices), 'node')} at {sections.spend(sum(prices))}")
    if rows:
        report.gap()
        report.table(["Node", ">Pods", ">CPU", ">Memory", "Other", "Bought as", "State"], rows, row)


def moves(report: Report, items: Iterable[shapes.MoveItem]) -> None:
    _history(report, "Moves", items, "phase", HEADERS, partial(move_row, report))


def evictions(report: Report, items: Iterable[shapes.EvictionItem]) -> None:
    def row(each: shapes.EvictionItem) -> list[str]:
        successor = "" if each["successor"] == each["pod"] else each["successor"] or ""
        way = [each["node"], each["target"], each["reason"], each["for"], each["phase"]]
        return [each["pod"], moment(each["asked"]), *way, successor]

    headers = ["Pod", "Asked (UTC)", "From", "To", "Reason", "For", "Phase", "Successor"]
    _history(report, "Evictions", items, "reason", headers, row)


def requests(report: Report, items: Iterable[shapes.RequestItem]) -> None:
    def row(each: shapes.RequestItem) -> list[str]:
        revision = "" if each["revision"] is None else str(each["revision"])
        sent = [moment(each["created"]), each["submitter"] or ""]
        return [each["id"], each["status"], *sent, revision, each["error"] or ""]

    headers = ["Request", "Status", "Sent (UTC)", "By", ">Revision", "Error"]
    _history(report, "Requests", items, "status", headers, row)


def events(report: Report, items: Iterable[shapes.EventItem]) -> None:
    def row(each: shapes.EventItem) -> list[str]:
        node = (each["object"] or {}).get("node") or ""
        return [str(each["revision"]), moment(each["time"]), each["type"], each["name"], node]

    _history(report, "Events", items, "type", [">Revision", "Time (UTC)", "Event", "Object", "Node"], row)


def _history(
    report: Report,
    label: str,
    items: Iterable[Entry],
    field: str,
    headers: list[str],
    row: Callable[[Entry], list[str]],
) -> None:
    """Count all entries by one field, and keep only the latest, since a history may be of any length."""
    latest: deque[Entry] = deque(maxlen=report.most_rows)
    tally: Counter[str] = Counter()
    for item in items:
        latest.append(item)
        tally[item[field]] += 1
    parts = ", ".join(f"{number:,} {name}" for name, number in tally.most_common())
    report.fact(label, f"{tally.total():,}: {parts}" if tally else "none")
    if latest:
        report.gap()
        report.table(headers, list(latest), row)
        report.left_out(tally.total() - len(latest), "earlier")


def _other_resources(amounts: Mapping[str, int]) -> list[str]:
    return [name for name, units in amounts.items() if units and name not in ("cpu", "memory", "pods")]


@dataclass(frozen=True)
class View:
    shape: type  # its fields are the CSV's columns
    draw: Callable[[Report, Iterable[Any]], None]


LISTINGS = {
    "placements": View(shapes.PlacementItem, placements),
    "packings": View(shapes.PackingItem, packings),
    "allocations": View(shapes.AllocationItem, allocations),
    "sandboxes": View(shapes.SandboxItem, sandboxes),
    "pools": View(shapes.PoolItem, pools),
    "quotas": View(shapes.QuotaItem, quotas),
    "pending": View(shapes.PendingItem, pending),
    "nodes": View(shapes.NodeItem, nodes),
    "moves": View(shapes.MoveItem, moves),
    "evictions": View(shapes.EvictionItem, evictions),
    "requests": View(shapes.RequestItem, requests),
    "events": View(shapes.EventItem, events),
}

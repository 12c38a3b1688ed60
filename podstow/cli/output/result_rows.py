"""A plan as one table, for a spreadsheet."""

from collections.abc import Iterator
from typing import Any

from models.labels import CAPACITY_TYPE, ZONE
from models.results import DiffResult, Result
from podstow.cli.output.exports import write_csv
from podstow.cli.output.result import preempted

_NEW_NODE = ("node_pool", "instance_type", "zone", "capacity_type", "node_price")


def write_outcomes(result: Result) -> None:
    write_csv(
        ("kind", "name", "outcome", "node", *_NEW_NODE, "pods", "missing", "message"), _outcomes(result)
    )


def write_diff(result: DiffResult) -> None:
    parts = result["breakdown"]
    rows: list[dict[str, Any]] = [
        {"by": "total", **result["diff"]},
        *({"by": "workload", **row} for row in parts["workloads"]),
        *({"by": "instance_type", **row} for row in parts["instance_types"]),
        *(
            {"by": "no_longer_fits", "name": each["workload"], "count_after": each["count"], **each}
            for each in parts["no_longer_fits"]
        ),
    ]
    write_csv(
        ("by", "name", "count_before", "count_after", "before", "after", "change", "message"), iter(rows)
    )


def _outcomes(result: Result) -> Iterator[dict[str, Any]]:
    for each in result["placements"]:
        yield {"kind": "Pod", "name": each["pod"], "outcome": "placed", "node": each["node"]}
    for victim in preempted(result):
        what = {"node": victim["node"], "message": f"for {victim['for']}"}
        yield {"kind": "Pod", "name": victim["pod"], "outcome": "preempted", **what}
    for packing in result["packings"]:
        for node in packing["nodes"]:
            where = {
                "node": node["name"],
                "node_pool": packing["node_pool"],
                "instance_type": packing["instance_type"],
                "zone": node["labels"].get(ZONE),
                "capacity_type": node["labels"].get(CAPACITY_TYPE),
                "node_price": packing["price"],
            }
            for pod in node["pods"]:
                yield {"kind": "Pod", "name": pod, "outcome": "packed", **where}
            for room in result.get("headroom", ()):
                if node["name"] in room["nodes"]:
                    yield {"kind": "CapacityBuffer", "name": room["buffer"], "outcome": "packed", **where}
    for claim in result["allocations"]:
        yield {"kind": "BatchSandbox", "name": claim["sandbox"], "outcome": "allocated", **claim}
    for waiting in result["unschedulable"]:
        yield {"outcome": "waiting", **waiting}

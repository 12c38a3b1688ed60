"""Plans a cluster before and after a change, each from nothing but its objects, and compares the two."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import datetime

from msgspec.structs import replace

from models.batches import Changes
from models.records import Cluster, InstanceType, NodePool
from models.results import Diff, DiffResult, DiffRow, Misfit, Result
from models.warnings import Warnings
from scheduler.comparison.bill import Bill, bill_of
from scheduler.config import Config
from scheduler.disruption.repack.dump import Dump
from scheduler.disruption.repack.scenario import Scenario
from scheduler.engine import simulated
from scheduler.state import ClusterState
from scheduler.state.node_pools import LAST_POOL_DELETED

_Tally = tuple[Mapping[str, int], Mapping[str, float]]  # counts and hourly prices, by name


def compare(
    before: Changes, after: Changes, now: datetime, config: Config, *, explain: bool = False
) -> DiffResult:
    """The result is the plan after the change. Raises Forbidden."""
    if not _has(before, InstanceType):
        # With no prices the base would be free, and the whole bill would pass for the change.
        catalog = (each for each in after.apply if isinstance(each, InstanceType))
        before = replace(before, apply=(*catalog, *before.apply))
    base, old = _plan(before, now, config, explain=False)
    result, new = _plan(after, now, config, explain=explain)
    vacated = sorted(
        name
        for name, node in new.nodes.items()
        if node.is_running and node.is_empty and name in old.nodes and not old.nodes[name].is_empty
    )
    released = [name for name in vacated if new.nodes[name].ends_when_empty]
    unpriced = [{name for name, node in each.nodes.items() if node.price is None} for each in (old, new)]
    warnings = Warnings()
    if _has(after, InstanceType):
        if _has(before, NodePool) and not _has(after, NodePool):
            result["warnings"].append(LAST_POOL_DELETED)
        for name in sorted(unpriced[0] ^ unpriced[1]):
            warnings.add("has a price on neither side or only on one, so the change is off", f"Node {name}")
    result["warnings"] += warnings.lines()
    for name in released:
        del new.nodes[name]
    types = _by_type(old), _by_type(new)
    return {
        **result,
        "diff": _diff(*(math.fsum(prices.values()) for _, prices in types)),
        "breakdown": {
            "workloads": _rows(_by_workload(old), _by_workload(new)),
            "instance_types": _rows(*types),
            "no_longer_fits": _misfits(old, new),
            "released": released,
            "emptied": [name for name in vacated if name in new.nodes],
            "unpriced": sorted(unpriced[0] | unpriced[1]),
            "base_warnings": [each for each in base["warnings"] if each not in result["warnings"]],
        },
    }


def _has(changes: Changes, kind: type) -> bool:
    return any(isinstance(each, kind) for each in changes.apply)


def _plan(changes: Changes, now: datetime, config: Config, *, explain: bool) -> tuple[Result, Bill]:
    dump = Dump(changes, Warnings())
    if dump.running and dump.all(InstanceType):
        changes = Scenario(dump).as_it_runs(with_new_pods=True)
    still = (
        replace(each, consolidation="Never") if type(each) is Cluster else each for each in changes.apply
    )
    state = ClusterState()
    with simulated(state, replace(changes, apply=tuple(still)), now, config, explain=explain) as result:
        return result, bill_of(state, result)


def _diff(before: float, after: float) -> Diff:
    before, after = round(before, 9), round(after, 9)
    return {"before": before, "after": after, "change": round(after - before, 9)}


def _by_type(bill: Bill) -> _Tally:
    counts, prices = Counter[str](), defaultdict[str, float](float)
    for node in bill.nodes.values():
        if node.price is not None:
            counts[node.instance_type] += 1
            prices[node.instance_type] += node.price
    return counts, prices


def _by_workload(bill: Bill) -> _Tally:
    prices = defaultdict[str, float](float)
    for node in bill.nodes.values():
        for name, share in node.shares.items():
            prices[name] += share * (node.price or 0)
    return bill.pods, prices


def _rows(before: _Tally, after: _Tally) -> list[DiffRow]:
    """The largest change first."""
    rows: list[DiffRow] = [
        {
            "name": name,
            "count_before": before[0].get(name, 0),
            "count_after": after[0].get(name, 0),
            **_diff(before[1].get(name, 0.0), after[1].get(name, 0.0)),
        }
        for name in {*before[0], *before[1], *after[0], *after[1]}
    ]
    return sorted(rows, key=lambda row: (-abs(row["change"]), row["name"]))


def _misfits(before: Bill, after: Bill) -> list[Misfit]:
    return [
        {"workload": name, "count": more, "message": messages[-1]}
        for name, messages in sorted(after.waiting.items())
        if (more := len(messages) - len(before.waiting.get(name, ()))) > 0
    ]

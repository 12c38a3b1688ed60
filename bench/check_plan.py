"""Checks a result against a workload, and shares no code with Podstow.

    python -m bench.check_plan WORKLOAD.json RESULT.json

It knows only what the generated workloads use: requests, DaemonSet overhead, NodePool requirements,
zone spread, one-per-node anti-affinity, per-node group caps and prices. A plain pod left waiting
while some node or type has room for it is a fault too. Exits 1 on any fault.
"""

import json
import math
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

Json = dict[str, Any]
_ZONE = "topology.kubernetes.io/zone"


def amounts(quantities: dict[str, str]) -> Counter[str]:
    """The workloads state every CPU in `m` and all memory in `Mi`."""
    return Counter({name: int(text.rstrip("mMi")) for name, text in quantities.items()})


def demand(pods: Iterable[Json]) -> Counter[str]:
    total = Counter[str]()
    for pod in pods:
        resources = pod["spec"]["containers"][0]["resources"]
        total += amounts(resources["requests"] | resources.get("limits", {}) | {"pods": "1"})
    return total


def admits(requirement: Json, labels: dict[str, str]) -> bool:
    value = labels.get(requirement["key"])
    if requirement["operator"] == "Gt":
        return value is not None and int(value) > int(requirement["values"][0])
    return value in requirement["values"]


def _requirements(pool: Json) -> list[Json]:
    return list(pool["spec"]["template"]["spec"]["requirements"])


def _cpu(instance_type: Json) -> int:
    return amounts(instance_type["spec"]["allocatable"])["cpu"]


class _Plan:
    def __init__(self, items: list[Json], result: Json) -> None:
        self.result = result
        self.kinds: dict[str, dict[str, Json]] = defaultdict(dict)
        for item in items:
            self.kinds[item["kind"]][item["metadata"]["name"]] = item
        nodes = self.kinds["Node"]
        self.pods = {f"default/{name}": pod for name, pod in self.kinds["Pod"].items()}
        self.daemons = demand(each["spec"]["template"] for each in self.kinds["DaemonSet"].values())
        # A new node has a room for each type that it may be launched as.
        self.rooms = {name: [amounts(node["status"]["allocatable"])] for name, node in nodes.items()}
        self.zones = {name: node["metadata"]["labels"][_ZONE] for name, node in nodes.items()}
        self.tenants: dict[str, list[str]] = defaultdict(list)
        for placement in result["placements"]:
            self.tenants[placement["node"]].append(placement["pod"])

    def faults(self) -> Iterator[str]:
        for packing in self.result["packings"]:
            yield from self._add_packing(packing)
        yield from self._cost_faults()
        for name, pool in self.kinds["NodePool"].items():
            if self._cpu_left(pool) < 0:
                yield f"NodePool {name} is past its cpu limit"
        yield from self._outcome_faults()
        for name in self.tenants:
            yield from self._node_faults(name)
        yield from self._waiting_faults()
        yield from self._spread_faults()

    def _pods_on(self, node: str) -> list[Json]:
        return [self.pods[name] for name in self.tenants.get(node, []) if name in self.pods]

    def _room_of(self, instance_type: Json) -> Counter[str]:
        return amounts(instance_type["spec"]["allocatable"]) - self.daemons

    def _cpu_left(self, pool: Json) -> float:
        """In millicores, under a limit that is stated in cores."""
        bought = sum(
            _cpu(self.kinds["InstanceType"][packing["instance_type"]]) * len(packing["nodes"])
            for packing in self.result["packings"]
            if packing["node_pool"] == pool["metadata"]["name"]
        )
        return 1000 * float(pool["spec"].get("limits", {}).get("cpu", math.inf)) - bought

    def _add_packing(self, packing: Json) -> Iterator[str]:
        type_names = [packing["instance_type"], *packing["instance_type_options"]]
        options = {name: self.kinds["InstanceType"][name] for name in type_names}
        requirements = _requirements(self.kinds["NodePool"][packing["node_pool"]])
        if packing["node_quantity"] != len(packing["nodes"]):
            yield f"a packing of {packing['instance_type']} miscounts its nodes"
        for node in packing["nodes"]:
            name, zone = node["name"], node["labels"].get(_ZONE)
            if name in self.rooms:
                yield f"node name {name} is used twice"
            self.rooms[name], self.zones[name] = list(map(self._room_of, options.values())), zone
            self.tenants[name] += node["pods"]
            for type_name, option in options.items():
                labels = option["metadata"]["labels"] | {_ZONE: zone}
                if not all(admits(each, labels) for each in requirements):
                    yield f"{name}: its NodePool does not admit {type_name} in zone {zone}"

    def _cost_faults(self) -> Iterator[str]:
        stated, types = self.result["cost"], self.kinds["InstanceType"]
        cost = sum(
            types[packing["instance_type"]]["spec"]["price"] * len(packing["nodes"])
            for packing in self.result["packings"]
        )
        if not math.isclose(cost, stated["hourly"], rel_tol=1e-6, abs_tol=1e-4):
            yield f"the nodes cost {cost:.4f}, the result says {stated['hourly']}"
        if (stated["lower_bound"] or 0) > cost * (1 + 1e-6) + 1e-4:
            yield "the lower bound is above the cost"

    def _outcome_faults(self) -> Iterator[str]:
        outcomes = Counter(name for names in self.tenants.values() for name in names)
        outcomes.update(entry["name"] for entry in self.result["unschedulable"])
        for name in sorted(self.pods.keys() | outcomes.keys()):
            if name not in self.pods:
                yield f"{name} is not in the workload"
            elif outcomes[name] != 1:
                yield f"{name} has {outcomes[name]} outcomes"

    def _node_faults(self, name: str) -> Iterator[str]:
        if name not in self.rooms:
            yield f"{name} is not a node"
            return
        here = self._pods_on(name)
        used = demand(here)
        if not all(used <= room for room in self.rooms[name]):
            yield f"{name} is overcommitted: {dict(used)}"
        apps = Counter(pod["metadata"]["labels"]["app"] for pod in here)
        for pod in here:
            app, annotations = pod["metadata"]["labels"]["app"], pod["metadata"].get("annotations", {})
            cap = 1 if "affinity" in pod["spec"] else annotations.get("podstow.io/max-per-node")
            if cap and apps[app] > int(cap):
                yield f"{name} holds {apps[app]} pods of {app}, at most {cap} allowed"

    def _waiting_faults(self) -> Iterator[str]:
        spare = [self.rooms[name][0] - demand(self._pods_on(name)) for name in self.kinds["Node"]]
        for pool in self.kinds["NodePool"].values():
            requirements = [each for each in _requirements(pool) if each["key"] != _ZONE]
            left = self._cpu_left(pool)
            for option in self.kinds["InstanceType"].values():
                labels = option["metadata"]["labels"]
                if _cpu(option) <= left and all(admits(each, labels) for each in requirements):
                    spare.append(self._room_of(option))
        for entry in self.result["unschedulable"]:
            pod = self.pods.get(entry["name"])
            if pod and pod["spec"].keys() == {"containers"} and "annotations" not in pod["metadata"]:
                need = demand([pod])
                if any(need <= room for room in spare):
                    yield f"{entry['name']} is left waiting, though there is room for it"
                    return

    def _spread_faults(self) -> Iterator[str]:
        spread: dict[str, Counter[str]] = defaultdict(Counter)
        for name, zone in self.zones.items():
            for pod in self._pods_on(name):
                if "topologySpreadConstraints" in pod["spec"]:
                    spread[pod["metadata"]["labels"]["app"]][zone] += 1
        for app, counts in spread.items():
            per_zone = [counts[f"us-east-1{letter}"] for letter in "abc"]
            if max(per_zone) - min(per_zone) > 1:
                yield f"{app} is spread {per_zone} over the zones"


def faults(items: list[Json], result: Json) -> list[str]:
    return list(dict.fromkeys(_Plan(items, result).faults()))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    workload, result = (json.loads(Path(path).read_bytes()) for path in sys.argv[1:])
    found = faults(workload["items"], result)
    print(*found[:20], f"{len(found)} faults", sep="\n")
    sys.exit(bool(found))

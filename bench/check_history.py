"""Checks and bills a simulation's history against its timeline, and shares no code with Podstow.

    python -m bench.check_history TIMELINE.jsonl RESULT.json

It knows only what the generated timelines use. A node is billed from launch to termination, and runs
pods from 60 s after launch. An evicted pod is unavailable until 30 s into its next stay. No pod may be
without a node for over 15 minutes at a stretch. The last line has the figures. Exits 1 on any fault.
"""

import json
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from bench.check_plan import Json, admits, amounts, demand

_BOOT, _RESTART, _PATIENCE = 60, 30, 900
_ZONE = "topology.kubernetes.io/zone"
_Span = tuple[float, float, Counter[str]]  # from when to when, and how much of what


class Figures(NamedTuple):
    bill: float
    nodes_launched: int
    evictions: int
    evictions_per_pod_day: float
    pod_time_running: float
    mean_wait_s: float
    longest_wait_s: float
    zone_skew: float


@dataclass(slots=True)
class _Life:
    pod: Json
    since: float
    until: float
    stays: list[Json] = field(default_factory=list)

    @property
    def app(self) -> str:
        return str(self.pod["metadata"]["labels"]["app"])

    def evictions(self) -> Iterator[tuple[float, float]]:
        """When it was evicted, and when it was available again or gone."""
        for stay, after in pairwise([*self.stays, {"since": self.until}]):
            if stay["until"] < self.until:
                yield stay["until"], min(after["since"] + _RESTART, self.until)


def _peaks(spans: list[_Span]) -> Counter[str]:
    """The most that overlapping spans add up to, for each key."""
    changes = [(since, 1, load) for since, _, load in spans] + [(until, -1, load) for _, until, load in spans]
    now, most = Counter[str](), Counter[str]()
    for _, sign, load in sorted(changes, key=lambda change: change[:2]):
        now = now + load if sign > 0 else now - load
        most |= now
    return most


class History:
    def __init__(self, steps: list[Json], history: Json) -> None:
        self._end = end = steps[-1]["at"]
        self._kinds: dict[str, dict[str, Json]] = defaultdict(dict)
        self._lives: dict[str, _Life] = {}
        for step in steps:
            for gone in step["delete"]:
                self._lives[f"default/{gone['name']}"].until = step["at"]
            for item in step["apply"]:
                if item["kind"] == "Pod":
                    self._lives[f"default/{item['metadata']['name']}"] = _Life(item, step["at"], end)
                else:
                    self._kinds[item["kind"]][item["metadata"]["name"]] = item

        def ended(entry: Json, key: str) -> Json:
            return entry | {key: end} if entry[key] is None else entry

        self._nodes = {node["name"]: ended(node, "terminated") for node in history["nodes"]}
        for stay in sorted(history["stays"], key=lambda stay: stay["since"]):
            if stay["since"] < end:
                self._lives[stay["pod"]].stays.append(ended(stay, "until"))

    def faults(self) -> list[str]:
        return list(dict.fromkeys([*self._pod_faults(), *self._node_faults(), *self._budget_faults()]))

    def _pod_faults(self) -> Iterator[str]:
        for name, life in self._lives.items():
            free_from, homeless = life.since, []
            for stay in life.stays:
                node = self._nodes[stay["node"]]
                first, last = max(free_from, node["launched"] + _BOOT), min(life.until, node["terminated"])
                if not first <= stay["since"] < stay["until"] <= last:
                    yield f"{name} is on {stay['node']} at a time when it cannot be"
                homeless.append(stay["since"] - free_from)
                free_from = stay["until"]
            if max([*homeless, life.until - free_from]) > _PATIENCE:
                yield f"{name} is left without a node"
            if "annotations" in life.pod["metadata"] and any(life.evictions()):
                yield f"{name} was evicted, though it may not be disrupted"

    def _node_faults(self) -> Iterator[str]:
        daemons = demand(each["spec"]["template"] for each in self._kinds["DaemonSet"].values())
        requirements = self._kinds["NodePool"]["default"]["spec"]["template"]["spec"]["requirements"]
        loads: dict[str, list[_Span]] = defaultdict(list)
        for life in self._lives.values():
            load = demand([life.pod]) + Counter({f"app {life.app}": int("affinity" in life.pod["spec"])})
            for stay in life.stays:
                loads[stay["node"]].append((stay["since"], stay["until"], load))
        for name, node in self._nodes.items():
            kind = self._kinds["InstanceType"][node["instance_type"]]
            labels = kind["metadata"]["labels"] | {_ZONE: node["zone"]}
            if not all(admits(each, labels) for each in requirements):
                yield f"{name}: its NodePool does not admit {node['instance_type']} in zone {node['zone']}"
            if not 0 <= node["launched"] <= node["terminated"]:
                yield f"{name} ends before it is launched"
            room = amounts(kind["spec"]["allocatable"]) - daemons
            for key, amount in _peaks(loads[name]).items():
                if amount > (1 if key.startswith("app ") else room[key]):
                    yield f"{name} holds too much of {key}: {amount}"

    def _budget_faults(self) -> Iterator[str]:
        down: dict[str, list[_Span]] = defaultdict(list)
        for life in self._lives.values():
            down[life.app] += [(since, until, Counter(pods=1)) for since, until in life.evictions()]
        for app, budget in self._kinds["PodDisruptionBudget"].items():
            if (most := _peaks(down[app])["pods"]) > budget["spec"]["maxUnavailable"]:
                yield f"{app} had {most} pods down by eviction at once, over its budget"

    def _zone_skew(self) -> float:
        """The mean, over hours and zone-spread services, of the fullest zone's pods less the emptiest's."""
        spread = [life for life in self._lives.values() if "topologySpreadConstraints" in life.pod["spec"]]
        skews = []
        for at in range(1800, int(self._end), 3600):
            zones: dict[str, Counter[str]] = defaultdict(Counter)
            for life in spread:
                present = (stay for stay in life.stays if stay["since"] <= at < stay["until"])
                zones[life.app].update(self._nodes[stay["node"]]["zone"] for stay in present)
            counts = [[each[f"us-east-1{letter}"] for letter in "abc"] for each in zones.values()]
            skews += [max(each) - min(each) for each in counts]
        return sum(skews) / len(skews) if skews else 0

    def figures(self) -> Figures:
        lives, nodes = self._lives.values(), self._nodes.values()
        prices = {name: kind["spec"]["price"] for name, kind in self._kinds["InstanceType"].items()}
        bill = sum(prices[node["instance_type"]] * (node["terminated"] - node["launched"]) for node in nodes)
        lived = sum(life.until - life.since for life in lives)
        ran = sum(stay["until"] - stay["since"] for life in lives for stay in life.stays)
        waits = [(life.stays[0]["since"] if life.stays else life.until) - life.since for life in lives]
        evictions = sum(len(list(life.evictions())) for life in lives)
        return Figures(
            round(bill / 3600, 2),
            len(nodes),
            evictions,
            round(evictions / (lived / 86400), 3),
            round(ran / lived, 4),
            round(sum(waits) / len(waits), 1),
            round(max(waits)),
            round(self._zone_skew(), 2),
        )


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    lines, result = (Path(path).read_text() for path in sys.argv[1:])
    checked = History(list(map(json.loads, lines.splitlines())), json.loads(result)["history"])
    found = checked.faults()
    print(*found[:20], json.dumps({"faults": len(found)} | checked.figures()._asdict()), sep="\n")
    sys.exit(bool(found))

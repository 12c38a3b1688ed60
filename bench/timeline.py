"""Pods that come and go, as timelines. The published figures rest on the order of the random draws."""

import json
import math
import random
import sys
from collections.abc import Callable, Iterator
from typing import Annotated, NamedTuple

import typer

from bench.generators import Json, market, one_per_node, pod_of, pod_spec, read_rows, zone_spread

_HOUR = 3600


class Life(NamedTuple):
    since: int
    until: float
    manifest: Json


def owned(pod: Json, kind: str = "ReplicaSet") -> Json:
    """With a controller named after its app, without which it may not move."""
    app, api = pod["metadata"]["labels"]["app"], "batch/v1" if kind == "Job" else "apps/v1"
    owner = {"apiVersion": api, "kind": kind, "name": app, "uid": app, "controller": True}
    return pod | {"metadata": pod["metadata"] | {"ownerReferences": [owner]}}


def _budget(app: str, most: int) -> Life:
    head = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"}
    spec = {"maxUnavailable": most, "selector": {"matchLabels": {"app": app}}}
    return Life(0, math.inf, head | {"metadata": {"name": app, "namespace": "default"}, "spec": spec})


def _service(rng: random.Random, app: str, end: int) -> Iterator[Life]:
    """Autoscaled every ten minutes along a daily curve, and released about once a day in four waves."""
    millicpu = rng.choice([50, 100, 100, 250, 250, 500, 500, 1000, 1000, 2000, 4000])
    mib = int(millicpu * 1.024 * rng.choice([0.5, 1, 2, 2, 4, 4, 8])) + rng.choice([0, 64, 128])
    peak = min(int(rng.paretovariate(1.2) * 3), 80)
    rules = rng.choice([{}, zone_spread(app), one_per_node(app) if peak <= 12 else {}])
    night, busiest = rng.choice([0.25, 0.4, 0.6, 1]), rng.gauss(14, 2) * _HOUR
    yield _budget(app, max(1, peak // 10))

    running: list[Life] = []
    made, noise, offset = 0, 0.0, rng.randrange(60, 600, 60)

    def start(at: int) -> Life:
        nonlocal made
        made += 1
        return Life(at, math.inf, owned(pod_of(f"{app}-{made}", app, pod_spec(millicpu, mib) | rules)))

    for at in [0, *range(offset, end - 300, 600)]:
        noise = 0.8 * noise + rng.gauss(0, 0.05)
        day = (1 + math.cos((at - busiest) * math.tau / (24 * _HOUR))) / 2
        wanted = max(2, round(peak * (night + (1 - night) * day) * (1 + noise * (night < 1))))
        if abs(wanted - len(running)) > 0.1 * len(running):
            running += [start(at) for _ in range(wanted - len(running))]
            while len(running) > wanted:
                yield running.pop()._replace(until=at)
        elif at and rng.random() < 1 / 144:
            mib = int(mib * rng.choice([1, 1, 1, 0.8, 1.25]))
            for index, old in enumerate(running):
                wave = at + 60 * (index * 4 // len(running))
                running[index] = start(wave)
                yield old._replace(until=wave + 60)
    yield from running


def _web(rng: random.Random, end: int, size: int | None) -> Iterator[Life]:
    for index in range(size or 80):
        yield from _service(rng, f"svc{index}", end)


def _openb(rng: random.Random, end: int, size: int | None) -> Iterator[Life]:
    """The trace's busy month. A task that is not latency-sensitive would lose its work, so it stays put."""
    start = 10_200_000 + rng.randrange(max(1, 2_700_000 - end))
    for row in read_rows("openb_pod_list_default.csv"):
        spec = pod_spec(int(row["cpu_milli"]), int(row["memory_mib"]), int(row["num_gpu"]))
        pod = owned(pod_of(row["name"], row["name"], spec), "ReplicaSet" if row["qos"] == "LS" else "Job")
        if row["qos"] != "LS":
            pod["metadata"]["annotations"] = {"karpenter.sh/do-not-disrupt": "true"}
        yield Life(max(0, int(row["creation_time"]) - start), int(row["deletion_time"]) - start, pod)


def _dlrm(rng: random.Random, end: int, size: int | None) -> Iterator[Life]:
    """Some of the trace's 156 services, from its first day, with times rounded down to a minute."""
    rows = read_rows("disaggregated_DLRM_trace.csv")
    names = sorted({row["app_name"] for row in rows})
    apps = set(rng.sample(names, min(size or 20, len(names))))
    for name in sorted(apps):
        running = sum(row["app_name"] == name and not row["creation_time"] for row in rows)
        yield _budget(name.replace("_", "-"), max(1, running // 10))
    for row in rows:
        if row["app_name"] in apps:
            mib = int(float(row["memory_request"]) * 1024)
            spec = pod_spec(int(row["cpu_request"]) * 1000, mib, int(row["gpu_request"]))
            pod = pod_of(row["instance_sn"].replace("_", "-"), row["app_name"].replace("_", "-"), spec)
            gone = int(float(row["deletion_time"])) // 60 * 60 if row["deletion_time"] else math.inf
            yield Life(int(float(row["creation_time"] or 0)) // 60 * 60, gone, owned(pod))


# Each with its own length in hours.
TIMELINES: dict[str, tuple[Callable[[random.Random, int, int | None], Iterator[Life]], int]] = {
    "web": (_web, 48),
    "openb": (_openb, 168),
    "dlrm": (_dlrm, 720),
}


def steps_of(name: str, hours: int | None = None, size: int | None = None, seed: int = 1) -> list[Json]:
    """The first brings the market, and the last is empty and marks the end."""
    lives, own_hours = TIMELINES[name]
    end, steps = (hours or own_hours) * _HOUR, dict[int, Json]()

    def step(at: int) -> Json:
        return steps.setdefault(at, {"at": at, "apply": [], "delete": []})

    step(0)["apply"] += market()
    for since, until, item in lives(random.Random(seed), end, size):
        if since < min(until, end):
            step(since)["apply"].append(item)
            if until < end:
                gone = {"kind": item["kind"], "namespace": "default", "name": item["metadata"]["name"]}
                step(int(until))["delete"].append(gone)
    step(end)
    return [steps[at] for at in sorted(steps)]


def as_lines(steps: list[Json]) -> str:
    return "".join(f"{json.dumps(step)}\n" for step in steps)


def timeline(
    name: Annotated[str, typer.Argument(help=", ".join(TIMELINES))],
    hours: Annotated[int | None, typer.Option(min=1, help="In place of the timeline's own length.")] = None,
    size: Annotated[int | None, typer.Option(min=1, help="How many services, for web and dlrm.")] = None,
    seed: Annotated[int, typer.Option(help="Another seed draws other pods.")] = 1,
) -> None:
    """Print a timeline for `podstow simulate`, one request a line."""
    if name not in TIMELINES:
        raise typer.BadParameter(f"{name} is not one of {', '.join(TIMELINES)}")
    sys.stdout.write(as_lines(steps_of(name, hours, size, seed)))

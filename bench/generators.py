"""The manifests of each named workload. The published figures rest on the order of the random draws."""

import csv
import random
import re
from collections.abc import Callable
from typing import Any

from tests.shared import public_data

Json = dict[str, Any]
_ZONE, _HOST, _GPU = "topology.kubernetes.io/zone", "kubernetes.io/hostname", "nvidia.com/gpu"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_ZONES = ["us-east-1a", "us-east-1b", "us-east-1c"]


def read_rows(name: str) -> list[dict[str, str]]:
    with public_data(name).open(newline="") as file:
        return list(csv.DictReader(file))


def pod_spec(millicpu: int, mib: int, gpus: int = 0) -> Json:
    resources: Json = {"requests": {"cpu": f"{millicpu}m", "memory": f"{mib}Mi"}}
    if gpus:
        resources["limits"] = {_GPU: str(gpus)}
    return {"containers": [{"name": "main", "image": "example/app:1", "resources": resources}]}


def pod_of(name: str, app: str, spec: Json) -> Json:
    metadata = {"name": name, "namespace": "default", "labels": {"app": app}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _node(name: str, index: int, millicpu: int, mib: int, gpus: int = 0) -> Json:
    room = {"cpu": f"{millicpu}m", "memory": f"{mib}Mi", "pods": "110", _GPU: str(gpus)}
    metadata = {"name": name, "labels": {_HOST: name, _ZONE: _ZONES[index % len(_ZONES)]}}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": metadata,
        "status": {"capacity": room, "allocatable": room},
    }


def zone_spread(app: str) -> Json:
    rule = {"maxSkew": 1, "topologyKey": _ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    return {"topologySpreadConstraints": [rule | {"labelSelector": {"matchLabels": {"app": app}}}]}


def one_per_node(app: str) -> Json:
    term = {"topologyKey": _HOST, "labelSelector": {"matchLabels": {"app": app}}}
    return {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


def market() -> list[Json]:
    """The EC2 catalog, a NodePool of its recent amd64 types, and three DaemonSets."""
    requirements = [
        {"key": "kubernetes.io/arch", "operator": "In", "values": ["amd64"]},
        {"key": "karpenter.k8s.aws/instance-category", "operator": "In", "values": list("cmrgp")},
        {"key": "karpenter.k8s.aws/instance-generation", "operator": "Gt", "values": ["2"]},
        {"key": _ZONE, "operator": "In", "values": _ZONES},
    ]
    objects: list[Json] = [
        {
            "apiVersion": "karpenter.sh/v1",
            "kind": "NodePool",
            "metadata": {"name": "default"},
            "spec": {"template": {"spec": {"requirements": requirements}}},
        }
    ]
    for name, millicpu, mib in [("network", 50, 64), ("proxy", 100, 128), ("logs", 30, 128)]:
        labels = {"app": name}
        template = {"metadata": {"labels": labels}, "spec": pod_spec(millicpu, mib)}
        objects.append(
            {
                "apiVersion": "apps/v1",
                "kind": "DaemonSet",
                "metadata": {"name": name, "namespace": "kube-system"},
                "spec": {"selector": {"matchLabels": labels}, "template": template},
            }
        )
    for row in read_rows("ec2-us-east-1.csv"):
        columns = [key for key, value in row.items() if key.startswith("label:") and value]
        labels = {key.removeprefix("label:"): row[key] for key in columns}
        room = {key: row[key] or "0" for key in ("cpu", "memory", "pods", _GPU)}
        objects.append(
            {
                "apiVersion": "podstow.io/v1",
                "kind": "InstanceType",
                "metadata": {"name": row["name"], "labels": labels},
                "spec": {"price": float(row["price"]), "allocatable": room},
            }
        )
    return objects


def _openb_nodes() -> list[Json]:
    return [
        _node(row["sn"], index, int(row["cpu_milli"]), int(row["memory_mib"]), int(row["gpu"]))
        for index, row in enumerate(read_rows("openb_node_list_all_node.csv"))
    ]


def _openb_pods(keep: Callable[[dict[str, str]], bool] = lambda row: True) -> list[Json]:
    return [
        pod_of(
            row["name"],
            "openb",
            pod_spec(int(row["cpu_milli"]), int(row["memory_mib"]), int(row["num_gpu"])),
        )
        for row in read_rows("openb_pod_list_default.csv")
        if keep(row)
    ]


def _dlrm_pods() -> list[Json]:
    """The instances that were running when the trace began, grouped by app, role and traced per-node cap."""
    pods = []
    for row in read_rows("disaggregated_DLRM_trace.csv"):
        if row["creation_time"]:
            continue
        cap = row["max_instance_per_node"].replace("-1", "any")
        app = f"{row['app_name']}-{row['role']}-{cap}".lower().replace("_", "-")
        size = (
            int(row["cpu_request"]) * 1000,
            int(float(row["memory_request"]) * 1024),
            int(row["gpu_request"]),
        )
        pods.append(pod_of(row["instance_sn"].replace("_", "-"), app, pod_spec(*size)))
        if cap != "any":
            pods[-1]["metadata"]["annotations"] = {"podstow.io/group": app, "podstow.io/max-per-node": cap}
    return pods


def _web_pods(rng: random.Random, count: int, available: bool = False) -> list[Json]:
    """Microservices with heavy-tailed replica counts; `available` adds zone spread and anti-affinity."""
    pods: list[Json] = []
    while len(pods) < count:
        app = f"svc{len(pods)}"
        millicpu = rng.choice([50, 100, 100, 250, 250, 500, 500, 1000, 1000, 2000, 4000])
        mib = int(millicpu * 1.024 * rng.choice([0.5, 1, 2, 2, 4, 4, 8])) + rng.choice([0, 64, 128])
        replicas = min(int(rng.paretovariate(1.2) * 2), 200)
        spec = pod_spec(millicpu, mib)
        if available:
            spec |= rng.choice(
                [{}, zone_spread(app), one_per_node(app) if replicas <= 12 else zone_spread(app)]
            )
        pods += [pod_of(f"{app}-{index}", app, spec) for index in range(replicas)]
    return pods[:count]


def _unique_pods(rng: random.Random, count: int) -> list[Json]:
    """Every pod its own size, as after a vertical autoscaler has tuned them."""
    pods = []
    for index in range(count):
        millicpu = int(min(16000, rng.lognormvariate(6.2, 1.1))) + 10
        mib = int(min(100000, millicpu * rng.lognormvariate(1, 0.8))) + 16
        pods.append(pod_of(f"job-{index}", f"job-{index}", pod_spec(millicpu, mib)))
    return pods


def _shaped_pods(rng: random.Random, count: int) -> list[Json]:
    shapes = [pod["spec"] for pod in _unique_pods(rng, 100)]
    return [pod_of(f"job-{index}", f"job-{index}", rng.choice(shapes)) for index in range(count)]


def _large_pods(rng: random.Random, count: int) -> list[Json]:
    sizes = ((rng.randint(8000, 60000), rng.uniform(1, 8)) for _ in range(count))
    return [
        pod_of(f"job-{n}", f"job-{n}", pod_spec(cpu, int(cpu * per))) for n, (cpu, per) in enumerate(sizes)
    ]


def _ruled(pods: list[Json], rule: Callable[[int], Json], app: str = "") -> list[Json]:
    """These pods, each with the rule for its place in the list."""
    return [
        pod_of(name, app or name, pod["spec"] | rule(index))
        for index, pod in enumerate(pods)
        for name in (pod["metadata"]["name"],)
    ]


def _pools(count: int, spec: Callable[[int], Json], node: Callable[[int], Json] = lambda _: {}) -> list[Json]:
    """The market with so many NodePools in place of its own. They allow the same types, in one zone."""
    pool, *rest = market()
    *rules, zones = pool["spec"]["template"]["spec"]["requirements"]
    rules.append(zones | {"values": _ZONES[:1]})
    return rest + [
        pool
        | {
            "metadata": {"name": f"team-{n}"},
            "spec": spec(n) | {"template": {"spec": {"requirements": rules} | node(n)}},
        }
        for n in range(count)
    ]


def _limited(items: list[Json], cores: int) -> list[Json]:
    limits = {"limits": {"cpu": cores}}
    return [each | {"spec": each["spec"] | limits} if each["kind"] == "NodePool" else each for each in items]


def _tainted(rng: random.Random, count: int) -> list[Json]:
    def taint(n: int) -> list[Json]:
        return [{"key": "team", "value": f"team-{n // 10}", "effect": "NoSchedule"}]

    pools = _pools(-(-count // 10), lambda _: {}, lambda n: {"taints": taint(10 * n)})
    for daemon in (each for each in pools if each["kind"] == "DaemonSet"):
        daemon["spec"]["template"]["spec"]["tolerations"] = [{"operator": "Exists"}]
    return pools + _ruled(_unique_pods(rng, count), lambda n: {"tolerations": taint(n)})


def _choosy(rng: random.Random, count: int) -> list[Json]:
    key = "karpenter.k8s.aws/instance-family"
    names = (row["name"].partition(".")[0] for row in read_rows("ec2-us-east-1.csv"))
    families = rng.sample(sorted({each for each in names if re.fullmatch("[cmr][4-8](?!g).*", each)}), 50)

    def rule(_: int) -> Json:
        terms = [{"matchExpressions": [{"key": key, "operator": "In", "values": rng.sample(families, 5)}]}]
        return {"affinity": {"nodeAffinity": {_REQUIRED: {"nodeSelectorTerms": terms}}}}

    return market() + _ruled(_unique_pods(rng, count), rule)


def _chained(rng: random.Random, count: int) -> list[Json]:
    def rule(n: int) -> Json:
        term = {"topologyKey": _ZONE, "labelSelector": {"matchLabels": {"app": f"job-{n + 1}"}}}
        return {"affinity": {"podAffinity": {_REQUIRED: [term]}}} if n + 1 < count else {}

    return market() + _ruled(_unique_pods(rng, count), rule)


def _spread_out(rng: random.Random, count: int) -> list[Json]:
    (rule,) = zone_spread("web")["topologySpreadConstraints"]
    rules = {"topologySpreadConstraints": [rule, rule | {"topologyKey": _HOST}]}
    return market() + _ruled(_unique_pods(rng, count), lambda _: rules, "web")


def _replicas(count: int, extra: Json) -> list[Json]:
    return [pod_of(f"web-{index}", "web", pod_spec(100, 500) | extra) for index in range(count)]


def _fleet(count: int = 5000) -> list[Json]:
    return [_node(f"node-{index}", index, 32000, 131072) for index in range(count)]


# Each takes the source of its draws, and a count of pods in place of its own.
GENERATORS: dict[str, Callable[[random.Random, int | None], list[Json]]] = {
    "place-openb": lambda rng, n: _openb_nodes() + _openb_pods()[:n],
    "place-basic": lambda rng, n: _fleet() + _replicas(n or 10000, {}),
    "place-spread": lambda rng, n: _fleet() + _replicas(n or 2000, zone_spread("web")),
    "place-anti": lambda rng, n: _fleet() + _replicas(n or 1000, one_per_node("web")),
    "place-unique": lambda rng, n: _fleet() + _unique_pods(rng, n or 10000),
    "place-ha": lambda rng, n: _fleet() + _web_pods(rng, n or 10000, available=True),
    "pack-openb": lambda rng, n: market() + (rng.sample(_openb_pods(), n) if n else _openb_pods()),
    "pack-openb-cpu": lambda rng, n: market() + _openb_pods(lambda row: row["num_gpu"] == "0")[:n],
    "pack-dlrm": lambda rng, n: market() + _dlrm_pods()[:n],
    "pack-web": lambda rng, n: market() + _web_pods(rng, n or 5000),
    "pack-ha": lambda rng, n: market() + _web_pods(rng, n or 2000, available=True),
    "pack-unique": lambda rng, n: market() + _unique_pods(rng, n or 2000),
    "pack-shapes": lambda rng, n: market() + _shaped_pods(rng, n or 5000),
    "pack-shapes-limited": lambda rng, n: _limited(market(), 200) + _shaped_pods(rng, n or 5000),
    "pack-pools": lambda rng, n: _pools(20, lambda _: {}) + _unique_pods(rng, n or 200),
    "pack-pools-limited": lambda rng, n: _limited(_pools(20, lambda _: {}), 32) + _unique_pods(rng, n or 200),
    "pack-weights": lambda rng, n: _pools(20, lambda k: {"weight": k + 1}) + _unique_pods(rng, n or 200),
    "pack-weights-limited": lambda rng, n: _limited(GENERATORS["pack-weights"](rng, n), 32),
    "pack-tainted": lambda rng, n: _tainted(rng, n or 2000),
    "pack-families": lambda rng, n: _choosy(rng, n or 2000),
    "pack-chain": lambda rng, n: _chained(rng, n or 2000),
    "pack-large": lambda rng, n: market() + _large_pods(rng, n or 2000),
    "pack-spread": lambda rng, n: _spread_out(rng, n or 600),
}

"""The soak's applications, catalog and NodePool."""

from collections.abc import Mapping
from typing import NamedTuple

from bench.workloads import Json
from tests import builders

POOL = "general"
MOST_DRAINING = 1  # the NodePool's budget
EVICTION_COST = 0.001
SEARCH_WINDOW = {"idle": "20s", "max": "90s"}  # shorter than a lull, so that faults meet many moves


class App(NamedTuple):
    kind: str
    millicores: int
    mebibytes: int
    fewest: int  # replicas
    most: int
    is_one_per_node: bool = False

    @property
    def min_available(self) -> int:
        return self.fewest - 1


class Type(NamedTuple):
    millicores: int
    mebibytes: int
    price: float


APPS = {
    "web": App("Deployment", 500, 512, 5, 16),
    "api": App("Deployment", 1000, 2048, 4, 12),
    "cache": App("Deployment", 500, 4096, 3, 6),
    "render": App("Deployment", 2000, 3072, 2, 7),
    "gateway": App("Deployment", 250, 256, 2, 3, is_one_per_node=True),
    "queue": App("StatefulSet", 750, 3072, 3, 5),
}
# Prices are illustrative, and proportional to size within a family, as a cloud's are.
TYPES = {
    f"{family}{cores}": Type(cores * 1000 - 100, cores * mebibytes - 600, round(cores * price, 4))
    for family, mebibytes, price in (("c", 2048, 0.0425), ("m", 4096, 0.048), ("r", 8192, 0.063))
    for cores in (2, 4, 8, 16)
}


def catalog() -> list[Json]:
    """Cheapest first."""
    return [
        builders.instance_type(name, f"{each.millicores}m", f"{each.mebibytes}Mi", each.price)
        for name, each in sorted(TYPES.items(), key=lambda item: item[1].price)
    ]


def passive_pool() -> Json:
    """Karpenter only launches and terminates its claims."""
    node_class = {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "standard"}
    pool: Json = builders.node_pool(
        POOL,
        zones=["z1"],
        template={"nodeClassRef": node_class, "expireAfter": "Never"},
        limits={"cpu": "0"},
        disruption={"consolidateAfter": "0s", "budgets": [{"nodes": "0"}]},
    )
    return pool


def policy() -> Json:
    spec = {"limits": {"cpu": "400"}, "disruption": {"budgets": [{"nodes": str(MOST_DRAINING)}]}}
    manifest: Json = builders.manifest("podstow.io/v1", "NodePoolPolicy", POOL, spec=spec)
    return manifest


def workloads(replicas: Mapping[str, int]) -> list[Json]:
    """A Deployment's rollout removes a pod only once its replacement is ready."""
    surging = {"strategy": {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": "50%"}}}
    return [
        builders.workload(
            app.kind,
            name,
            f"{app.millicores}m",
            memory=f"{app.mebibytes}Mi",
            replicas=replicas[name],
            spec=surging if app.kind == "Deployment" else None,
            schedulerName="podstow",
            **(builders.apart(builders.HOST, app=name) if app.is_one_per_node else {}),
        )
        for name, app in APPS.items()
    ]


def pod_budgets() -> list[Json]:
    return [
        builders.manifest(
            "policy/v1",
            "PodDisruptionBudget",
            name,
            spec={"selector": builders.selector(app=name), "minAvailable": app.min_available},
        )
        for name, app in APPS.items()
    ]

"""The kinds that the bridge watches, and their paths on the API server."""

from dataclasses import dataclass, replace
from typing import Any

from models.gangs import POD_GROUPS
from models.kinds import KINDS, OUR_VERSION, plural

Object = dict[str, Any]
Key = tuple[str, str]  # kind and name

_OPTIONAL = {
    "NodeOverlay": "nodes are bought at the catalog's prices and sizes",
    "CapacityBuffer": "no headroom is kept",
    "PodTemplate": "no headroom is kept for a CapacityBuffer that names one",
    **dict.fromkeys(
        (*POD_GROUPS, "KubernetesWorkload"), "a pod that names one waits, as it does for one that is missing"
    ),
    "LimitRange": "warm pods and DaemonSets are sized without their namespace's defaults",
    "ResourceQuota": "a node may be bought for a warm pod that the API server then refuses",
    "ElasticQuota": "teams' minimums and caps are not honoured",
    "RuntimeClass": "warm pods and DaemonSets are planned without their runtime's overhead and rules",
    "storage.k8s.io": "unbound volume claims may wait for ever, and attach limits may be passed",
    "karpenter.k8s.aws": "a node may be ordered in a zone where its node class has no subnet",
    "policy": "moves are planned without PodDisruptionBudgets, which only the API server then enforces",
}


@dataclass(frozen=True, slots=True)
class Resource:
    kind: str
    api_version: str
    namespaced: bool

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def plural(self) -> str:
        return plural((KINDS[self.kind].written if self.kind in KINDS else "") or self.kind)

    @property
    def versions(self) -> list["Resource"]:
        """A cluster may serve an earlier one, which the service reads too."""
        earlier = ["scheduling.k8s.io/v1alpha2"] if self.kind == "KubernetesPodGroup" else []
        return [self, *(replace(self, api_version=each) for each in earlier)]

    @property
    def is_custom(self) -> bool:
        """Whether a cluster may lack it."""
        is_stable = self.api_version.rpartition("/v")[2].isdecimal()
        return "." in self.group and not (self.group.endswith(".k8s.io") and is_stable)

    @property
    def cost_of_doing_without(self) -> str | None:
        """For a kind that the roles of version 1 do not grant. The bridge needs all others."""
        return _OPTIONAL.get(self.kind) or _OPTIONAL.get(self.group)

    @property
    def root(self) -> str:
        return f"/apis/{self.api_version}" if self.group else f"/api/{self.api_version}"

    def path(self, name: str = "", *, namespace: str = "") -> str:
        """Of one object, named as in the views, or else of the collection in one namespace or in all."""
        if "/" in name:
            namespace, _, name = name.partition("/")
        collection = f"{self.root}/namespaces/{namespace}" if namespace else self.root
        return f"{collection}/{self.plural}/{name}".removesuffix("/")


# What the engine reads, and so what is sent to the ledger.
READ = {
    name: Resource(name, kind.api_version, kind.namespaced)
    for name, kind in KINDS.items()
    if kind.watched and kind.api_version != OUR_VERSION
}
RESOURCES = READ | {"NodeClaim": Resource("NodeClaim", "karpenter.sh/v1", namespaced=False)}


def name_of(manifest: Object) -> str:
    metadata = manifest["metadata"]
    name: str = metadata["name"]
    return f"{namespace}/{name}" if (namespace := metadata.get("namespace")) else name

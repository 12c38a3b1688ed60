"""The kinds that the bridge watches, and their paths on the API server."""

from dataclasses import dataclass
from typing import Any

from models.kinds import KINDS, OUR_VERSION

Object = dict[str, Any]
Key = tuple[str, str]  # kind and name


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
        return self.kind.lower() + ("es" if self.kind[-1] in "sx" else "s")

    @property
    def is_custom(self) -> bool:
        """Whether a cluster may lack it."""
        return "." in self.group and not self.group.endswith(".k8s.io")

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
    if kind.api_version != OUR_VERSION
}
RESOURCES = READ | {"NodeClaim": Resource("NodeClaim", "karpenter.sh/v1", namespaced=False)}


def name_of(manifest: Object) -> str:
    metadata = manifest["metadata"]
    name: str = metadata["name"]
    return f"{namespace}/{name}" if (namespace := metadata.get("namespace")) else name

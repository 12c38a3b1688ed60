"""Which claim, machine, ledger node and pods belong together."""

from collections.abc import Callable, Set

from bridge.actuators.context import Context
from bridge.actuators.node_claims.manifest import claim_name
from bridge.kube.kinds import Object
from models.disruption import Eviction
from models.labels import CLAIM, CLUSTER
from models.records import Node, Pod


def annotations_of(manifest: Object | None) -> dict[str, str]:
    return manifest["metadata"].get("annotations", {}) if manifest else {}


def is_tenant(pod: Object) -> bool:
    """Whether ending its node would harm it. DaemonSet and static pods go with their node."""
    owners = pod["metadata"].get("ownerReferences", ())
    return pod.get("status", {}).get("phase") not in ("Succeeded", "Failed") and not any(
        (owner.get("apiVersion"), owner["kind"]) in (("apps/v1", "DaemonSet"), ("v1", "Node"))
        for owner in owners
    )


class _Grouping:
    """Names, each under at most one key."""

    def __init__(self) -> None:
        self._keys: dict[str, str] = {}
        self._names: dict[str, set[str]] = {}

    def put(self, name: str, key: str | None) -> str | None:
        """Gives the key that it was under."""
        if before := self._keys.pop(name, None):
            self._names[before].remove(name)
            if not self._names[before]:
                del self._names[before]
        if key:
            self._keys[name] = key
            self._names.setdefault(key, set()).add(name)
        return before

    def key(self, name: str) -> str | None:
        return self._keys.get(name)

    def under(self, key: str | None) -> Set[str]:
        return self._names.get(key or "", frozenset())

    def one(self, key: str | None) -> str | None:
        return min(self.under(key), default=None)


class NodeClaimIndex:
    """Knows only the claims of this ledger cluster. `changed` gets the name of each that needs a look."""

    def __init__(self, context: Context, changed: Callable[[str], object]) -> None:
        self._cluster, self._ledger = context.cluster, context.ledger
        self._owner = context.service.cluster
        self._changed = changed
        self._records = _Grouping()  # the ledger's nodes by claim
        self._registered = _Grouping()  # the cluster's nodes by the claim that their annotation names
        self._machines = _Grouping()  # the cluster's nodes by provider id
        self._launched = _Grouping()  # claims by provider id
        self._tenants = _Grouping()  # the cluster's pods by node
        self._unbound = _Grouping()  # the ledger's pods that are not bound yet, by node
        self._ledger.on_change("Node", self._record_changed)
        self._ledger.on_change("Pod", self._placement_changed)
        self._ledger.on_change("Eviction", self._eviction_changed)
        self._cluster.on_change("NodeClaim", self._claim_changed)
        self._cluster.on_change("Node", self._machine_changed)
        self._cluster.on_change("Pod", self._pod_changed)

    def claim(self, name: str) -> Object | None:
        claim = self._cluster.get("NodeClaim", name)
        return claim if self._named_in(claim) == name else None

    def record(self, claim: str) -> Node | None:
        """The ledger's node, under its planned name or its real one."""
        return self._ledger.get(Node, self._records.one(claim) or "")

    def machine(self, claim: str) -> str | None:
        """The name of its Node in the cluster."""
        return self._registered.one(claim) or self._machines.one(self._launched.key(claim))

    def claim_of(self, machine: str) -> str | None:
        """Until a Node registers, only its provider id tells."""
        return self._registered.key(machine) or self._launched.one(self._machines.key(machine))

    def tenants(self, machine: str) -> Set[str]:
        return self._tenants.under(machine)

    def awaited_pods(self, node: str) -> Set[str]:
        """Those that room on it is promised to, the successors of a move's pods among them."""
        return self._unbound.under(node)

    def _named_in(self, manifest: Object | None) -> str | None:
        annotations = annotations_of(manifest)
        return annotations.get(CLAIM) if annotations.get(CLUSTER) == self._owner else None

    def _tell(self, *claims: str | None) -> None:
        for claim in filter(None, claims):
            self._changed(claim)

    def _record_changed(self, name: str) -> None:
        node, claim = self._ledger.get(Node, name), None
        if node and (purchase := node.purchase):
            awaited = node.planned and not purchase.arrived
            claim = purchase.launch or (claim_name(self._owner, node) if awaited else None)
        self._tell(self._records.put(name, claim), claim, self.claim_of(name))

    def _placement_changed(self, name: str) -> None:
        pod = self._ledger.get(Pod, name)
        self._expect(name, pod.node if pod and not (pod.bound or pod.phase) else None)

    def _eviction_changed(self, name: str) -> None:
        eviction = self._ledger.get(Eviction, name)
        self._expect(f"the successor of {name}", eviction.held_node if eviction else None)

    def _expect(self, pod: str, node: str | None) -> None:
        before = self._unbound.put(pod, node)
        if before and not self.awaited_pods(before):
            self._tell(self.claim_of(before))

    def _claim_changed(self, name: str) -> None:
        claim = self.claim(name)
        self._launched.put(name, claim.get("status", {}).get("providerID") if claim else None)
        self._changed(name)

    def _machine_changed(self, name: str) -> None:
        node, before = self._cluster.get("Node", name), self.claim_of(name)
        self._registered.put(name, self._named_in(node))
        self._machines.put(name, node.get("spec", {}).get("providerID") if node else None)
        self._tell(before, self.claim_of(name))

    def _pod_changed(self, name: str) -> None:
        pod = self._cluster.get("Pod", name)
        node = pod.get("spec", {}).get("nodeName") if pod and is_tenant(pod) else None
        if (before := self._tenants.put(name, node)) and not self.tenants(before):
            self._tell(self.claim_of(before))

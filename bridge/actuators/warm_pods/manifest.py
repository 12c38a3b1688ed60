"""The real pod for one that the ledger made, and the labels by which we know it again."""

from hashlib import blake2b

from bridge.kube.kinds import Object
from models.labels import POOL_EVICT, POOL_NAME, POOL_REVISION
from models.records import Pod

# When the ledger made it. A ledger that starts afresh gives the same names again, but not at the same time.
MADE_AT = "podstow.io/made-at"
# The Bridge's ledger id when we made or adopted the pod.
LEDGER = "podstow.io/ledger"
_OURS_TO_SET = (POOL_NAME, POOL_REVISION, POOL_EVICT)
_LONGEST_LABEL = 63


def short_digest(text: str) -> str:
    return blake2b(text.encode(), digest_size=10).hexdigest()


def cluster_mark(cluster: str) -> str:
    """The value of the label MADE: the ledger cluster's name, if a label can hold it."""
    fits = len(cluster) <= _LONGEST_LABEL and cluster[0].isalnum() and cluster[-1].isalnum()
    return cluster if fits else short_digest(cluster)


def made_at(record: Pod) -> str:
    return f"{record.created:%Y%m%dT%H%M%S.%f}" if record.created else ""


def labels_of(manifest: Object) -> dict[str, str]:
    return manifest["metadata"].get("labels") or {}


def annotations_of(manifest: Object) -> dict[str, str]:
    return manifest["metadata"].get("annotations") or {}


def without_labels(manifest: Object, *keys: str) -> Object:
    labels = labels_of(manifest)
    if labels.keys().isdisjoint(keys):
        return manifest
    kept = {each: value for each, value in labels.items() if each not in keys}
    return manifest | {"metadata": manifest["metadata"] | {"labels": kept}}


def pod_manifest(record: Pod, template: Object, marks: dict[str, str], scheduler_name: str) -> Object:
    """It has no owner, or deleting a Pool would have Kubernetes collect the pods that sandboxes hold."""
    namespace, _, name = record.name.partition("/")
    written = template.get("metadata", {})
    labels = {key: value for key, value in written.get("labels", {}).items() if key not in _OURS_TO_SET}
    labels |= marks | {MADE_AT: made_at(record)}
    if record.pool:
        labels |= {POOL_NAME: record.pool.partition("/")[2], POOL_REVISION: record.pool_revision}
    metadata = {key: written[key] for key in ("annotations", "finalizers") if key in written}
    spec = template.get("spec", {}) | {"schedulerName": scheduler_name}
    if node := spec.pop("nodeName", None):
        spec["affinity"] = _pinned(spec.get("affinity", {}), node)
    metadata |= {"name": name, "namespace": namespace, "labels": labels}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _pinned(affinity: Object, node: str) -> Object:
    """With a nodeName the pod would land there whether or not it fits."""
    pin = {"key": "metadata.name", "operator": "In", "values": [node]}
    key, nodes = "requiredDuringSchedulingIgnoredDuringExecution", affinity.get("nodeAffinity", {})
    terms = [{"matchFields": [pin]}]
    if key in nodes:
        terms = [
            # An empty term matches no node, and must go on doing so.
            term | {"matchFields": [*term.get("matchFields", ()), pin]} if any(term.values()) else term
            for term in nodes[key].get("nodeSelectorTerms", ())
        ]
    return affinity | {"nodeAffinity": nodes | {key: {"nodeSelectorTerms": terms}}}

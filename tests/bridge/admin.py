"""A small administrator's client, with which tests play users, kubelets and controllers.

A name is "namespace/name" where the kind has namespaces; a bare name there means the namespace `default`.
"""

import json
import os
from functools import cache

import yaml

from bridge.kube.election import USUAL_LEASE
from tests import builders
from tests.servers import eventually
from tests.shared import DATA, public_data

MERGE = "application/merge-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"
READY = {"type": "Ready", "status": "True"}
_ANY = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
# The kinds that a bridge or a test's kubectl may have made. Others go only if `create` made them.
_SWEPT = (
    "NodeOverlay CapacityBuffer PodTemplate StorageClass CSINode "
    "Pool BatchSandbox NodeClaim NodePool Pod Node DaemonSet Deployment ReplicaSet StatefulSet Job Service "
    "ReplicationController PersistentVolumeClaim PersistentVolume PriorityClass Event Namespace"
)
_GROUP_VERSIONS = (
    "events.k8s.io/v1 apps/v1 batch/v1 scheduling.k8s.io/v1 node.k8s.io/v1 storage.k8s.io/v1 policy/v1 "
    "rbac.authorization.k8s.io/v1 authorization.k8s.io/v1 admissionregistration.k8s.io/v1 "
    "apiextensions.k8s.io/v1 flowcontrol.apiserver.k8s.io/v1 coordination.k8s.io/v1 v1"
)


def ready_node(name, *args, **options):
    """`builders.node`, as a kubelet would report it."""
    node = builders.node(name, *args, **options)
    allocatable = {resource: str(amount) for resource, amount in node["status"]["allocatable"].items()}
    node["status"] |= {"allocatable": allocatable, "capacity": allocatable, "conditions": [READY]}
    return node


def our_pod(name, *args, **options):
    """`builders.pod`, for Podstow to schedule."""
    return builders.pod(name, *args, **{"schedulerName": "podstow"} | options)


def _open_definition(api_version, kind, plural, scope="Namespaced", **spec_fields):
    """Another project's names and scope, with a schema that admits anything but what `spec_fields` bar."""
    group, version = api_version.split("/")
    schema = _ANY | ({"properties": {"spec": _ANY | {"properties": spec_fields}}} if spec_fields else {})
    served = {"name": version, "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    spec = {
        "group": group,
        "scope": scope,
        "names": {"kind": kind, "plural": plural},
        "versions": [served | {"subresources": {"status": {}}}],
    }
    name = f"{plural}.{group}"
    return builders.manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, spec=spec)


def _published(api_version, kind, plural, scope="Namespaced", **spec_fields):
    """The project's own definition, which CI must have. Elsewhere an open one may stand in for it."""
    name = f"{api_version.partition('/')[0]}_{plural}.yaml"
    if os.environ.get("CI") or (DATA / name).exists():
        return yaml.load(public_data(name).read_text(), yaml.CSafeLoader)
    return _open_definition(api_version, kind, plural, scope, **spec_fields)


@cache
def _definitions():
    requirements = {"type": "array", "maxItems": 100, "items": _ANY}
    return {
        "NodePool": _published("karpenter.sh/v1", "NodePool", "nodepools", "Cluster"),
        "NodeClaim": _published(
            "karpenter.sh/v1", "NodeClaim", "nodeclaims", "Cluster", requirements=requirements
        ),
        "EC2NodeClass": _open_definition("karpenter.k8s.aws/v1", "EC2NodeClass", "ec2nodeclasses", "Cluster"),
        "NodeOverlay": _open_definition("karpenter.sh/v1alpha1", "NodeOverlay", "nodeoverlays", "Cluster"),
        "CapacityBuffer": _open_definition(
            "autoscaling.x-k8s.io/v1beta1", "CapacityBuffer", "capacitybuffers"
        ),
        "ElasticQuota": _open_definition("scheduling.x-k8s.io/v1alpha1", "ElasticQuota", "elasticquotas"),
        "PodGroup": _open_definition("scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups"),
        "Pool": _published("sandbox.opensandbox.io/v1alpha1", "Pool", "pools"),
        "BatchSandbox": _published("sandbox.opensandbox.io/v1alpha1", "BatchSandbox", "batchsandboxes"),
    }


def name_of(manifest):
    metadata = manifest["metadata"]
    return "/".join(filter(None, [metadata.get("namespace"), metadata["name"]]))


def _root(api_version):
    return "/api/v1" if api_version == "v1" else f"/apis/{api_version}"


def _checked(answer):
    assert answer.is_success, f"{answer.request.method} {answer.url.path}: {answer.text}"
    return answer.json()


class Admin:
    def __init__(self, control_plane):
        self.control_plane = control_plane
        self.http = control_plane.http()
        self.created = []
        self.kept = set()  # kinds and names that `empty` leaves
        self.removed_crds = set()
        self.resources = {
            resource["kind"]: (_root(version), resource["name"], resource["namespaced"])
            for version in _GROUP_VERSIONS.split()
            for resource in _checked(self.http.get(_root(version)))["resources"]
            if "/" not in resource["name"]
        }

    def path(self, kind, name=None, subresource=None):
        """Without a name, the list across all namespaces."""
        root, plural, namespaced = self.resources[kind]
        if name is None:
            return f"{root}/{plural}"
        namespace, _, name = name.rpartition("/")
        scope = f"namespaces/{namespace or 'default'}" if namespaced else None
        return "/".join(filter(None, [root, scope, plural, name, subresource]))

    def create(self, *manifests, keep=False):
        """Takes manifests and lists of them, and gives the last as stored."""
        stored = None
        for manifest in builders._flat(manifests):
            kind, namespace = manifest["kind"], manifest["metadata"].get("namespace") or "default"
            stored = _checked(self.http.post(self.path(kind, f"{namespace}/"), json=manifest))
            if keep:
                self.kept.add((kind, name_of(stored)))
            else:
                self.created.append((kind, name_of(stored)))
        return stored

    def get(self, kind, name):
        """None if it is not there."""
        answer = self.http.get(self.path(kind, name))
        return None if answer.status_code == 404 else _checked(answer)

    def list(self, kind, **query):
        return _checked(self.http.get(self.path(kind), params=query))["items"]

    def names(self, kind, **query):
        return sorted(map(name_of, self.list(kind, **query)))

    def patch(self, kind, name, patch, subresource=None, content_type=MERGE):
        path, headers = self.path(kind, name, subresource), {"Content-Type": content_type}
        return _checked(self.http.patch(path, content=json.dumps(patch), headers=headers))

    def delete(self, kind, name, grace_seconds=0):
        """With a grace period, a bound pod stays as terminating, since no kubelet ends it."""
        answer = self.http.delete(self.path(kind, name), params={"gracePeriodSeconds": grace_seconds})
        if answer.status_code != 404:
            _checked(answer)

    def node_of(self, pod):
        return self.get("Pod", pod)["spec"].get("nodeName")

    def run_pod(self, name, ready=True):
        """Report what a kubelet would, once the pod's containers have started."""
        status = {"phase": "Running", "conditions": [READY | {"status": str(ready)}]}
        return self.patch("Pod", name, {"status": status}, "status", STRATEGIC)

    def install_crds(self, *kinds):
        """Any of NodePool, NodeClaim, Pool and BatchSandbox; by default, all."""
        kinds = kinds or tuple(_definitions())
        for kind in kinds:
            definition = _definitions()[kind]
            spec = definition["spec"]
            root = _root(f"{spec['group']}/{spec['versions'][0]['name']}")
            self.resources[kind] = (root, spec["names"]["plural"], spec["scope"] == "Namespaced")
            if not self.get("CustomResourceDefinition", name_of(definition)):
                self.create(definition, keep=True)
        for kind in kinds:
            eventually(lambda kind=kind: self._is_discovered(kind), 60)
            eventually(lambda kind=kind: self.http.get(self.path(kind)).is_success, 60)
        self.removed_crds -= set(kinds)

    def remove_crds(self, *kinds):
        """Until `install_crds`, or the end of the test."""
        for kind in kinds or _definitions():
            self.removed_crds.add(kind)
            self._erase("CustomResourceDefinition", name_of(_definitions()[kind]), finalized=True)
            eventually(lambda kind=kind: not self._is_discovered(kind), 60)
            eventually(lambda kind=kind: self.http.get(self.path(kind)).status_code == 404, 60)

    def _is_discovered(self, kind):
        answer = self.http.get(self.resources[kind][0])
        return answer.is_success and any(each["kind"] == kind for each in answer.json()["resources"])

    def _swept(self):
        return [(kind, name) for kind in _SWEPT.split() for name in self.names(kind)]

    def keep_what_is_there(self):
        self.kept.update(self._swept())

    def empty(self):
        """Put the cluster back as it was before the test."""
        self.control_plane.start_api_server()
        self.delete("Lease", USUAL_LEASE)
        created, self.created = self.created, []
        # These first: a test's admission policy might refuse the other deletions.
        for kind, name in reversed(created):
            if kind not in _SWEPT.split():
                self._erase(kind, name)
        if self.removed_crds:
            self.install_crds(*self.removed_crds)

        def is_empty():
            left = [each for each in self._swept() if not self._is_kept(*each)]
            for kind, name in left:
                self._erase(kind, name)
            return not left

        eventually(is_empty, 120)

    def _is_kept(self, kind, name):
        # The API server makes these itself, some time after it is ready.
        return (kind, name) in self.kept or (kind, name) == ("Service", "default/kubernetes")

    def _erase(self, kind, name, finalized=False):
        """Delete it, doing the part of any controller that the deletion waits for."""

        def is_gone():
            self.http.delete(self.path(kind, name), params={"gracePeriodSeconds": 0})
            if not (found := self.get(kind, name)):
                return True
            if kind == "Namespace":
                self.http.put(self.path(kind, name, "finalize"), json=found | {"spec": {}})
            if not finalized:
                patch = {"metadata": {"finalizers": None}}
                self.http.patch(self.path(kind, name), json=patch, headers={"Content-Type": MERGE})
            return not self.get(kind, name)

        eventually(is_gone, 60)

"""The kinds that we read. Unlike their shapes, this is quick to import."""

from dataclasses import dataclass

from models.spelling import meant

OUR_GROUP = "podstow.io"
OUR_VERSION = f"{OUR_GROUP}/v1"
_STORAGE_VERSION = "storage.k8s.io/v1"
_SANDBOX_VERSION = "sandbox.opensandbox.io/v1alpha1"


@dataclass(frozen=True, slots=True)
class Kind:
    api_version: str
    module: str  # where its shape is in models.manifests, under the kind's name
    namespaced: bool
    short_name: str = ""
    watched: bool = True  # by the bridge, unless the kind is ours
    written: str = ""  # its name in manifests, where another API group has a kind of that name


KINDS = {
    "Pod": Kind("v1", "pods", True, "po"),
    "Node": Kind("v1", "core", False, "no"),
    "Service": Kind("v1", "core", True, "svc"),
    "Namespace": Kind("v1", "core", False, "ns"),
    "PersistentVolume": Kind("v1", "storage", False, "pv"),
    "PersistentVolumeClaim": Kind("v1", "storage", True, "pvc"),
    "StorageClass": Kind(_STORAGE_VERSION, "storage", False, "sc"),
    "CSINode": Kind(_STORAGE_VERSION, "storage", False),
    "CSIDriver": Kind(_STORAGE_VERSION, "storage", False),
    "CSIStorageCapacity": Kind(_STORAGE_VERSION, "storage", True),
    "VolumeAttachment": Kind(_STORAGE_VERSION, "storage", False),
    "ReplicationController": Kind("v1", "workloads", True, "rc"),
    "DaemonSet": Kind("apps/v1", "workloads", True, "ds"),
    "Deployment": Kind("apps/v1", "workloads", True, "deploy"),
    "ReplicaSet": Kind("apps/v1", "workloads", True, "rs"),
    "StatefulSet": Kind("apps/v1", "workloads", True, "sts"),
    "Job": Kind("batch/v1", "workloads", True),
    "HorizontalPodAutoscaler": Kind("autoscaling/v2", "workloads", True, "hpa", watched=False),
    "PriorityClass": Kind("scheduling.k8s.io/v1", "core", False, "pc"),
    "LimitRange": Kind("v1", "admission", True, "limits"),
    "ResourceQuota": Kind("v1", "quotas", True, "quota"),
    "ElasticQuota": Kind("scheduling.x-k8s.io/v1alpha1", "quotas", True, "eq"),
    "RuntimeClass": Kind("node.k8s.io/v1", "admission", False),
    "PodDisruptionBudget": Kind("policy/v1", "disruption", True, "pdb"),
    "NodePool": Kind("karpenter.sh/v1", "fleet", False),
    "EC2NodeClass": Kind("karpenter.k8s.aws/v1", "node_classes", False, "ec2nc"),
    "NodeOverlay": Kind("karpenter.sh/v1alpha1", "overlays", False, "overlays"),
    "CapacityBuffer": Kind("autoscaling.x-k8s.io/v1beta1", "headroom", True),
    "PodTemplate": Kind("v1", "headroom", True),
    "PodGroup": Kind("scheduling.x-k8s.io/v1alpha1", "gangs", True, "pg"),
    "VolcanoPodGroup": Kind("scheduling.volcano.sh/v1beta1", "gangs", True, written="PodGroup"),
    "KubernetesPodGroup": Kind("scheduling.k8s.io/v1beta1", "gangs", True, written="PodGroup"),
    "KubernetesWorkload": Kind("scheduling.k8s.io/v1alpha1", "gangs", True, written="Workload"),
    "Pool": Kind(_SANDBOX_VERSION, "sandboxes", True),
    "BatchSandbox": Kind(_SANDBOX_VERSION, "sandboxes", True, "bsbx"),
    "InstanceType": Kind(OUR_VERSION, "fleet", False),
    "NodePoolPolicy": Kind(OUR_VERSION, "disruption", False),
    "Interruption": Kind(OUR_VERSION, "disruption", False),
    "EvictionFailure": Kind(OUR_VERSION, "disruption", True),
    "Launch": Kind(OUR_VERSION, "fleet", False),
    "LaunchFailure": Kind(OUR_VERSION, "fleet", False),
    "BindFailure": Kind(OUR_VERSION, "bridging", True),
    "Bridge": Kind(OUR_VERSION, "bridging", False),
    "Cluster": Kind(OUR_VERSION, "settings", False),
}


def plural(kind: str) -> str:
    word = kind.lower()
    if word[-1] == "y" and word[-2] not in "aeiou":
        return f"{word[:-1]}ies"
    return word + ("es" if word[-1] in "sx" else "s")


def is_ours(key: object) -> bool:
    """Whether an annotation or label key is, or may be a slip for, one in our domain."""
    return (
        isinstance(key, str)
        and key[:4].lower() == "pods"
        and meant(key.partition("/")[0], [OUR_GROUP]) is not None
    )

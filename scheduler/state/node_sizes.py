"""A type's size under an EC2NodeClass, by the sums of Karpenter's AWS provider.

The catalog gives the size under the default settings, so only what the class states is worked out again.
"""

from msgspec.structs import replace

from models.machines import EC2NodeClass
from models.records import InstanceType

_MIB, _GIB = 2**20, 2**30
_DISK = "ephemeral-storage"
_LOCAL_DISK_GB = "karpenter.k8s.aws/instance-local-nvme"
_DEFAULT_DISK = 20 * _GIB
_KUBELET_MEMORY_PER_POD = 11 * _MIB


def sized(listed: InstanceType, own: EC2NodeClass | None) -> InstanceType:
    if own is None:
        return listed
    allocatable, capacity = dict(listed.allocatable), listed.allocatable | listed.capacity
    cores = -(-capacity.get("cpu", 0) // 1000)
    pods = allocatable.get("pods", 0) if own.max_pods is None else own.max_pods
    pods = min(pods, own.pods_per_core * cores) if own.pods_per_core else pods
    added_pods = max(0, pods - allocatable.get("pods", 0))
    if pods != allocatable.get("pods", 0):
        allocatable["pods"] = capacity["pods"] = pods
    if disk := _disk_bytes(listed, own):
        capacity[_DISK], allocatable[_DISK] = disk, disk - _default_threshold(_DISK, disk) - _GIB
    for resource in ("cpu", "memory", _DISK):
        if resource not in allocatable:
            continue
        # With no capacity in the catalog, nothing is known to be reserved, which can only leave less room.
        whole = 1000 * cores if resource == "cpu" else capacity[resource]
        overhead = whole - allocatable[resource]
        threshold = min(_default_threshold(resource, whole), max(overhead, 0))
        kubelet = overhead - threshold + (_KUBELET_MEMORY_PER_POD * added_pods if resource == "memory" else 0)
        if resource in own.eviction_millionths:
            threshold = -(-whole * own.eviction_millionths[resource] // 10**6)
        reserved = own.kube_reserved.get(resource, kubelet) + own.system_reserved.get(resource, 0)
        allocatable[resource] = max(0, whole - reserved - own.eviction_amounts.get(resource, threshold))
    if allocatable == listed.allocatable:
        return listed
    return replace(listed, allocatable=allocatable, capacity=capacity)


def _default_threshold(resource: str, capacity: int) -> int:
    return {"memory": 100 * _MIB, _DISK: -(-capacity // 10)}.get(resource, 0)


def _disk_bytes(listed: InstanceType, own: EC2NodeClass) -> int | None:
    """None where the catalog's figure stands."""
    local = listed.labels.get(_LOCAL_DISK_GB, "")
    if own.instance_store and local.isdecimal() and 0 < int(local) < 10**9:
        return int(local) * 10**9
    return own.disk_bytes or (None if _DISK in listed.allocatable else _DEFAULT_DISK)

"""A request as version 1 read it, by which a retry is known after an upgrade.

A request's digest is of what was read from its body, and later releases read more of the same body.
"""

from msgspec import Struct

from models.batches import Changes
from models.records import Pod

_WORKLOAD = "name template replicas selector controller first_ordinal claim_templates"
# What it took from a manifest, less a Node's `keep` and a volume's `labels`, which are now read otherwise.
_FIELDS = {
    "Changes": "apply delete clear",
    "Reference": "kind name",
    "Node": "name labels allocatable capacity taints unschedulable images",
    "Pod": "name uid node bound phase ready created pool pool_revision evict restarts",
    "PodSpec": "namespace labels requests scoring_cpu scoring_memory images init_images node_selector "
    "node_terms preferred_node_terms tolerations ports spreads affinity anti_affinity preferred_pod_terms "
    "groups priority priority_class never_preempts scheduler_name gates claims controller terminating",
    "Taint": "key effect value",
    "Toleration": "key value effect exists",
    "HostPort": "port protocol address",
    "Requirement": "key operator values",
    "NodeTerm": "labels fields weight",
    "PodTerm": "key selector namespaces namespace_selector match_label_keys mismatch_label_keys weight",
    "Spread": "key max_skew hard selector match_label_keys min_domains honor_affinity honor_taints",
    "Groups": "member exclude require avoid prefer max_per_node",
    **dict.fromkeys(("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet", "Job"), _WORKLOAD),
    "DaemonSet": "name template",
    "Service": "name selector",
    "Namespace": "name labels",
    "PriorityClass": "name value global_default never_preempts",
    "PersistentVolume": "name node_terms",
    "PersistentVolumeClaim": "name volume one_pod",
    "NodePool": "name requirements min_values labels taints startup_taints weight limits consolidate_after "
    "node_class uid",
    "InstanceType": "name allocatable offerings capacity labels",
    "Offering": "price zone capacity_type",
    "Cluster": "name profile packer allocator readiness pack_idle pack_max node_fee max_hourly_cost "
    "expand_workloads scheduler_names pool_profile pack_effort launch_timeout",
    "PoolProfile": "predicates scorers strategy label_keys",
    "Pool": "name template buffer_min buffer_max pool_min pool_max labels scale_pace update_pace recycle uid",
    "Template": "spec revision stated_requests",
    "Pace": "amount percent",
    "BatchSandbox": "name replicas pool_ref template labels expire_time release inherited inherited_recycled "
    "created uid",
    "Launch": "name id",
    "LaunchFailure": "name reason",
    "Bridge": "name scheduler_names cluster_uid ledger_id observe",
    "BindFailure": "name node uid reason",
}


def as_format_one(changes: Changes) -> object:
    """Equal for two requests that differ only in the kinds and fields that version 1 did not read."""

    def known(value: object) -> object:
        if isinstance(value, tuple):
            read = (each for each in value if not isinstance(each, Struct) or type(each).__name__ in _FIELDS)
            return [known(each) for each in read]
        if not isinstance(value, Struct):
            return value
        kind = type(value).__name__
        spec = specs[value.spec] if isinstance(value, Pod) else None
        return kind, spec, [known(getattr(value, field)) for field in _FIELDS[kind].split()]

    specs = {digest: known(spec) for digest, spec in changes.specs.items()}
    return known(changes)

"""Label keys that mean something to Kubernetes, Karpenter or OpenSandbox."""

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
ZONE_ID = "topology.k8s.aws/zone-id"
REGION = "topology.kubernetes.io/region"
BETA_ZONE = "failure-domain.beta.kubernetes.io/zone"
BETA_REGION = "failure-domain.beta.kubernetes.io/region"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
OS = "kubernetes.io/os"
ARCH = "kubernetes.io/arch"
NODE_POOL = "karpenter.sh/nodepool"
CAPACITY_TYPE = "karpenter.sh/capacity-type"
REGISTERED = "karpenter.sh/registered"
INITIALIZED = "karpenter.sh/initialized"
RESERVATION_ID = "karpenter.k8s.aws/capacity-reservation-id"
RESERVATION_TYPE = "karpenter.k8s.aws/capacity-reservation-type"
RESERVATION_COUNTS = "podstow.io/reservation-counts"  # an annotation of an EC2NodeClass
PLANNED_NODE = "podstow.io/planned-node"
BOUGHT = "podstow.io/bought"  # on a Node that may take pods only while Podstow holds it as bought
DRIFTED = "podstow.io/drifted"  # on a bought Node, if "true": its launcher finds it out of date
MADE = "podstow.io/made"  # on the real object of a pod that Podstow made; the engine does not read its value
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
POOL_NAME = "sandbox.opensandbox.io/pool-name"
POOL_REVISION = "sandbox.opensandbox.io/pool-revision"
POOL_EVICT = "pool.opensandbox.io/evict"
FAIL_FAST = "podstow.io/fail-fast"  # an annotation of a BatchSandbox

# Annotations of a BatchSandbox.
ENDPOINTS = "sandbox.opensandbox.io/endpoints"
ALLOC_STATUS = "sandbox.opensandbox.io/alloc-status"  # the pods that it has received
ALLOC_RELEASE = "sandbox.opensandbox.io/alloc-release"  # those that it asks to give back
ALLOC_RELEASED = "sandbox.opensandbox.io/alloc-released"  # those that it has given back
TASKS = "podstow.io/tasks"  # each replica's pod and the state of its task; only the bridge reads it

# What declares a gang. The first is a label, and the others are annotations.
POD_GROUP = "scheduling.x-k8s.io/pod-group"
VOLCANO_GROUPS = ("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name")
VOLCANO_TASK = "volcano.sh/task-spec"
VOLCANO_MINIMUM = "scheduling.volcano.sh/group-min-member"
ALL_OR_NOTHING = "podstow.io/all-or-nothing"
SAME = "podstow.io/same"

# Annotations of a NodePool that has been handed over.
HANDOVER = "podstow.io/handover"  # its settings before that
PREEMPTIBLE = "podstow.io/preemptible"  # on a warm pool: the pods that sandboxes hold may be victims
WARM_GOAL = "podstow.io/warm-goal"  # on a warm pool: the share of claims that are to get a warm pod
ADOPT = "podstow.io/adopt"  # the ledger cluster that takes its running nodes

RESERVED = "podstow.io/reserved"  # a new node's taint, or an annotation that says its cordon is ours

# Annotations of the NodeClaims that we make. Karpenter copies them to the Node when that registers.
CLAIM = "podstow.io/node-claim"  # the claim's own name
CLUSTER = "podstow.io/cluster"  # the ledger cluster that it was made for
HOLD = "podstow.io/hold"  # the do-not-disrupt beside it is ours, and meant for Karpenter alone
KEPT = "podstow.io/kept"  # it was given up but was in use, so it is never deleted by us

# What the bridge writes while it moves pods. The engine reads none of them.
MOVING = "podstow.io/moving"  # the taint of a node that is being emptied
MOVE_HOLD = "podstow.io/move-hold"  # as HOLD, while a move empties or fills the node
DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
OUR_DELETION_COST = "podstow.io/deletion-cost"  # what we wrote there, so that a user's value is told from it

# Keys that repeat another's value on a real node, each with that other.
BETA_ALIASES = {
    BETA_ZONE: ZONE,
    BETA_REGION: REGION,
    "beta.kubernetes.io/arch": ARCH,
    "beta.kubernetes.io/os": OS,
    "beta.kubernetes.io/instance-type": INSTANCE_TYPE,
}
DRIVER_ZONES = ("topology.ebs.csi.aws.com/zone", "topology.disk.csi.azure.com/zone", "topology.gke.io/zone")
ALIASES = BETA_ALIASES | dict.fromkeys(DRIVER_ZONES, ZONE)

ANY_VALUE = "any"  # of a label that a NodePool requires without naming a value
_PROVIDERS_PREFIXES = (
    "karpenter.",
    "topology.kubernetes.io/",
    "topology.k8s.aws/",
    "eks.amazonaws.com/instance-",
    "eks.amazonaws.com/compute-type",
    "kubernetes.azure.com/",
)


def is_providers(key: str) -> bool:
    """Whether the label says what was launched or where, so that only the provider knows its value."""
    return "/" in key and key.startswith(_PROVIDERS_PREFIXES)


def aliases(labels: dict[str, str]) -> dict[str, str]:
    """What the kubelet and the storage drivers add to a node that has these labels."""
    return {alias: labels[key] for alias, key in ALIASES.items() if key in labels}


def karpenter_labels(node_class: dict[str, str]) -> dict[str, str]:
    """What Karpenter has added to a node of this class by the time that it takes pods."""
    added = {REGISTERED: "true", INITIALIZED: "true"}
    if node_class.keys() >= {"group", "kind", "name"}:
        added[f"{node_class['group']}/{node_class['kind'].lower()}"] = node_class["name"]
    return added

"""Manifests that show only the fields that matter, and a cluster in memory to send them to."""

from datetime import UTC, datetime, timedelta

from models.batches import Batch, Request
from models.manifests import parse_changes
from models.records import Pod
from scheduler import engine
from scheduler.config import Config
from scheduler.state import ClusterState

NOW = datetime(2030, 1, 1, tzinfo=UTC)
HOST, ZONE, GPU = "kubernetes.io/hostname", "topology.kubernetes.io/zone", "nvidia.com/gpu"
REQUIRED, PREFERRED = (
    "requiredDuringSchedulingIgnoredDuringExecution",
    "preferredDuringSchedulingIgnoredDuringExecution",
)


def manifest(api_version, kind, name, *, namespace=None, labels=None, annotations=None, **body):
    metadata = {"name": name, "namespace": namespace, "labels": labels, "annotations": annotations}
    return {
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {k: v for k, v in metadata.items() if v},
        **body,
    }


def node(name, cpu="4", memory="8Gi", *, pods=110, zone=None, labels=None, more=None, images=None, **spec):
    labels = {HOST: name} | ({ZONE: zone} if zone else {}) | (labels or {})
    status = {"allocatable": {"cpu": cpu, "memory": memory, "pods": pods} | (more or {})}
    if images:
        status["images"] = [{"names": [image], "sizeBytes": size} for image, size in images.items()]
    return manifest("v1", "Node", name, labels=labels, spec=spec, status=status)


def pod_spec(cpu="1", memory=None, *, more=None, image="app:1", host_ports=(), **spec):
    requests = {name: amount for name, amount in (("cpu", cpu), ("memory", memory)) if amount is not None}
    container = {"name": "main", "image": image, "resources": {"requests": requests, "limits": more or {}}}
    if host_ports:
        container["ports"] = [{"containerPort": port, "hostPort": port} for port in host_ports]
    return {"containers": [container]} | spec


def pod(name, cpu="1", memory=None, *, namespace=None, labels=None, groups=None, on=None, **spec):
    """`groups` maps the podstow.io annotations, without their prefix, to values."""
    annotations = {f"podstow.io/{key}": str(value) for key, value in (groups or {}).items()}
    spec = pod_spec(cpu, memory, **spec) | ({"nodeName": on} if on else {})
    return manifest("v1", "Pod", name, namespace=namespace, labels=labels, annotations=annotations, spec=spec)


def pods(prefix, count, *args, **options):
    return [pod(f"{prefix}-{index}", *args, **options) for index in range(count)]


def selector(**labels):
    return {"matchLabels": labels}


def spread(key, max_skew=1, when="DoNotSchedule", **labels):
    """Keyword arguments for `pod`."""
    rule = {
        "maxSkew": max_skew,
        "topologyKey": key,
        "whenUnsatisfiable": when,
        "labelSelector": selector(**labels),
    }
    return {"topologySpreadConstraints": [rule]}


def near(key, **labels):
    return {
        "affinity": {"podAffinity": {REQUIRED: [{"topologyKey": key, "labelSelector": selector(**labels)}]}}
    }


def apart(key, **labels):
    return {"affinity": {"podAntiAffinity": near(key, **labels)["affinity"]["podAffinity"]}}


def requirement(key, operator, *values):
    return {"key": key, "operator": operator, "values": list(values)}


def taint(key, effect="NoSchedule", value=""):
    return {"key": key, "effect": effect, "value": value}


def service(name, *, namespace=None, **labels):
    return manifest("v1", "Service", name, namespace=namespace, spec={"selector": labels})


def workload(kind, name, cpu="1", *, replicas=None, labels=None, spec=None, **options):
    labels = labels or {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod_spec(cpu, **options)}
    body = {"selector": selector(**labels), "template": template} | (spec or {})
    if replicas is not None:
        body["replicas"] = replicas
    return manifest("batch/v1" if kind == "Job" else "apps/v1", kind, name, spec=body)


def daemon_set(name, cpu="100m", **options):
    return workload("DaemonSet", name, cpu, **options)


def instance_type(name, cpu, memory, price=None, *, pods=110, labels=None, more=None, **spec):
    spec["allocatable"] = {"cpu": cpu, "memory": memory, "pods": pods} | (more or {})
    if price is not None:
        spec["price"] = price
    return manifest("podstow.io/v1", "InstanceType", name, labels=labels, spec=spec)


def node_pool(name="default", *, zones=(), requirements=(), taints=(), labels=None, template=None, **spec):
    requirements = [*requirements, *([requirement(ZONE, "In", *zones)] if zones else [])]
    inner = {"requirements": requirements, "taints": list(taints)} | (template or {})
    spec["template"] = {"metadata": {"labels": labels or {}}, "spec": inner}
    return manifest("karpenter.sh/v1", "NodePool", name, spec=spec)


def limit_range(**item):
    return manifest("v1", "LimitRange", "defaults", spec={"limits": [{"type": "Container"} | item]})


def resource_quota(hard, name="compute", namespace=None, **spec):
    return manifest("v1", "ResourceQuota", name, namespace=namespace, spec={"hard": hard} | spec)


def elastic_quota(namespace, least, most=None):
    """A number is of CPUs."""
    sides = {"min": least, "max": most}
    spec = {side: {"cpu": str(each)} if isinstance(each, int) else each for side, each in sides.items()}
    return manifest("scheduling.x-k8s.io/v1alpha1", "ElasticQuota", "team", namespace=namespace, spec=spec)


def runtime_class(name, overhead, **scheduling):
    fields = {"handler": name, "overhead": {"podFixed": overhead}, "scheduling": scheduling}
    return manifest("node.k8s.io/v1", "RuntimeClass", name, **fields)


def settings(**spec):
    return manifest("podstow.io/v1", "Cluster", "default", spec=spec)


def _flat(manifests):
    return [each for item in manifests for each in (item if isinstance(item, list) else [item])]


def changes(*manifests, delete=(), config=None):
    """`delete` lists "Kind/name", in the default namespace."""
    gone = [dict(zip(("kind", "name"), each.split("/", 1), strict=True)) for each in delete]
    config = config or Config()
    envelope = {"apply": _flat(manifests), "delete": gone}
    return parse_changes([envelope], profiles=config.profiles, kinds=config.workload_kinds)


def plan(*manifests, explain=False, config=None):
    config = config or Config()
    return engine.simulate(ClusterState(), changes(*manifests, config=config), NOW, config, explain=explain)


def seats(result):
    """The node of each pod that has one, by the pod's bare name."""
    new = [
        (name, each["name"])
        for packing in result["packings"]
        for each in packing["nodes"]
        for name in each["pods"]
    ]
    return {
        name.partition("/")[2]: at for name, at in [(p["pod"], p["node"]) for p in result["placements"]] + new
    }


def messages(result):
    return {entry["name"].partition("/")[2]: entry["message"] for entry in result["unschedulable"]}


class Bench:
    """One cluster, driven as a worker would drive it."""

    def __init__(self, *manifests, config=None):
        self.config = config or Config()
        self.state = ClusterState()
        self.now = NOW
        self.plans = []
        self.outcomes = {}
        if manifests:
            self.send(*manifests)

    def decide(self, *requests, proposal=None):
        """One batch of these Changes. Gives the plan."""
        numbered = tuple(Request(f"r{len(self.outcomes) + n}", each) for n, each in enumerate(requests))
        decided = engine.decide(self.state, Batch(self.now, numbered, proposal), self.config)
        self.state.commit()
        self.plans.append(decided)
        self.outcomes |= decided.outcomes
        return decided

    def propose(self):
        return engine.propose(self.state, self.now, self.config)

    def pack(self):
        """Pack until no pod waits for it."""
        for _ in range(200):
            if self.plans[-1].pack_at is None:
                return
            self.decide(proposal=self.propose())
        raise AssertionError("the packer never settled")

    def submit(self, *manifests, delete=(), pack=True):
        """One request. Gives its Outcome."""
        request = f"r{len(self.outcomes)}"
        self.decide(changes(*manifests, delete=delete, config=self.config))
        if pack:
            self.pack()
        return self.outcomes[request]

    def send(self, *manifests, delete=(), pack=True):
        """One request that must not fail. Gives its result."""
        outcome = self.submit(*manifests, delete=delete, pack=pack)
        assert outcome.status != "failed", outcome.error
        return outcome.result

    def wait(self, seconds):
        """Let time pass, and run a batch with no request."""
        self.now += timedelta(seconds=seconds)
        return self.decide()

    def pod(self, name):
        return self.state.all(Pod).get(name if "/" in name else f"default/{name}")

"""A fleet that has more nodes than its pods need, and a recorder that lets time pass over it."""

from datetime import UTC, datetime, timedelta

from ledger.commits import Effort, commit_plan
from ledger.queue.requests import NewRequest, store_request
from models.batches import Batch, Request
from models.manifests import parse_changes
from models.records import Node
from scheduler import engine
from scheduler.config import Config
from scheduler.state import ClusterState
from tasks.intake import body_digest, new_request_id
from tests.builders import instance_type, manifest, node, node_pool, pod, pod_spec, settings

NO_WAIT = {"idle": "10ms", "max": "10ms"}


def mode(consolidation, **spec):
    return settings(consolidation=consolidation, packWindow=NO_WAIT, **spec)


def deployment(name, replicas, cpu="1", **annotations):
    metadata = {"labels": {"app": name}, "annotations": annotations}
    spec = {
        "replicas": replicas,
        "selector": {"matchLabels": {"app": name}},
        "template": {"metadata": metadata, "spec": pod_spec(cpu)},
    }
    return manifest("apps/v1", "Deployment", name, spec=spec)


def replica(app, number, on=None, pool="general", **annotations):
    """As the bridge would report it: ready, once it has a node."""
    made = pod(f"{app}-{number}", labels={"app": app}, on=on, nodeSelector={"karpenter.sh/nodepool": pool})
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "controller": True}
    made["metadata"] |= {"ownerReferences": [owner], "annotations": annotations}
    running = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    return made | ({"status": running} if on else {})


def general(name="general"):
    pool = node_pool(name)
    pool["spec"]["disruption"] = {"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]}
    return pool


def large():
    return instance_type("large", "8", "32Gi", 2.0)


def small():
    """It holds two of the pods, at a quarter of the price."""
    return instance_type("small", "2", "8Gi", 0.5)


class Clocked:
    """Decides and commits as the workers would, on a clock that began in the past."""

    def __init__(self, database, cluster="c", ago=timedelta(days=1)):
        self.database, self.cluster = database, cluster
        self.config, self.state = Config(), ClusterState()
        self.now = datetime.now(UTC) - ago
        self.cluster_id = self.plan = None

    def send(self, *apply, delete=()):
        changes = parse_changes(
            [{"apply": list(apply), "delete": list(delete)}], profiles=self.config.profiles
        )
        request = NewRequest(new_request_id(), self.cluster, body_digest(changes), None, "loopback", changes)
        self.cluster_id = store_request(self.database, request).cluster_id
        self.now += timedelta(milliseconds=1)
        self._decide((Request(request.id, changes),))
        assert self.plan.outcomes[request.id].error is None, self.plan.outcomes[request.id].error
        self.wait(seconds=1)

    def wait(self, **span):
        end = self.now + timedelta(**span)
        while (due := min(filter(None, (self.plan.pack_at, self.plan.wake_at)), default=end)) < end:
            self.now = max(self.now + timedelta(milliseconds=1), due)
            packs = self.plan.pack_at and self.plan.pack_at <= self.now
            self._decide(proposal=engine.propose(self.state, self.now, self.config) if packs else None)
        self.now = end

    def _decide(self, requests=(), proposal=None):
        batch = Batch(self.now, requests, proposal)
        self.plan = engine.decide(self.state, batch, self.config)
        assert self.plan.faults == []
        commit_plan(self.database, self.cluster_id, batch, self.plan, Effort(engine.ENGINE_VERSION))
        self.state.commit()


class Wasteful(Clocked):
    """Two web pods on the large node `old`, and a pod that may not move on the large node `kept`."""

    def __init__(self, database, cluster="c", ago=timedelta(days=1), suffix=""):
        super().__init__(database, cluster, ago)
        self.suffix = suffix  # of the nodes' names
        keeper = {"pool": "batch", "karpenter.sh/do-not-disrupt": "true"}
        self.send(mode("Never", readiness="Reported"), large(), general(), general("batch"))
        self.send(replica("web", 0), replica("web", 1))
        old = self.arrive("old")
        self.send(replica("db", 0, **keeper))
        kept = self.arrive("kept")
        self.send(replica("web", 0, old), replica("web", 1, old), replica("db", 0, kept, **keeper), small())

    def search(self, consolidation):
        self.send(mode(consolidation, readiness="Reported"))
        self.wait(minutes=4)

    def arrive(self, name):
        (planned,) = (each for each in self.state.all(Node).values() if each.planned)
        name, cpu = name + self.suffix, planned.allocatable["cpu"] // 1000
        labels = planned.labels | {"podstow.io/planned-node": planned.name, "kubernetes.io/hostname": name}
        self.send(node(name, cpu, f"{4 * cpu}Gi", labels=labels))
        return name

    def succeed(self, number):
        """The evicted pod goes, and its ReplicaSet makes another."""
        self.send(replica("web", number + 2), delete=[{"kind": "Pod", "name": f"web-{number}"}])

    def consolidate(self):
        self.search("Act")
        self.arrive("new")
        self.succeed(0)
        self.succeed(1)

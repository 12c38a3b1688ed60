"""A fleet that has more nodes than its pods need, and a recorder that lets time pass over it."""

from datetime import UTC, datetime, timedelta

from ledger.commits import Effort, commit_plan
from ledger.queue.requests import NewRequest, store_request
from models.batches import Batch, Request
from models.manifests import parse_changes
from scheduler import engine
from scheduler.config import Config
from scheduler.state import ClusterState
from tasks.intake import body_digest, new_request_id
from tests.builders import instance_type, manifest, node_pool, pod_spec, settings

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


def general():
    pool = node_pool("general")
    pool["spec"]["disruption"] = {"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]}
    return pool


def large():
    return instance_type("large", "8", "32Gi", 2.0)


def small():
    """It holds two of the pods, at a quarter of the price."""
    return instance_type("small", "2", "8Gi", 0.5)


class Clocked:
    """Decides and commits as the workers would, on a clock that began a day ago."""

    def __init__(self, database, cluster="c"):
        self.database, self.cluster = database, cluster
        self.config, self.state = Config(), ClusterState()
        self.now = datetime.now(UTC) - timedelta(days=1)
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

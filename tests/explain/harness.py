"""A cluster that is driven as a worker would drive it, and whose batches go to a real ledger."""

from datetime import timedelta

import msgspec
from msgspec.structs import replace
from pydantic import TypeAdapter

from ledger.audit.paging import open_view
from ledger.commits import Effort, commit_plan
from ledger.queue.requests import NewRequest, store_request
from models.batches import Batch, Request
from models.explanations import AnyExplanation
from scheduler import engine
from tasks.explain import explain
from tests.builders import Bench, instance_type, node_pool, settings, workload

_SHAPE = TypeAdapter(AnyExplanation)


class Recorded(Bench):
    def __init__(self, database, *manifests, name="c", config=None):
        self.database, self.name, self.submitter = database, name, "token:ana"
        self.engine_version = engine.ENGINE_VERSION
        super().__init__(*manifests, config=config)

    def decide(self, *requests, proposal=None):
        self.now += timedelta(seconds=1)
        prefix = "" if self.name == "c" else self.name
        taken = [Request(f"{prefix}r{len(self.outcomes) + n}", each) for n, each in enumerate(requests)]
        for request in taken:
            new = NewRequest(request.id, self.name, "body", None, self.submitter, request.changes)
            self.cluster_id = store_request(self.database, new).cluster_id
        batch = Batch(self.now, tuple(taken), proposal)
        plan = engine.decide(self.state, batch, self.config)
        effort = Effort(self.engine_version, configuration=self.config.recorded)
        commit_plan(self.database, self.cluster_id, batch, plan, effort)
        self.state.commit()
        self.plans.append(plan)
        self.outcomes |= plan.outcomes
        return plan

    def run(self, seconds):
        """Let time pass, with a batch for each timer, packing and search that falls due."""
        end = self.now + timedelta(seconds=seconds)
        while (due := min(filter(None, (end, self.plans[-1].pack_at, self.plans[-1].wake_at)))) < end:
            self.now = max(self.now, due)
            self.decide(proposal=self.propose() if due == self.plans[-1].pack_at else None)
        self.now = end

    def propose(self):
        return replace(super().propose(), engine_version=self.engine_version)

    def explain(self, kind, name, at=None):
        with self.database.read() as connection:
            found = explain(open_view(connection, self.name, at), kind, name, self.config)
        assert _SHAPE.validate_json(msgspec.json.encode(found), strict=True) == found
        return found


def wasteful(database, *manifests, kind="Deployment", **chosen):
    """Two pods are left on a large node, at 0.8 an hour, where a small one at 0.25 would do."""
    market = instance_type("large", 8, "32Gi", 0.8), instance_type("small", 2, "8Gi", 0.25)
    size = (lambda count: {"spec": {"parallelism": count}}) if kind == "Job" else (lambda n: {"replicas": n})
    cluster = Recorded(database, *market, node_pool(), workload(kind, "web", **size(8)))
    shrunk = workload(kind, "web", **size(2)), settings(**{"consolidation": "Act"} | chosen)
    cluster.send(*shrunk, *manifests, pack=False)
    return cluster


def ranking(explanation):
    return [(each["node"], each["total"]) for each in explanation["scoring"]["ranking"]]


def event_types(explanation):
    return [step["type"] for step in explanation["timeline"]]

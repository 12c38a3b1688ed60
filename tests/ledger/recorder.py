"""Makes real history without a service: requests are stored, decided and committed as a worker would."""

from datetime import UTC, datetime

from ledger.commits import Effort, commit_plan
from ledger.queue.requests import NewRequest, store_request
from models.batches import Batch, Request
from models.collector import collector_paused
from models.manifests import parse_changes
from scheduler import engine
from scheduler.config import Config
from scheduler.state import ClusterState
from tasks.intake import body_digest, new_request_id


class Recorder:
    def __init__(self, database, cluster):
        self.database, self.cluster = database, cluster
        self.config, self.state = Config(), ClusterState()
        self.cluster_id = None
        self.revision = self.events = 0
        self.time = None  # of the last batch

    @collector_paused()
    def send(self, apply=(), delete=(), submitter="loopback"):
        """One request, and the packing that it leads to. `delete` lists manifests. Gives the request's id."""
        gone = [
            {"kind": each["kind"], "name": (meta := each["metadata"])["name"]}
            | ({"namespace": meta["namespace"]} if "namespace" in meta else {})
            for each in delete
        ]
        changes = parse_changes([{"apply": list(apply), "delete": gone}], profiles=self.config.profiles)
        request = NewRequest(new_request_id(), self.cluster, body_digest(changes), None, submitter, changes)
        self.cluster_id = store_request(self.database, request).cluster_id
        plan = self._decide((Request(request.id, changes),))
        assert plan.outcomes[request.id].error is None, plan.outcomes[request.id].error
        while plan.pack_at:
            plan = self._decide(proposal=engine.propose(self.state, self.now(), self.config))
        return request.id

    def _decide(self, requests=(), proposal=None):
        batch = Batch(self.now(), requests, proposal)
        plan = engine.decide(self.state, batch, self.config)
        commit_plan(self.database, self.cluster_id, batch, plan, Effort(engine.ENGINE_VERSION))
        self.state.commit()
        self.revision, self.time = plan.revision, batch.now
        self.events += len(plan.events)
        self.record(plan)
        return plan

    def now(self):
        return datetime.now(UTC)

    def record(self, plan):
        """A subclass may keep what it needs of each batch."""

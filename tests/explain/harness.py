"""A cluster that is driven as a worker would drive it, and whose batches go to a real ledger."""

from datetime import timedelta

import msgspec
from pydantic import TypeAdapter

from ledger.audit.paging import open_view
from ledger.commits import Effort, commit_plan
from ledger.queue.requests import NewRequest, store_request
from models.batches import Batch, Request
from models.explanations import AnyExplanation
from scheduler import engine
from tasks.explain import explain
from tests.builders import Bench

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

    def explain(self, kind, name, at=None):
        with self.database.read() as connection:
            found = explain(open_view(connection, self.name, at), kind, name, self.config)
        assert _SHAPE.validate_json(msgspec.json.encode(found), strict=True) == found
        return found


def ranking(explanation):
    return [(each["node"], each["total"]) for each in explanation["scoring"]["ranking"]]


def event_types(explanation):
    return [step["type"] for step in explanation["timeline"]]

"""Histories that are written straight to the ledger, one revision an hour."""

from datetime import timedelta
from decimal import Decimal
from itertools import count

from ledger.audit.cost.spend import sum_spend
from ledger.audit.filters import Filters
from ledger.audit.paging import open_view
from ledger.commits import Effort, commit_plan
from ledger.store.history import read_head
from models.batches import Batch, Counters, Event, Plan
from models.labels import INSTANCE_TYPE
from models.records import InstanceType, Node, Offering, Pod, Purchase
from models.specs import PodSpec, digest
from scheduler.packing.prices import quote
from tests.ledger.helpers import START, queue

GPU = "nvidia.com/gpu"
SIZE = {"cpu": 8, "memory": 32, "pods": 100}
SPECS = {}
NAMES = (f"c{number}" for number in count())


def hour(number):
    return START + timedelta(hours=number)


def bought(name="n", price=1.0, size=SIZE, pool="general", kind="large", **purchase):
    return Node(name, allocatable=size, purchase=Purchase("p", pool, kind, price, 1, **purchase))


def observed(name="n", kind="large", labels=None):
    return Node(name, ({INSTANCE_TYPE: kind} if kind else {}) | (labels or {}), SIZE)


def listed(price, name="large"):
    return InstanceType(name, SIZE, (Offering(price),))


def pod(name, requests, node="n", team=None, controller="", labels=None, **fields):
    labels = ({} if team is None else {"team": team}) | (labels or {})
    spec = PodSpec(name.partition("/")[0], labels, requests, controller=controller)
    SPECS[digest(spec)] = spec
    return Pod(name, digest(spec), node=node, **fields)


class History:
    """Each of `states` is the whole cluster for so many hours, and now is when the last ends."""

    def __init__(self, database, *states, request=None, hours=1):
        self.database, self.name, self.states = database, next(NAMES), states
        self.now = hour(hours * len(states))
        queue(database, request or self.name, cluster=self.name)
        with database.read() as connection:
            self.id = read_head(connection, self.name).cluster_id
        before = {}
        for revision, state in enumerate(states, 1):
            after = {(record.kind, record.name): record for record in state}
            keys = [key for key in before | after if before.get(key) != after.get(key)]
            rows = [(before.get(key), after.get(key)) for key in keys]
            plan = Plan(
                revision,
                counters=Counters(),
                rows=rows,
                events=[Event("changed", *key, after.get(key)) for key in keys],
                specs={new.spec: SPECS[new.spec] for _, new in rows if isinstance(new, Pod)},
                outcomes={},
                pack_at=None,
                wake_at=None,
            )
            commit_plan(
                database, self.id, Batch(hour(hours * (revision - 1)), (), None), plan, Effort("test")
            )
            before = after

    def spend(self, by="namespace", since=None, until=None, **filters):
        period = {name: hour(at) for name, at in (("since", since), ("until", until)) if at is not None}
        with self.database.read() as connection:
            view = open_view(connection, self.name, filters=Filters(**period, **filters))
            spend = sum_spend([view], by.split(","), self.now, quote)
        assert sum(Decimal(str(line["cost"])) for line in spend["lines"]) == Decimal(str(spend["total"]))
        return spend

    def costs(self, *arguments, **options):
        return costs(self.spend(*arguments, **options))


def costs(spend):
    return {
        line["name"] if line["kind"] == "group" else f"({line['kind']})": line["cost"]
        for line in spend["lines"]
    }

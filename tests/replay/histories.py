"""Histories made by the workers' own steps, one at a time."""

import random

from ledger.audit import nodes, pods, sandboxes
from ledger.audit.paging import Key, open_view
from ledger.audit.status import read_status
from scheduler.config import Config
from tasks import intake
from tasks.deciding import decide_once
from tasks.maintenance.verifying import breaches
from tasks.packing import pack_once
from tasks.replay.replaying import replay
from tests import builders, generated
from tests.ledger.helpers import execute
from tests.sandboxes.harness import pool, sandbox
from tests.worker.test_tasks import head, unconsumed_runtime

_WITHDRAWN = "withdrawn"  # a profile that the workers lack
LISTS = (
    nodes.list_nodes,
    nodes.list_packings,
    pods.list_placements,
    pods.list_allocations,
    pods.list_pending,
    sandboxes.list_sandboxes,
    sandboxes.list_pools,
)


class History:
    def __init__(self, database, cluster="c", config=None):
        self.database, self.cluster, self.config = database, cluster, config or Config()
        self.worker = self.new_worker()

    def new_worker(self):
        worker = unconsumed_runtime(self.database)
        worker.config = self.config
        return worker

    @property
    def head(self):
        return head(self.database, self.cluster)

    @property
    def revision(self):
        return self.head.version.revision

    def queue(self, *manifests, delete=(), key=None):
        known_to_the_api = Config({_WITHDRAWN: None, **self.config.profiles})
        changes = builders.changes(*manifests, delete=delete, config=known_to_the_api)
        return intake.accept(self.worker, self.cluster, changes, body_digest="", idempotency_key=key).id

    def decide(self, worker=None):
        decide_once(worker or self.worker, self.head.cluster_id)

    def propose(self, worker=None):
        if self.head.pack_at:
            execute(self.database, f"UPDATE clusters SET pack_at = created_at WHERE name = '{self.cluster}'")
            pack_once(worker or self.worker, self.head.cluster_id)

    def send(self, *manifests, **options):
        """One request, and its packing."""
        request = self.queue(*manifests, **options)
        self.decide()
        while self.head.pack_at:
            self.propose()
            self.decide()
        return request

    def replay(self, batch=None):
        return replay(self.database, self.cluster, Config(), batch)

    def assert_sound(self):
        report = self.replay()
        assert report["differences"] == [], report["differences"]
        assert report["batches"] == self.revision - report["oldest_revision"]
        assert (found := breaches(self.database, self.cluster, self.config)) == [], found
        return report

    def present(self):
        """Every list of what is there now, and the metrics."""
        with self.database.read() as connection:
            view, status = open_view(connection, self.cluster), read_status(connection, None)
            for each in (figures for cluster in status["clusters"] for figures in cluster["pools"]):
                # Here they follow the clock. The list of pools has them as of the last batch.
                del each["idle_pod_hours"], each["idle_cost"]
            return [each(view, Key(), 1000).items for each in LISTS], status | {"queues": None}


def small_history(database, cluster="c"):
    """Six batches that leave open and closed rows in every table."""
    history = History(database, cluster)
    kind = builders.instance_type("t", 2, "8Gi", 1)
    history.send(builders.node("a"), kind, pool(buffer=(1, 1), size=(0, 3)), sandbox("job", 2))
    history.send(builders.pods("p", 5))
    history.send(builders.pod("p-0", "500m"), sandbox("job", 1), delete=["Pod/p-1"])
    history.send(builders.pod("q", "250m"))
    history.send(builders.pod("r", "250m"))
    return history


def random_step(history, workers, chance: random.Random):
    """Requests, a proposal or a batch. Any worker may take it, with a state that is current, old or none."""
    if chance.random() < 0.1:
        workers[chance.randrange(len(workers))] = history.new_worker()
    for _ in range(chance.choice([0, 1, 1, 2, 3])):
        manifests, gone = _random_request(chance)
        history.queue(manifests, delete=gone)
    history.decide(chance.choice(workers))
    if chance.random() < 0.6:
        history.propose(chance.choice(workers))


def doomed_request():
    """The engine refuses it for its profile, after it has deleted a pod and a node."""
    return [builders.settings(profile=_WITHDRAWN)], ["Pod/p0", "Node/n1"]


def _random_request(chance):
    roll = chance.random()
    if roll < 0.3:
        return generated.random_pods(chance, chance.randint(1, 6), chance.choice("pq"), kinds=2), []
    if roll < 0.4:
        return generated.random_nodes(chance, 2), []
    if roll < 0.5:
        size = chance.randint(0, 5)
        return [pool(buffer=(min(size, 1), 2), size=(0, size), image=chance.choice(["a:1", "a:2"]))], []
    if roll < 0.65:
        return [sandbox(f"s{chance.randrange(3)}", chance.randint(0, 3))], []
    if roll < 0.72:
        kind = chance.choice(["Deployment", "StatefulSet"])
        return [builders.workload(kind, kind.lower(), chance.choice("12"), replicas=chance.randint(0, 3))], []
    if roll < 0.78:
        choices = {
            "profile": chance.choice(list(Config().profiles)),
            "packer": chance.choice(["cost", "classic"]),
        }
        return [builders.settings(**choices)], []
    if roll < 0.83:
        return doomed_request()
    names = [f"Pod/{prefix}{number}" for prefix in "pq" for number in range(4)]
    names += ["BatchSandbox/s0", "BatchSandbox/s1", "Node/n0", "Pool/warm", "Deployment/deployment"]
    return [], chance.sample(names, 3)


def random_start(database, cluster, chance):
    history = History(database, cluster)
    history.queue(generated.random_market(chance), generated.random_nodes(chance, 2))
    return history, [history.worker, history.new_worker()]

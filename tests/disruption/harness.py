"""A cluster on a simulated clock, with a cloud and kubelets that report back as real ones would."""

import heapq
from datetime import timedelta
from itertools import count

from msgspec.structs import replace

from models.batches import Changes, Reference
from models.disruption import Eviction, Move
from models.errors import InputError
from models.records import Node, Pod
from models.specs import digest
from scheduler.invariants import InvariantChecker
from tests.builders import (
    NOW,
    Bench,
    changes,
    instance_type,
    manifest,
    node_pool,
    selector,
    settings,
    workload,
)

KEEP = "karpenter.sh/do-not-disrupt"
MINUTE, HOUR = 60, 3600
BOOT, START, GRACE = 60, 20, 10
TYPES = [instance_type("small", 2, "8Gi", 1), instance_type("large", 16, "64Gi", 6)]
UNLIMITED = [{"nodes": "100%"}]


def pool(*, budgets=UNLIMITED, after="0s", **options):
    return node_pool(disruption={"consolidateAfter": after, "budgets": budgets}, **options)


def app(name="web", replicas=2, cpu="1", *, kind="Deployment", keep=None, **options):
    found = workload(kind, name, cpu, replicas=replicas, **options)
    if keep is not None:
        found["spec"]["template"]["metadata"]["annotations"] = {KEEP: keep}
    return found


def pod_budget(name="guard", app="web", namespace=None, **spec):
    spec = {"selector": selector(app=app)} | spec
    return manifest("policy/v1", "PodDisruptionBudget", name, namespace=namespace, spec=spec)


def own(kind, name, **spec):
    return manifest("podstow.io/v1", kind, name, spec=spec)


class Cloud(Bench):
    """Checks the invariants after every batch. What is in `stalled` is never reported."""

    def __init__(self, readiness, *manifests, **spec):
        super().__init__()
        self.spec = {"readiness": readiness, "consolidation": "Act", "evictionCost": 0.001} | spec
        self.stalled = set()  # of "arrive", "start" and "leave"
        self.log = []  # each event, with its time in seconds
        self.searches = 0
        self._specs = {}
        self.checker = InvariantChecker(self._specs, lambda resource: True)
        self._due, self._order, self._told = [], count(), set()
        self.configure()
        self.send(*manifests)

    @property
    def is_reported(self):
        return self.spec["readiness"] == "Reported"

    @property
    def seconds(self):
        return (self.now - NOW).total_seconds()

    def configure(self, **spec):
        self.spec = {key: value for key, value in (self.spec | spec).items() if value is not None}
        self.send(settings(**self.spec))

    def send(self, *manifests, delete=()):
        outcome = self.submit(*manifests, delete=delete, pack=False)
        assert outcome.status != "failed", outcome.error
        return outcome.result

    def decide(self, *requests, proposal=None):
        self.searches += bool(proposal and proposal.search)
        for each in requests:
            self._specs.update(each.specs)
        plan = super().decide(*requests, proposal=proposal)
        self._specs.update(plan.specs)
        assert plan.faults == []
        for event in plan.events:
            self.see(event)
            self.log.append((self.seconds, event))
        assert list(self.checker.end_batch()) == []
        if self.is_reported:
            self._react()
        return plan

    def see(self, event):
        assert list(self.checker.see(event)) == []

    def _react(self):
        nodes = self.state.all(Node)
        for node in nodes.values():
            if node.planned:
                self._later(BOOT, "arrive", node.name)
        for pod in self.pods():
            if pod.evicting:
                self._later(1, "leave", pod.name, pod.arrival, pod.evicting)
            elif pod.node and not nodes[pod.node].planned and not pod.ready:
                self._later(START, "start", pod.name, pod.arrival, pod.node)

    def _later(self, seconds, *happening):
        if happening not in self._told and happening[0] not in self.stalled:
            self._told.add(happening)
            heapq.heappush(self._due, (self.now + timedelta(seconds=seconds), next(self._order), happening))

    def _report(self, what, name, arrival=None, *details):
        self._told.remove((what, name) if arrival is None else (what, name, arrival, *details))
        if what == "arrive":
            node = self.state.all(Node).get(name)
            return node and Changes((replace(node, purchase=None, planned=False),))
        if (pod := self.pod(name)) is None or pod.arrival != arrival:
            return None
        if what == "end":
            return Changes((), (Reference("Pod", name),))
        spec = self.state.specs[pod.spec]
        if what == "start" and pod.node == details[0]:
            return Changes((replace(pod, ready=True),), specs={pod.spec: spec})
        if what == "leave" and pod.evicting and not spec.terminating:
            self._later(GRACE, "end", name, arrival)
            spec = replace(spec, terminating=True)
            return Changes((replace(pod, spec=digest(spec), bound=True),), specs={digest(spec): spec})
        return None

    def run(self, seconds, until=lambda: False):
        """Let so much time pass, or less if the condition comes true. Says whether it did."""
        end = self.now + timedelta(seconds=seconds)
        for _ in range(5000):
            if until():
                return True
            plan = self.plans[-1]
            times = filter(None, (plan.pack_at, plan.wake_at, self._due and self._due[0][0]))
            if (due := min(times, default=None)) is None or due > end:
                self.now = end
                return False
            self.now, reports = max(self.now, due), {}
            while self._due and self._due[0][0] <= self.now and self._due[0][2][1] not in reports:
                happening = heapq.heappop(self._due)[2]
                reports[happening[1]] = self._report(*happening)
            is_due = plan.pack_at and plan.pack_at <= self.now
            self.decide(*filter(None, reports.values()), proposal=self.propose() if is_due else None)
        raise AssertionError("the engine never came to rest")

    def run_to(self, event, seconds=10 * MINUTE):
        """Stop after the batch that has the next event of this type, and give that event."""
        seen = len(self.events(event))
        assert self.run(seconds, lambda: len(self.events(event)) > seen), f"no {event}"
        return self.events(event)[seen]

    def events(self, *types):
        return [event for _, event in self.log if event.type in types]

    def times(self, *types):
        return [time for time, event in self.log if event.type in types]

    def pods(self, prefix=""):
        found = sorted(self.state.all(Pod).items())
        return [pod for name, pod in found if name.partition("/")[2].startswith(prefix)]

    def moves(self, phase):
        return [move for _, move in sorted(self.state.all(Move).items()) if move.phase == phase]

    @property
    def nodes(self):
        return [node for _, node in sorted(self.state.all(Node).items()) if node.purchase]

    @property
    def fleet(self):
        return sorted(node.purchase.instance_type for node in self.nodes)

    @property
    def evicted(self):
        return self.events("pod.evicting", "pod.evicted")

    @property
    def obstacles(self):
        """What the last search said was in the way."""
        return {each.obstacle for each in self.events("consolidation.searched")[-1].record.blocked}

    def assert_at_rest(self):
        """No move is under way, no room is held, and no node is closed or paid for in vain."""
        assert self.moves("Moving") == []
        assert [each for each in self.state.all(Eviction).values() if each.phase != "Done"] == []
        assert [pod.name for pod in self.pods() if pod.evicting] == []
        assert [node.name for node in self.nodes if node.purchase.retiring] == []
        assert {node.name for node in self.nodes} <= {pod.node for pod in self.pods()}


def wasteful(readiness, *manifests, tenants=None, nodes=1, node_pool=None, **spec):
    """The tenants run on large nodes, and a small type that would hold them has just come on sale."""
    large, small = TYPES[1], TYPES[0]
    if tenants is None:
        tenants = [app()] if nodes == 1 else [app(f"web{each}", 1, host_ports=[80]) for each in range(nodes)]
    wanted = spec.pop("consolidation", "Act")
    cloud = Cloud(readiness, large, node_pool or pool(), *tenants, consolidation=None, **spec)
    cloud.run(2 * MINUTE)
    assert cloud.fleet == ["large"] * nodes
    cloud.configure(consolidation=wanted)
    cloud.send(small, *manifests)
    return cloud


def refusal(*manifests):
    """The message for manifests that cannot be read."""
    try:
        changes(*manifests)
    except InputError as error:
        return str(error)
    raise AssertionError("they were accepted")

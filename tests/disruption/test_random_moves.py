"""Random clusters that change while their pods move, with every decision checked and made twice."""

import random

import msgspec
import pytest

from models.batches import Batch, Request, Snapshot
from models.records import Node, Pod
from scheduler import engine
from scheduler.state import ClusterState
from tests import plain_rules
from tests.builders import HOST, ZONE, apart, instance_type, near, spread
from tests.disruption.harness import HOUR, Cloud, app, own, pod_budget, pool

TYPES = [instance_type(f"c{cpu}", cpu, f"{4 * cpu}Gi", round(cpu**0.9, 3)) for cpu in (2, 4, 8, 16)]


class Audited(Cloud):
    def reloaded(self):
        state = self.state
        stored = Snapshot(state.revision, state.counters, tuple(reversed(state.records())), state.specs)
        return ClusterState(msgspec.json.decode(msgspec.json.encode(stored), type=Snapshot))

    def propose(self):
        proposal = super().propose()
        assert engine.propose(self.reloaded(), self.now, self.config) == proposal
        return proposal

    def decide(self, *requests, proposal=None):
        numbered = tuple(Request(f"r{len(self.outcomes) + n}", each) for n, each in enumerate(requests))
        after_a_crash = engine.decide(self.reloaded(), Batch(self.now, numbered, proposal), self.config)
        plan = super().decide(*requests, proposal=proposal)
        assert (after_a_crash.events, after_a_crash.counters) == (plan.events, plan.counters)
        assert (after_a_crash.pack_at, after_a_crash.wake_at) == (plan.pack_at, plan.wake_at)
        return plan

    def see(self, event):
        records = self.checker.records.values()
        pods = [each for each in records if isinstance(each, Pod) and each.node]
        if event.type == "pod.placed":
            nodes = {each.name: each for each in records if isinstance(each, Node)}
            placed = [(self._specs[p.spec], nodes[p.node]) for p in pods if p.name != event.name]
            spec, node = self._specs[event.record.spec], nodes[event.record.node]
            assert plain_rules.reasons(spec, node, list(nodes.values()), placed) == []
            assert not node.is_closed
        elif event.type in ("pod.evicting", "pod.evicted"):
            assert not event.name.startswith("default/kept")
            if event.detail["reason"] != "Interruption":
                moves = [each for each in records if each.kind == "Move" and each.reason != "Interruption"]
                slow = {each.name for each in moves if each.phase == "Moving"}
                assert len({p.node for p in pods if p.evicting in slow} | {event.detail["node"]}) <= 2
        super().see(event)


def rules(rng, name):
    hard = [spread(ZONE, app=name), spread(HOST, 2, app=name), apart(HOST, app=name), apart(ZONE, app=name)]
    return rng.choice([{}, {}, {"host_ports": [80]}, near(ZONE, app="a0"), apart(HOST, app="a0"), *hard])


def nodes_in(zones, **options):
    return pool(zones=zones, budgets=[{"nodes": "2"}], limits={"cpu": 120}, **options)


@pytest.mark.parametrize("seed", range(3))
def test_moves_break_no_rule_survive_a_crash_at_any_step_and_come_to_an_end(readiness, seed):
    rng = random.Random(seed)
    apps = {
        name: {"cpu": rng.choice(["500m", "1", "2"]), "kind": rng.choice(["Deployment", "StatefulSet"])}
        | rules(rng, name)
        for name in ("a0", "a1", "a2")
    }
    guards = [pod_budget(name, name, minAvailable=rng.randint(0, 2)) for name in rng.sample(sorted(apps), 2)]
    workloads = [app(name, rng.randint(4, 9), **spec) for name, spec in apps.items()]
    cloud = Audited(readiness, TYPES[2:], nodes_in("abc"), guards, workloads, app("kept", 1, keep="true"))
    cloud.run(100)
    cloud.send(TYPES, nodes_in("abc", labels={"round": "first"}))
    for step in range(8):
        seen = len(cloud.events("move.started"))
        cloud.run(300, lambda seen=seen: len(cloud.events("move.started")) > seen)
        cloud.run(rng.choice([0, 30, 62, 75]))
        name, node = rng.choice(sorted(apps)), rng.choice(cloud.nodes).name
        scaled = app(name, rng.randint(1, 6), **apps[name])
        drifted = nodes_in("abc", labels={"round": str(step)})
        if rng.random() < 0.15:
            cloud.send(delete=[f"Node/{node}"])
        else:
            cloud.send(
                rng.choice([scaled, scaled, drifted, own("Interruption", node), own("LaunchFailure", node)])
            )
    cloud.run(120)
    cloud.send(delete=[f"Node/{each.name}" for each in cloud.nodes if each.purchase.interrupted])
    cloud.run(72 * HOUR)
    assert cloud.evicted
    assert cloud.times("move.started")[-1] < cloud.seconds - 24 * HOUR
    cloud.assert_at_rest()

"""Random histories. The harness checks the invariants after every batch."""

import random

import pytest

from models.batches import Batch, Request, Snapshot
from models.gangs import Gang, GangReservation
from scheduler import engine
from scheduler.state import ClusterState
from tests.builders import HOST, ZONE, apart, elastic_quota, instance_type, node, node_pool, pod
from tests.disruption.harness import HOUR, own
from tests.gangs.harness import Site, job, members, pod_group
from tests.gangs.test_over_time import claim, holds, pool


class Doubled(Site):
    """A worker that has just loaded the cluster must decide the same."""

    def decide(self, *requests, proposal=None):
        state = self.state
        fresh = ClusterState(
            Snapshot(state.revision, state.counters, tuple(state.records()[::-1]), state.specs)
        )
        numbered = tuple(Request(f"r{len(self.outcomes) + n}", each) for n, each in enumerate(requests))
        again = engine.decide(fresh, Batch(self.now, numbered, proposal), self.config)
        decided = super().decide(*requests, proposal=proposal)
        assert decided.events == again.events
        return decided


def happening(rng, site, step, present):
    name, cpu = f"x{step}x", rng.choice("1234")
    options = {"priority": rng.choice([0, 0, 5])}
    team = rng.choice(["default", "other"]) if site.state.quotas.least else "default"
    same, size, kind = rng.choice([None, None, ZONE, HOST]), rng.randint(2, 5), rng.randrange(9)
    if kind == 0:
        present.append([f"Job/{team}/{name}"])
        found = job(name, size, cpu, same=same, **options | rng.choice([{}, apart(HOST, app=name)]))
        found["metadata"]["namespace"] = team
        return [found], []
    if kind == 1:
        present.append(
            [f"PodGroup/{name}", *(f"Pod/{name}-{each}" for each in range(size)), f"Pod/{name}h-0"]
        )
        head = members(name, 1, prefix=f"{name}h", **options)
        return [
            pod_group(name, rng.randint(2, size + 1), same),
            members(name, size, cpu, **options),
            head,
        ], []
    if kind in (2, 3):
        present.append([f"Pod/{team}/{name}"])
        return [pod(name, cpu, namespace=team, **options)], []
    if kind == 4:
        present.append([f"BatchSandbox/{name}"])
        return [claim(name, rng.randint(1, 9), rng.choice(["true", "true", None]))], []
    if kind == 5 and (planned := [each for each in site.nodes if each.planned]):
        return [own("LaunchFailure", rng.choice(planned).name)], []
    if kind == 6 and site.nodes:
        return [], [f"Node/{rng.choice(site.nodes).name}"]
    return [], present.pop(rng.randrange(len(present))) if present else []


def live(seed):
    rng, present = random.Random(seed), []
    catalog = [
        instance_type("t", 4, "8Gi", 1),
        instance_type("u", 8, "16Gi", 2.5),
        node_pool(zones="ab", limits={"cpu": 20}),
    ]
    site = Doubled(
        [node(f"n{each}", zone=rng.choice("ab")) for each in range(rng.randrange(4))],
        catalog if seed % 4 else [],
        [elastic_quota("default", 16, rng.choice([None, 20])), elastic_quota("other", 4)] if seed % 2 else [],
        pool(8, buffer=rng.randrange(2)),
        readiness=rng.choice(["Assumed", "Reported"]),
        preemption=rng.choice(["Never", "LastResort", "First"]),
    )
    for step in range(20):
        applied, deleted = happening(rng, site, step, present)
        site.send(*applied, delete=deleted)
        site.run(rng.choice([0, 2, 30, 200]))
        for name in (each[0].partition("/")[2] for each in present if each[0].startswith("Batch")):
            assert len(set(holds(site, name))) == len(holds(site, name))
    site.run(HOUR)
    assert not site.held and not site.state.index.awaiting_packer
    assert all(pod.node or pod.waiting for pod in site.pods())
    site.send(delete=[each for group in present for each in group])
    site.run(HOUR)
    assert not site.state.all(Gang) and not site.state.all(GangReservation)
    assert len(site.pods()) <= 1 and len(site.nodes) <= 1


@pytest.mark.parametrize("seed", range(10))
def test_no_gang_is_ever_partial_and_nothing_is_left_over(seed):
    live(seed)

"""Random requests under random quotas. The harness checks the invariants after every batch."""

import random

import pytest

from models.batches import Snapshot
from models.quotas import ElasticQuota, QuotaStatus, ResourceQuota
from scheduler.placement.quotas import Allowance, Shares
from scheduler.state import ClusterState
from tests.builders import elastic_quota, node, node_pool, pod, resource_quota
from tests.quotas.harness import LARGE, SMALL, Teams, deployment


def random_request(rng, teams, number):
    namespace, cpu, least = rng.choice("abcd"), rng.choice("1123"), rng.randrange(8)
    options = {"priority": rng.choice([0, 0, 5])}
    present = [f"{each.kind}/{each.name}" for each in teams.state.records() if each.kind in _DELETED]
    return rng.choice(
        [
            {"apply": [deployment(namespace, rng.randrange(8), cpu, rng.choice("xy"), **options)]},
            {"apply": [deployment(namespace, rng.randrange(8), name="z")]},
            {"apply": [pod(f"p{number}", cpu, namespace=namespace, **options)]},
            {"apply": [node("full", "0"), pod(f"p{number}", namespace=namespace, on="full")]},
            {"apply": [elastic_quota(namespace, least, rng.choice([None, least, least + 3]))]},
            {"apply": [resource_quota({rng.choice(["pods", "cpu"]): least}, rng.choice("qr"), namespace)]},
            {"apply": [node(f"n{number}", "4")]},
            {"delete": rng.sample(present, min(2, len(present)))},
        ]
    )


_DELETED = ("Pod", "Node", "ElasticQuota", "ResourceQuota")


@pytest.mark.parametrize("seed", range(12))
def test_no_quota_is_passed_and_no_pod_is_held_back_in_vain(seed):
    rng = random.Random(seed)
    market = rng.choice([[], [SMALL, LARGE], [SMALL, node_pool(limits={"cpu": "8"})]])
    teams = Teams(
        *market,
        node("n", "6"),
        [elastic_quota(namespace, 4) for namespace in "abc"],
        readiness=("Assumed", "Reported")[seed % 2],
        preemption=("Never", "LastResort", "First")[seed % 3],
    )
    for number in range(30):
        request = random_request(rng, teams, number)
        teams.send(*request.get("apply", ()), delete=request.get("delete", ()))
        teams.run(rng.choice([0, 0, 100]))
        # One that is loaded afresh has sums that no sequence of changes can have spoilt.
        state = ClusterState(Snapshot(records=tuple(teams.state.records()), specs=teams.state.specs))
        for namespace, book in state.quotas.books.items():
            kept = teams.state.quotas.books[namespace]
            assert (+kept.charged, kept.held, kept.waiting) == (+book.charged, book.held, book.waiting)
            assert state.all(QuotaStatus)[namespace].waiting == book.waiting
        for each in teams.pods():
            spec = state.specs[each.spec]
            assert each.node or each.waiting
            if each.held_by:
                judge = Allowance(state, spec.namespace) if each.is_refused_by_quota else Shares(state)
                assert judge.refusal(spec)
        quotas = {*state.all(ElasticQuota), *state.all(ResourceQuota)}
        assert state.all(QuotaStatus).keys() == {name.partition("/")[0] for name in quotas}
    teams.run(600)
    evicted = len(teams.evicted)
    teams.run(3600)
    assert len(teams.evicted) == evicted

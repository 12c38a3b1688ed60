"""The campaign's load on the engine alone, which is a far quicker way to a batch that raises or loops."""

import random
from datetime import timedelta

import pytest

from bench.faults.load import bodies
from models.manifests import parse_changes
from tests.disruption.harness import Cloud

_MOST_SOLVES = 14


def play(seed, requests=30):
    """Some batches hold two requests, and some proposals come late. The cloud checks the invariants."""
    chance, load = random.Random(seed), bodies(random.Random(seed))
    cloud, late, sent = Cloud("Assumed", consolidation=None), None, 0

    def propose():
        cloud.now = max(cloud.now, cloud.plans[-1].pack_at)
        return cloud.propose()

    while sent < requests:
        batch = [next(load) for _ in range(chance.choice([1, 1, 2]))]
        sent += len(batch)
        cloud.decide(
            *(parse_changes([each], profiles=cloud.config.profiles) for each in batch), proposal=late
        )
        late = propose() if chance.random() < 0.3 and cloud.plans[-1].pack_at else None
        if late:
            continue
        solves = 0
        while (due := cloud.plans[-1].pack_at) and due <= cloud.now + timedelta(seconds=0.3):
            assert (solves := solves + 1) < _MOST_SOLVES, "the packer never settled"
            cloud.decide(proposal=propose())
        assert {each.status for each in cloud.outcomes.values()} == {"done"}
        cloud.now += timedelta(seconds=chance.choice([0.1, 1, 4]))


# In the second, preemption judges one node twice at the same cost, with other victims.
@pytest.mark.parametrize("seed", [1, 166])
def test_every_request_is_soon_done(seed):
    play(seed)

"""`podstow simulate --cluster`, on histories that are written to the ledger with times in the past."""

from datetime import UTC, datetime, timedelta

import pytest

from models.records import Node
from tests import builders as b
from tests.cli.commands import documents, podstow, podstow_json
from tests.ledger.recorder import Recorder
from tests.packing.test_repack import CATALOG, large, owned, with_metadata

OBSERVER = b.manifest(
    "podstow.io/v1", "Bridge", "default", spec={"schedulerNames": ["podstow"], "observe": True}
)


class Past(Recorder):
    """Begins ten hours ago."""

    def __init__(self, database):
        super().__init__(database, "trial")
        self.start = self.clock = datetime.now(UTC) - timedelta(hours=10)

    def now(self):
        return self.clock

    def record(self, plan):
        self.clock = max(self.clock, plan.pack_at or self.clock)

    def at(self, seconds, apply=(), delete=()):
        self.clock = self.start + timedelta(seconds=seconds)
        self.send(apply, delete)


@pytest.fixture
def past(database):
    return Past(database)


@pytest.fixture
def simulated(database_url):
    return lambda *more: podstow_json("simulate", "--cluster=trial", *more, PODSTOW_DATABASE_URL=database_url)


def replica(name, on=None):
    return owned(b.pod(name, on=on), "ReplicaSet", "web")


def pods_of(result):
    return sorted(stay["pod"] for stay in result["history"]["stays"])


def test_an_observed_cluster_is_set_beside_its_cost_and_evictions_are_not_demand(past, simulated, tmp_path):
    first, second = replica("first", "n1"), replica("second", "n2")
    past.at(0, [OBSERVER, large("n1"), large("n2"), first, second])
    # Karpenter empties a node. The pod's successor is reported while the pod is still ending.
    ending = with_metadata(second, deletionTimestamp="2026-01-01T00:00:00Z")
    past.at(3600, [ending, replica("third")])
    past.at(3605, [replica("third", "n1")])
    past.at(3630, delete=[second])
    past.at(7200, delete=[large("n2")])
    # These reports cross.
    past.at(9000, [replica("fourth", "n1")])
    past.at(9002, delete=[first])
    (catalog := tmp_path / "catalog.json").write_text(documents(*CATALOG))

    result = simulated("--since=7d", catalog)
    assert pods_of(result) == ["default/first", "default/second"]
    assert (result["actual_bill"], result["bill"]) == pytest.approx((60, 10), abs=0.2)
    assert [each["actual"] for each in result["samples"][11:13]] == [10, 5]
    later = simulated("--since=4h", catalog)
    assert pods_of(later) == ["default/fourth", "default/third"]
    assert (later["actual_bill"], later["bill"]) == pytest.approx((20, 4), abs=0.2)


def test_our_own_moves_are_not_demand(past, simulated):
    catalog = [b.instance_type("small", "2", "8Gi", 1), b.instance_type("large", "16", "64Gi", 7)]
    replicas = [replica(f"web-{number}") for number in range(16)]
    past.at(0, [*catalog, b.settings(consolidation="Act"), *replicas])
    past.at(3600, delete=replicas[2:])
    assert [node.purchase.instance_type for node in past.state.all(Node).values()] == ["small"]

    result = simulated("--consolidation=never")
    assert len(pods_of(result)) == 16 and result["evictions"] == 0
    assert result["bill"] == pytest.approx(70, abs=0.3) and 16 <= result["actual_bill"] < 17


def test_a_node_without_a_price_counts_in_neither_bill(past, simulated):
    past.at(0, [OBSERVER, *CATALOG, b.node("own"), large("n1"), replica("one", "own"), replica("two", "n1")])
    result = simulated()
    assert (result["actual_bill"], result["bill"]) == pytest.approx((50, 10), abs=0.2)
    assert any("own" in each and "neither bill" in each for each in result["warnings"])


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_an_unknown_cluster_or_a_future_start_is_refused(past, database_url):
    past.at(0, [OBSERVER])
    for options, said in (("--cluster=other", "no cluster named"), ("--since=2999-01-01", "in the past")):
        done = podstow("simulate", "--cluster=trial", options, code=2, PODSTOW_DATABASE_URL=database_url)
        assert said in done.stderr

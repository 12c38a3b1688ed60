from datetime import UTC, datetime, timedelta

import pytest

from ledger.queue.backlog import store_proposal
from ledger.queue.leases import Lease, unattended
from models.batches import Proposal
from tests.ledger.helpers import commit, execute, queue
from tests.servers import eventually

PAST = datetime(2020, 1, 1, tzinfo=UTC)
FUTURE = datetime.now(UTC) + timedelta(hours=1)


@pytest.fixture
def cluster(database):
    return queue(database, "r").cluster_id


def expire(database):
    execute(database, "UPDATE leases SET expires_at = '2020-01-01 00:00:00.000000'")


def test_a_lease_has_one_holder_until_it_is_let_go(database, cluster):
    first, second = Lease(database, cluster, "decide"), Lease(database, cluster, "decide")
    assert first.take()
    with first.kept():
        assert not second.take()
        assert unattended(database, "decide") == []
    assert unattended(database, "decide") == [cluster]
    assert second.take()


def test_an_expired_lease_is_taken_over_and_its_old_holder_cannot_free_it(database, cluster):
    frozen, successor = Lease(database, cluster, "decide"), Lease(database, cluster, "decide")
    assert frozen.take()
    with frozen.kept():
        expire(database)
        assert unattended(database, "decide") == [cluster]
        assert successor.take()
    assert not frozen.take()


def test_a_lease_is_renewed_while_its_holder_thinks(database, cluster, monkeypatch):
    monkeypatch.setattr(database, "renew_seconds", 0.01)
    lease = Lease(database, cluster, "decide")
    assert lease.take()
    with lease.kept():
        expire(database)
        eventually(lambda: unattended(database, "decide") == [])


def test_each_queue_has_its_own_lease(database, cluster):
    commit(database, cluster, 1, pack_at=PAST)
    assert Lease(database, cluster, "decide").take()
    assert Lease(database, cluster, "pack").take()


@pytest.mark.parametrize(
    ("times", "proposed", "due"),
    [
        pytest.param({}, False, [], id="an idle cluster"),
        pytest.param({"pack_at": FUTURE, "wake_at": FUTURE}, False, [], id="times yet to come"),
        pytest.param({"wake_at": PAST}, False, ["decide"], id="a wake that is due"),
        pytest.param({"pack_at": PAST}, False, ["pack"], id="a packing that is due"),
        pytest.param({"pack_at": PAST}, True, ["decide"], id="no second proposal while one is outstanding"),
    ],
)
def test_a_lease_is_given_only_for_work_that_is_due(database, cluster, times, proposed, due):
    commit(database, cluster, 1, requests=["r"], **times)
    if proposed:
        store_proposal(database, cluster, Proposal(1, "cost"), 0.0)
    assert [name for name in ("decide", "pack") if unattended(database, name)] == due
    assert [name for name in ("decide", "pack") if Lease(database, cluster, name).take()] == due

from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace
from sqlalchemy.exc import IntegrityError

from ledger.commits import Stale
from ledger.queue.backlog import read_backlog, store_proposal
from ledger.queue.requests import fail_request
from models.batches import Outcome, Proposal
from models.records import BatchSandbox, Node, Pod
from tests.ledger.helpers import SPEC_DIGEST, by_key, commit, query, queue, snapshot


@pytest.fixture
def cluster(database):
    return queue(database, "r").cluster_id


def test_a_stale_commit_is_refused_whole(database, cluster):
    commit(database, cluster, 1, [(None, Node("first"))])
    with pytest.raises(Stale):
        commit(database, cluster, 1, [(None, Node("second"))], requests=["r"])
    assert snapshot(database, cluster).records == (Node("first"),)
    assert query(database, "SELECT status FROM requests") == [("queued",)]


def test_of_racing_writers_exactly_one_commits(database, cluster):
    def race(number):
        try:
            commit(database, cluster, 1, [(None, Node(f"n{number}"))])
        except Stale:
            return None
        return Node(f"n{number}")

    with ThreadPoolExecutor(6) as pool:
        (winner,) = filter(None, pool.map(race, range(6)))
    assert snapshot(database, cluster).records == (winner,)


def test_a_request_that_has_failed_meanwhile_is_not_applied(database, cluster):
    queue(database, "other")
    fail_request(database, "r", "because")
    with pytest.raises(Stale):
        commit(database, cluster, 1, [(None, Node("n"))], requests=["r", "other"])
    assert snapshot(database, cluster).revision == 0


def test_a_request_that_a_batch_took_cannot_be_failed(database, cluster):
    commit(database, cluster, 1, requests=["r"])
    fail_request(database, "r", "too late")
    assert query(database, "SELECT status, error FROM requests") == [("done", None)]


def test_a_packing_request_is_finished_by_the_batch_that_takes_the_proposal(database, cluster):
    columns = "SELECT status, revision, finished_revision, finished_at IS NOT NULL FROM requests"
    commit(database, cluster, 1, requests=["r"], outcomes={"r": Outcome("packing")})
    assert query(database, columns) == [("packing", 1, None, False)]
    store_proposal(database, cluster, Proposal(1, "cost"), 0.5)
    commit(database, cluster, 2)
    assert read_backlog(database, cluster).proposal.pack_seconds == 0.5
    commit(database, cluster, 3, proposal=Proposal(1, "cost"), outcomes={"r": Outcome("done", {})})
    assert query(database, columns) == [("done", 1, 3, True)]
    assert read_backlog(database, cluster).proposal is None


@pytest.mark.parametrize(
    ("first", "second"),
    [
        pytest.param(
            Pod("default/p", SPEC_DIGEST, node="a"),
            Pod("default/p", SPEC_DIGEST, node="b"),
            id="one node a pod",
        ),
        pytest.param(
            BatchSandbox("default/a", pods=("default/p",)),
            BatchSandbox("default/b", pods=("default/p",)),
            id="one holder a pod",
        ),
    ],
)
def test_the_database_itself_keeps_the_rule(database, cluster, first, second):
    commit(database, cluster, 1, [(None, first)])
    with pytest.raises(IntegrityError):
        commit(database, cluster, 2, [(None, second)])
    assert snapshot(database, cluster).revision == 1
    commit(database, queue(database, "r2", cluster="another").cluster_id, 1, [(None, second)])


def test_a_pod_may_pass_between_sandboxes_within_a_batch(database, cluster):
    giver = BatchSandbox("default/a", pool="default/pool", pods=("default/p", "default/q"))
    taker = BatchSandbox("default/b", pool="default/pool", pods=("default/p",))
    commit(database, cluster, 1, [(None, giver)])
    commit(database, cluster, 2, [(None, taker), (giver, replace(giver, pods=("default/q",)))])
    assert query(
        database, "SELECT sandbox, pod, from_revision, until_revision FROM allocations ORDER BY 1, 2"
    ) == [
        ("default/a", "default/p", 1, 2),
        ("default/a", "default/q", 1, None),
        ("default/b", "default/p", 2, None),
    ]


@pytest.mark.parametrize("count", [1, 2, 501])
def test_few_rows_and_many_are_stored_and_replaced_alike(database, cluster, count):
    odd = {"note": 'NULL, "{a}" \\u0000 %s \u00e9'}
    first = [Node(f"n{number:03}", labels=odd, allocatable={"memory": 2**62 + 1}) for number in range(count)]
    second = [replace(each, unschedulable=True) for each in first]
    commit(database, cluster, 1, [(None, each) for each in first])
    commit(database, cluster, 2, list(zip(first, second, strict=True)))
    for revision, expected in ((1, first), (2, second)):
        assert by_key(snapshot(database, cluster, revision).records) == by_key(expected)
    assert query(database, "SELECT DISTINCT memory, price FROM nodes") == [(2**62 + 1, None)]


def test_the_placements_view_leaves_out_waiting_and_finished_pods(database, cluster):
    pods = [
        Pod("default/placed", SPEC_DIGEST, node="n"),
        Pod("default/waiting", SPEC_DIGEST),
        Pod("default/finished", SPEC_DIGEST, node="n", phase="Succeeded"),
    ]
    commit(database, cluster, 1, [(None, pod) for pod in pods])
    assert query(database, "SELECT cluster, pod, node, cpu, memory FROM placements") == [
        ("c", "default/placed", "n", 500, 2**40)
    ]

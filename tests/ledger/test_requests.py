from concurrent.futures import ThreadPoolExecutor

import pytest

from ledger.queue.backlog import MAX_BATCH_OBJECTS, MAX_BATCH_REQUESTS, read_backlog
from ledger.queue.requests import KeyReused
from models.batches import Changes, Reference
from models.records import Pod
from tests.ledger.helpers import SPEC, SPEC_DIGEST, commit, query, queue

WITH_POD = Changes(apply=(Pod("default/p", SPEC_DIGEST),), specs={SPEC_DIGEST: SPEC})


def test_a_key_finds_its_first_request_in_its_own_cluster(database):
    assert queue(database, "first", key="k").id == "first"
    assert queue(database, "again", key="k").id == "first"
    assert queue(database, "elsewhere", key="k", cluster="other").id == "elsewhere"


def test_a_key_with_another_body_is_refused_and_stores_nothing(database):
    queue(database, "first", key="k")
    with pytest.raises(KeyReused, match="first"):
        queue(database, "second", WITH_POD, key="k", body="another")
    assert query(database, "SELECT id FROM requests UNION ALL SELECT digest FROM specs") == [("first",)]


@pytest.mark.parametrize("changes", [Changes(), WITH_POD], ids=["one statement", "a transaction"])
def test_racing_first_requests_with_one_key_store_one(database, changes):
    with ThreadPoolExecutor(8) as pool:
        stored = set(pool.map(lambda number: queue(database, f"r{number}", changes, key="k"), range(8)))
    assert len(stored) == 1
    assert query(database, "SELECT count(*) FROM requests") == [(1,)]


def test_a_spec_is_stored_once_and_apart_from_its_requests(database):
    cluster = queue(database, "a", WITH_POD).cluster_id
    queue(database, "b", WITH_POD)
    assert query(database, "SELECT digest, cpu FROM specs") == [(SPEC_DIGEST, 500)]
    assert ["web" in each.changes_json for each in read_backlog(database, cluster).requests] == [False, False]


@pytest.mark.parametrize(
    ("sizes", "batches"),
    [
        pytest.param([1, MAX_BATCH_OBJECTS - 1, 1], [2, 1], id="a batch stops at the cap on objects"),
        pytest.param(
            [1, MAX_BATCH_OBJECTS + 1, 0], [1, 1, 1], id="an oversize request goes alone, in its turn"
        ),
        pytest.param([0] * (MAX_BATCH_REQUESTS + 1), [MAX_BATCH_REQUESTS, 1], id="the cap on requests"),
    ],
)
def test_batches_are_capped_and_in_order(database, sizes, batches):
    for number, size in enumerate(sizes):
        cluster = queue(database, str(number), Changes(delete=(Reference("Node", "n"),) * size)).cluster_id
    taken = []
    while ids := [request.id for request in read_backlog(database, cluster).requests]:
        taken.append(ids)
        commit(database, cluster, len(taken), requests=ids)
    assert [len(ids) for ids in taken] == batches
    assert [int(each) for ids in taken for each in ids] == list(range(len(sizes)))

from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace
from sqlalchemy import text

from ledger.db.database import to_json
from ledger.queue.backlog import MAX_BATCH_OBJECTS, MAX_BATCH_REQUESTS, read_backlog
from ledger.queue.requests import KeyReused
from models.batches import Changes, Reference
from models.records import Pod
from models.specs import PodSpec, digest
from models.storage import PersistentVolume
from tests import builders as b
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


def manifests(cpu):
    limited = {"name": "a", "image": "b", "resources": {"requests": {"cpu": cpu}, "limits": {"cpu": "2"}}}
    return b.changes(
        b.manifest("v1", "Pod", "a", spec={"containers": [limited]}),
        b.manifest("v1", "PersistentVolume", "v", spec={"capacity": {"storage": "1Gi"}}),
        b.manifest("policy/v1", "PodDisruptionBudget", "b", spec={"minAvailable": 1, "selector": {}}),
    )


def test_a_retry_is_known_though_version_1_read_less_of_it(database):
    spec = PodSpec(requests={"cpu": 1000}, scoring_cpu=1000, scoring_memory=200 * 2**20, images=("b",))
    as_read = Changes(
        apply=(Pod("default/a", digest(spec)), PersistentVolume("v")),
        warnings=("Skipped PodDisruptionBudget, a kind that is not read: b",),
        specs={digest(spec): spec},
    )
    queue(database, "first", as_read, key="k")
    with pytest.raises(KeyReused):  # this release stored it, so the limit and the budget are differences
        queue(database, "second", manifests("1"), key="k", body="more")

    unstamped = to_json(replace(as_read, specs={}))
    with database.write() as connection:
        connection.execute(text("UPDATE requests SET changes = :changes"), {"changes": unstamped})
    assert queue(database, "again", manifests("1"), key="k", body="more").id == "first"
    with pytest.raises(KeyReused):
        queue(database, "other", manifests("2"), key="k", body="another")

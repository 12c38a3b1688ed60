import http.client
import json
import resource
import sys
import time
from pathlib import Path

import pytest

from bench import dumps
from ledger.queue.requests import BacklogFull, NewRequest, fail_request, store_request
from models.batches import Changes
from models.errors import InputError
from models.manifests import Source, read_changes, request_body
from models.manifests.limits import DEFAULT_LIMITS, read_limits
from podstow import Client, Unavailable
from scheduler.config import Config
from tasks.queues import Queues
from tasks.runtime import Runtime
from tasks.signals import Signals
from tasks.submit import submit
from tests.api.manifests import pool
from tests.builders import node, workload
from tests.servers import RedisServer
from tests.services import ClusterClient, Service
from worker.app import make_app

case = pytest.param
SPARE_MEMORY_BYTES = 512 * 2**20
CPU_SECONDS = 30
LAUGHS = "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{level + 1}: &a{level + 1} [{', '.join([f'*a{level}'] * 10)}]\n" for level in range(30)
)
MANY = ",".join(['{"kind":"A"}'] * (DEFAULT_LIMITS.objects + 1))


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    """A service with the default limits, which the kernel stops if a refusal takes much memory or time."""
    if sys.platform != "linux":
        pytest.skip("another process can be capped only on Linux")
    with Service(tmp_path_factory.mktemp("capped")) as service:
        pid = service.processes[0].pid
        data_pages = int(Path(f"/proc/{pid}/statm").read_text().split()[5])
        most_bytes = data_pages * resource.getpagesize() + SPARE_MEMORY_BYTES
        resource.prlimit(pid, resource.RLIMIT_DATA, (most_bytes, most_bytes))
        resource.prlimit(pid, resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
        yield service


@pytest.mark.parametrize(
    ("body", "variable"),
    [
        case(f"[{MANY}]", "OBJECTS", id="objects in an array"),
        case(f'{{"kind": "PodList", "items": [{MANY}]}}', "OBJECTS", id="objects in a PodList"),
        case(f'{{"apply": [{MANY}]}}', "OBJECTS", id="objects in an envelope"),
        case(json.dumps(workload("Deployment", "d", replicas=2**31 - 1)), "REPLICAS", id="one workload"),
        case(json.dumps([pool(name, 600_000) for name in "ab"]), "REPLICAS", id="pools together"),
        case("[" * 10**6 + "]" * 10**6, "NESTING", id="nested JSON"),
        case('{"a":' * 10**6, "NESTING", id="nested JSON that never closes"),
        case("a: " + "[" * 10**6, "NESTING", id="nested flow YAML"),
        case("- " * 10**6, "NESTING", id="nested block YAML"),
        case(LAUGHS, "ALIAS_MIB", id="aliases of aliases"),
    ],
)
def test_a_body_past_a_default_limit_is_refused_within_the_caps(capped, body, variable):
    refused = ClusterClient(capped, "over").post_body(body)
    assert refused.status_code == 422, capped.log()
    assert f"PODSTOW_MAX_{variable}" in refused.json()["detail"]
    assert capped.items("/v1/clusters") == []


def test_a_length_past_the_default_limit_is_refused_before_the_body(capped):
    connection = http.client.HTTPConnection("127.0.0.1", capped.port, timeout=60)
    length = {"Content-Length": str(DEFAULT_LIMITS.size_bytes + 1)}
    connection.request("POST", "/v1/clusters/over/requests", headers=length)
    with connection.getresponse() as refused:
        assert refused.status == 413


def test_the_defaults_are_above_the_largest_cluster_s_dump_in_every_form():
    assert max(dumps.sizes_bytes().values()) < DEFAULT_LIMITS.size_bytes
    assert min(DEFAULT_LIMITS.objects, DEFAULT_LIMITS.replicas) > dumps.NODES + dumps.PODS


def test_what_submit_leaves_out_of_a_dump_changes_nothing():
    dump = Source("a.json", json.dumps([dumps.node(0), dumps.pod(0), workload("Job", "j")]).encode())
    sent = request_body([dump])
    assert b"SHOP_SETTING" in dump.data and b"SHOP_SETTING" not in sent
    assert read_changes([Source("a.json", sent)], profiles=()) == read_changes([dump], profiles=())


@pytest.mark.parametrize("value", ["0", "-1", "1Gi", "1.5", "201", "9" * 5000], ids=lambda text: text[:5])
def test_a_bad_setting_is_named(monkeypatch, value):
    monkeypatch.setenv("PODSTOW_MAX_NESTING", value)
    with pytest.raises(InputError, match="PODSTOW_MAX_NESTING: must be a whole number from 1 to 200"):
        read_limits()


def runtime_with(database, monkeypatch, variable, value):
    monkeypatch.setenv(f"PODSTOW_MAX_{variable}", str(value))
    return Runtime(database, Config(), Queues(make_app("memory://limits")), Signals())


def stored(database):
    with database.read_each() as connection:
        query = "SELECT status, idempotency_key, error FROM requests ORDER BY sequence"
        return connection.exec_driver_sql(query).all()


@pytest.mark.parametrize(
    ("variable", "value", "within", "past"),
    [
        case("BODY_MIB", 1, node("a"), node("a") | {"notes": "x" * 2**20}, id="size"),
        case("OBJECTS", 2, [node("a"), node("b")], [node(name) for name in "abc"], id="objects"),
        case("REPLICAS", 3, pool("a", 3), pool("a", 4), id="replicas"),
        case("NESTING", 3, node("a"), node("a") | {"notes": [[[1]]]}, id="nesting"),
        case("ALIAS_MIB", 1, "kind: &a A\nb: *a", f"kind: A\na: &a {'x' * 2**20}\nb: *a", id="aliases"),
    ],
)
def test_the_task_holds_to_a_limit_that_is_set(database, monkeypatch, variable, value, within, past):
    runtime = runtime_with(database, monkeypatch, variable, value)
    submit(runtime, "1", "c", within, None)
    submit(runtime, "2", "c", past, None)
    taken, refused = stored(database)
    assert (taken.status, refused.status) == ("queued", "failed")
    assert f"PODSTOW_MAX_{variable}" in refused.error


def test_the_task_records_a_request_past_the_backlog_and_leaves_its_key_free(database, monkeypatch):
    runtime = runtime_with(database, monkeypatch, "BACKLOG", 1)
    for message, key in (("1", "first"), ("2", "second"), ("2", "second"), ("3", "first")):
        submit(runtime, message, "c", node("a"), key)
    taken, refused = stored(database)
    assert taken == ("queued", "first", None)
    assert refused[:2] == ("failed", None)
    assert "second" in refused.error and "PODSTOW_MAX_BACKLOG" in refused.error


def test_the_backlog_counts_only_the_queued_requests_of_one_cluster(database):
    def store(name, cluster="c"):
        return store_request(database, NewRequest(name, cluster, "digest", changes=Changes()), backlog=2)

    store("a"), store("b")
    with pytest.raises(BacklogFull):
        store("c")
    assert store("d", "other").status == "queued"
    fail_request(database, "a", "ended")
    assert store("c").status == "queued"


def test_a_full_backlog_is_a_429_that_the_client_waits_out_and_explains(tmp_path, monkeypatch):
    monkeypatch.setenv("PODSTOW_MAX_BACKLOG", "1")
    with RedisServer() as redis, Service(tmp_path, redis_url=redis.url, workers=0) as service:
        cluster = ClusterClient(service, "c")
        first = cluster.post([node("a")], key="first")
        refused = cluster.post([node("b")], key="second")
        assert (first.status_code, refused.status_code, refused.headers["Retry-After"]) == (202, 429, "2")
        assert cluster.post([node("a")], key="first").json() == first.json()
        assert cluster.post([node("b")], dry_run=True).status_code == 200

        pauses = []
        with Client(service.url, cluster="c", retries=2) as client, monkeypatch.context() as patch:
            patch.setattr(time, "sleep", pauses.append)
            with pytest.raises(Unavailable, match="PODSTOW_MAX_BACKLOG") as error:
                client.submit(node("b"))
        assert len(pauses) == 2 and min(pauses) >= 2
        assert error.value.idempotency_key is None  # nothing can have been stored
        assert cluster.column("requests", "idempotency_key") == ["first"]

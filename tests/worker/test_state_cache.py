"""The estimate behind the cache's cap, against the memory that Python really allocates."""

import gc
import tracemalloc

import msgspec
import pytest

from ledger.store.history import read_head
from models.batches import Snapshot
from models.records import InstanceType
from scheduler.packing.market import Market
from scheduler.state import ClusterState
from tasks.registry import work
from tasks.states import estimated_bytes
from tests.builders import Bench, instance_type, node, node_pool, pod, pods
from tests.sandboxes.harness import pool
from tests.worker.helpers import send
from worker.app import connect
from worker.settings import load_settings

ZONES = ["a", "b", "c"]


def nodes(count, **options):
    return [node(f"node-{n}", "64", "256Gi", zone=ZONES[n % 3], **options) for n in range(count)]


def with_images():
    images = {f"registry.example/team/app-{n}@sha256:{n:064x}": 10**8 + n for n in range(50)}
    return nodes(100, images=images)


def distinct_pods():
    def labels(n):
        return {"app": f"app-{n // 10}", "statefulset.kubernetes.io/pod-name": f"pod-{n}"}

    return nodes(20) + [pod(f"pod-{n}", f"{100 + n}m", "1Gi", labels=labels(n)) for n in range(400)]


def large_templates():
    pools = [pool(f"pool-{n}", buffer=(0, 0)) for n in range(40)]
    for n, each in enumerate(pools):
        variables = [{"name": f"SETTING_{k}", "value": f"value-{n}-{k}"} for k in range(100)]
        each["spec"]["template"]["spec"]["containers"][0]["env"] = variables
    return pools


def catalog():
    labels = {f"example.com/trait-{n}": "some" for n in range(8)}
    types = [instance_type(f"type-{n}", str(1 + n), "8Gi", 0.1 + n, labels=labels) for n in range(100)]
    return [*types, *(node_pool(f"pool-{n}", zones=ZONES) for n in range(3))]


SHAPES = {
    "like pods": lambda: nodes(100) + pods("pod", 2000, "100m"),
    "distinct specs": distinct_pods,
    "node images": with_images,
    "templates": large_templates,
    "the market": catalog,
}


def snapshot_of(state):
    return Snapshot(
        revision=state.revision, counters=state.counters, records=tuple(state.records()), specs=state.specs
    )


def loaded(stored):
    """As a worker has it after a load and a batch."""
    state = ClusterState(msgspec.json.decode(stored, type=Snapshot))
    for resource in ("cpu", "memory", "pods"):
        state.table.column(resource)
    if state.all(InstanceType):
        Market.of(state)
    return state


@pytest.mark.parametrize("shape", SHAPES)
def test_the_estimate_is_within_a_factor_of_two_of_the_measured_memory(shape):
    bench = Bench()
    bench.send(SHAPES[shape](), pack=False)
    stored = msgspec.json.encode(snapshot_of(bench.state))
    del bench
    loaded(stored)  # what only the first load of a process allocates is not the state's
    gc.collect()
    tracemalloc.start()
    try:
        state = loaded(stored)
        gc.collect()
        measured, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 0.5 < estimated_bytes(state) / measured < 2


def test_the_setting_caps_the_cache_by_bytes_and_the_least_recently_used_goes(
    database, database_url, redis_url, monkeypatch
):
    for name, value in {"DATABASE_URL": database_url, "REDIS_URL": redis_url, "CACHE_MIB": "2"}.items():
        monkeypatch.setenv(f"PODSTOW_{name}", value)

    def head(cluster):
        with database.read() as connection:
            return read_head(connection, cluster)

    def lent(cluster):
        with runtime.decide_states.checkout(head(cluster)) as held:
            return held.state

    def decided(cluster, manifests):
        send(runtime, *manifests, cluster=cluster)
        work(runtime, "decide", head(cluster).cluster_id)
        return lent(cluster)

    with connect(load_settings()) as runtime:
        heavy, light = decided("heavy", with_images()), decided("light", nodes(100))
        assert lent("heavy") is heavy
        assert lent("light") is light
        decided("as heavy", with_images())
        assert lent("light") is light
        assert lent("heavy") is not heavy

"""Pods that wait cost other requests nothing, and no change that would help one is missed."""

import random
import sys
from dataclasses import replace as with_fields

import pytest
from msgspec.structs import replace

from bench.backlog import BACKLOGS, PROBES, setting
from models.batches import Snapshot
from models.records import Node, Pod
from models.specs import Spread
from scheduler.config import Config
from scheduler.framework.context import PlacementContext
from scheduler.framework.runtime import Framework
from scheduler.placement.filters.resources import NodeResourcesFit
from scheduler.placement.filters.spread import PodTopologySpread
from scheduler.placement.filters.spread_defaults import DefaultSpread
from scheduler.placement.profiles import DEFAULT
from scheduler.state import ClusterState
from tests.builders import (
    GPU,
    HOST,
    REQUIRED,
    ZONE,
    Bench,
    apart,
    changes,
    instance_type,
    manifest,
    node,
    node_pool,
    pod,
    pods,
    requirement,
    selector,
    service,
    taint,
)
from tests.generated import APPS, random_market, random_nodes, random_template
from tests.sandboxes.harness import pool, sandbox


def calls_and_events(bench, probe, number):
    """Calls are counted in place of time, which a test may not rest on."""
    bench.send(probe.before(number))
    request, calls = changes(probe.apply(number), delete=probe.deletions(number)), []
    sys.setprofile(lambda *_: calls.append(None))
    try:
        decided = bench.decide(request)
    finally:
        sys.setprofile(None)
    assert decided.pack_at is None
    return len(calls), [event.name for event in decided.events]


@pytest.mark.parametrize("name", BACKLOGS)
def test_a_small_request_neither_reads_nor_writes_a_hopeless_backlog(name):
    case = BACKLOGS[name]
    short, long = (Bench(setting(), case.residents) for _ in range(2))
    short.send(case.backlog(20))
    assert len(long.send(case.backlog(400))["unschedulable"]) == 400
    for what, probe in PROBES.items():
        (few, _), (many, written) = (calls_and_events(bench, probe, 0) for bench in (short, long))
        assert many < few + 100, what
        assert written and not [each for each in written if "waiting" in each], what


def swapping(kind, other, **fields):
    filters = tuple(other if isinstance(each, kind) else each for each in DEFAULT.filters)
    return Config({"default": with_fields(DEFAULT, filters=filters, **fields)})


IGNORING_GPUS = swapping(NodeResourcesFit, NodeResourcesFit(frozenset([GPU])))
SPREADING = swapping(PodTopologySpread, DefaultSpread((Spread(ZONE, 1, True),)), spreads_by_default=True)


def test_a_pod_takes_freed_room_although_the_node_lacks_a_resource_that_is_ignored():
    bench = Bench(node("a", 1), pod("first"), pod("second", more={GPU: 1}), config=IGNORING_GPUS)
    assert bench.pod("second").node is None
    bench.send(delete=["Pod/first"])
    assert bench.pod("second").node == "a"


def test_a_pod_is_told_its_new_reason_when_the_old_one_ends():
    bench = Bench(node("a", 1, taints=[taint("team")]), pod("big", 2))
    bench.send(node("a", 1))
    assert bench.pod("big").waiting.message == "0/1 nodes are available: 1 Insufficient cpu."


def test_the_pods_that_a_new_node_does_not_take_are_not_written_again():
    bench = Bench(node("a", 1), pods("p", 9))
    written = [event.name for event in bench.decide(changes(node("b", 2))).events]
    assert written == ["b", "default/p-1", "default/p-2"]


def test_a_pod_refused_for_a_limit_is_bought_for_once_a_node_gives_back_enough():
    types = [instance_type("small", 2, "8Gi", 1), instance_type("large", 4, "8Gi", 3)]
    bench = Bench(
        types, node_pool(limits={"cpu": 4}), pods("p", 2, 2, labels={"a": "p"}, **apart(HOST, a="p"))
    )
    bench.send(pod("big", 4))
    assert "default/big" not in [event.name for event in bench.decide(changes(delete=["Pod/p-0"])).events]
    bench.send(delete=["Pod/p-1"])
    assert bench.pod("big").node is not None


def test_a_sandbox_that_was_stored_without_its_full_pools_gets_room_that_frees():
    bench = Bench(node("a"), pool(size=(0, 1)), sandbox("first"), sandbox("second", ref="*"))
    told = bench.state.get("BatchSandbox", "default/second")
    assert told.waiting.full_pools == ("default/warm",)
    bench.state.put("sandbox.waiting", replace(told, waiting=replace(told.waiting, full_pools=())))
    bench.state.commit()
    bench.send(delete=["BatchSandbox/first"])
    assert bench.state.get("BatchSandbox", "default/second").pods


def random_templates(rng):
    templates = [random_template(rng, 0.25) for _ in range(6)]
    templates[0]["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    term = {
        "topologyKey": ZONE,
        "labelSelector": selector(app="web"),
        "namespaceSelector": selector(team="a"),
    }
    templates[1]["affinity"][rng.choice(["podAffinity", "podAntiAffinity"])] = {REQUIRED: [term]}
    return templates


def random_change(rng, state, templates, buying):
    """One change at a time, since another beside it could hide that it was missed."""
    some_pod, some_node = f"p{rng.randrange(30)}", f"n{rng.randrange(5)}"
    namespace, template = rng.choice(["default", "other"]), rng.choice(templates)
    zone = {"nodeSelectorTerms": [{"matchExpressions": [requirement(ZONE, "In", rng.choice("abc"))]}]}
    claim = {"volumeName": "disk", "accessModes": [rng.choice(["ReadWriteOnce", "ReadWriteOncePod"])]}
    other_node = random_nodes(rng, 1)[0]
    other_node["metadata"]["name"] = other_node["metadata"]["labels"][HOST] = some_node
    applied = [
        *([pod(some_pod, **template)] * 5),
        pod(some_pod, **template, on=some_node),
        pod(some_pod, **template) | {"status": {"phase": "Succeeded"}},
        *([other_node] * 3),
        manifest("v1", "Namespace", namespace, labels={"team": rng.choice("ab")}),
        manifest("v1", "PersistentVolume", "disk", spec={"nodeAffinity": {"required": zone}}),
        manifest(
            "v1", "PersistentVolumeClaim", "data", namespace=namespace, spec=claim, status={"phase": "Bound"}
        ),
        service("web", namespace=namespace, app=rng.choice(APPS)),
        *([node_pool("main", zones="abc", limits={"cpu": rng.choice([4, 12, 24])})] * buying),
    ]
    placed = [f"Pod/{name}" for name, each in sorted(state.all(Pod).items()) if each.node]
    deleted = [*placed, *(f"Node/{name}" for name in sorted(state.all(Node)))]
    if deleted and rng.random() < 0.3:
        return changes(delete=[rng.choice(deleted)])
    return changes(rng.choice(applied))


def reloaded(bench, change=lambda record: record):
    other, state = Bench(config=bench.config), bench.state
    records = tuple(map(change, reversed(state.records())))
    other.state = ClusterState(Snapshot(state.revision, state.counters, records, state.specs))
    other.outcomes = dict(bench.outcomes)
    return other


def sent_back(record):
    is_waiting = isinstance(record, Pod) and record.waiting
    return replace(record, waiting=replace(record.waiting, packing=True)) if is_waiting else record


def check_nothing_is_missed(seed, buying):
    rng = random.Random(seed)
    templates, config = random_templates(rng), rng.choice([Config(), Config(), IGNORING_GPUS, SPREADING])
    market = [*random_market(rng), node_pool("main", zones="abc", limits={"cpu": 12})] if buying else []
    market = list({(each["kind"], each["metadata"]["name"]): each for each in market}.values())
    crowd = [pod(f"p{number}", **rng.choice(templates)) for number in range(8 if buying else 25)]
    bench = Bench(market, random_nodes(rng, 2 if buying else 4), crowd, config=config)
    for _ in range(12 if buying else 40):
        request, fresh = random_change(rng, bench.state, templates, buying), reloaded(bench)
        assert bench.decide(request) == fresh.decide(request)
        bench.pack()
        state = reloaded(bench).state
        profile = config.profile("default")
        framework = Framework(PlacementContext(state), profile)
        for waiting, names in state.index.pending.items():
            filters = framework.filters(waiting)
            assert not filters.feasible()[0].any(), f"{names} wait, though a node would take them"
            assert filters.verdict().reasons.keys() <= {each.reason for each in profile.refusals(waiting)}
        if buying and state.index.pending:
            assert not reloaded(bench, sent_back).propose().nodes, "a node could be bought"


@pytest.mark.parametrize("seed", range(15))
def test_no_change_that_would_give_a_pod_a_node_is_missed(seed):
    check_nothing_is_missed(seed, buying=False)


@pytest.mark.parametrize("seed", range(20))
def test_no_change_that_would_let_a_node_be_bought_is_missed(seed):
    check_nothing_is_missed(seed, buying=True)

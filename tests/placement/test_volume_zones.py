"""Volumes choose the zone, and strand no pod that could have had one."""

import random
from collections import Counter
from itertools import permutations, product

import pytest

from models.records import Node, Pod
from models.storage import ATTACH_LIMIT, DEFAULT_CLASS
from scheduler.config import Config
from scheduler.disruption.repack.comparison import repack
from scheduler.simulation.running import Step, Terms, simulate
from tests import builders as b
from tests.builders import (
    ZONE,
    Bench,
    apart,
    instance_type,
    messages,
    near,
    node,
    node_pool,
    plan,
    pod,
    seats,
)
from tests.storage import DRIVER, claim, claim_spec, local_class, mounts, storage_class, volume

TYPE = instance_type("t", 4, "8Gi", 1)
DB = {"labels": {"app": "db"}} | apart(ZONE, app="db")


def disk(name, zone):
    return [volume(name, zone), claim(name, volumeName=name)]


def database(replicas, cpu="1", template=None, **options):
    templates = [{"metadata": {"name": "data"}, "spec": template or claim_spec()}]
    return b.workload(
        "StatefulSet", "db", cpu, replicas=replicas, spec={"volumeClaimTemplates": templates}, **options
    )


def zones(bench):
    nodes, pods = bench.state.all(Node), bench.state.all(Pod).values()
    return {each.name.partition("/")[2]: nodes[each.node].labels[ZONE] for each in pods if each.node}


ROOMS = {
    "bought": [TYPE, node_pool(zones="ab")],
    "classic": [TYPE, node_pool(zones="ab"), b.settings(packer="classic")],
    "running": [node("a", zone="a"), node("b", zone="b")],
    "the free pod's is bought": [node("a", zone="a"), TYPE, node_pool(zones="b")],
    "room for the free pod alone": [node("a", "1", zone="a"), TYPE, node_pool(zones="ab")],
}


@pytest.mark.parametrize("room", ROOMS)
def test_a_free_pod_leaves_the_only_zone_of_another(room):
    for pair in permutations([pod("db-0", **DB), pod("db-1", "2", **DB, **mounts("data"))]):
        bench = Bench(ROOMS[room], disk("data", "a"), *pair)
        assert zones(bench) == {"db-0": "b", "db-1": "a"}


def test_a_later_pod_leaves_the_zone_of_one_that_awaits_the_packer():
    bench = Bench(ROOMS["room for the free pod alone"], disk("data", "a"))
    bench.submit(pod("db-1", "2", **DB, **mounts("data")), pack=False)
    bench.send(pod("db-0", **DB))
    assert zones(bench) == {"db-0": "b", "db-1": "a"}


def test_a_pod_that_was_kept_off_a_node_takes_it_if_the_other_is_refused():
    pair = [pod("db-0", **DB), pod("db-1", "2", **DB, **mounts("data"))]
    bench = Bench(node("a", "1", zone="a"), TYPE, node_pool(zones="ab", limits={"cpu": 4}), disk("data", "a"))
    result = bench.send(pair)
    assert len(zones(bench)) == 1 and "another pending pod needs" not in str(messages(result))


def test_many_followers_go_with_their_leader_to_the_zone_of_one_volume():
    followers = b.pods("f", 200, "10m", **near(ZONE, app="lead"))
    pinned = pod("pinned", **near(ZONE, app="lead"), **mounts("data"))
    bench = Bench(ROOMS["bought"], disk("data", "b"), pod("lead", labels={"app": "lead"}), followers, pinned)
    assert Counter(zones(bench).values()) == {"b": 202}


def test_a_spread_leaves_room_for_a_volume():
    rules = {"labels": {"app": "db"}} | b.spread(ZONE, app="db")
    for room in ("bought", "running"):
        bench = Bench(
            ROOMS[room], disk("data", "a"), pod("db-0", **rules), pod("db-1", **rules, **mounts("data"))
        )
        assert zones(bench) == {"db-0": "b", "db-1": "a"}


def all_start(wishes, way):
    """The rules written out plainly: pods try in turn, and again while any of them gets in."""
    placed, waiting = [], list(zip(wishes, way, strict=True))

    def may(wish, zone):
        here = [other for other, where in placed if where == zone]
        if any(wish["apart"] == other["app"] or other["apart"] == wish["app"] for other in here):
            return False
        leads = wish["near"] == wish["app"] and all(other["app"] != wish["app"] for other, _ in placed)
        return wish["near"] is None or leads or any(other["app"] == wish["near"] for other in here)

    for _ in wishes:
        for entry in list(waiting):
            if may(*entry):
                placed.append(entry)
                waiting.remove(entry)
    return not waiting


def wishes_with_a_solution(rng):
    """By brute force over every zone for every pod."""
    while True:
        wishes = [
            {
                "name": f"p{number}",
                "app": rng.choice("xyz"),
                "near": rng.choice([None, None, None, *"xyz"]),
                "apart": rng.choice([None, None, *"xyz"]),
                "zones": rng.choice(["abc", "abc", "abc", "a", "a", "b", "c", "ab", "ac"]),
            }
            for number in range(rng.randint(3, 6))
        ]
        verdicts = [all_start(wishes, way) for way in product(*(each["zones"] for each in wishes))]
        if 0 < sum(verdicts) < len(verdicts) / 2:
            return wishes


def manifests_of(wish):
    name, allowed = wish["name"], wish["zones"]
    affinity = {}
    for rule, app in ((near, wish["near"]), (apart, wish["apart"])):
        affinity |= rule(ZONE, app=app)["affinity"] if app else {}
    storage = []
    if len(allowed) == 1:
        storage = disk(name, allowed)
    elif len(allowed) == 2:
        storage = [storage_class(allowed, zones=allowed), claim(name, storageClassName=allowed)]
    mounted = mounts(name) if storage else {}
    return [*storage, pod(name, "500m", labels={"app": wish["app"]}, affinity=affinity, **mounted)]


@pytest.mark.parametrize("seed", [*range(30), 268])
def test_all_pods_start_whenever_brute_force_finds_them_zones(seed):
    wishes = wishes_with_a_solution(random.Random(seed))
    market = [TYPE, node_pool(zones="abc"), b.settings(packer=("cost", "classic")[seed % 2])]
    running = [node(zone, zone=zone) for zone in "abc"]
    for room in (market, running, [*market, running[seed % 3]]):
        bench = Bench(room, *map(manifests_of, wishes))
        found = zones(bench)
        assert sorted(found) == [each["name"] for each in wishes], (wishes, room)
        assert all(found[each["name"]] in each["zones"] for each in wishes)
        way = [found[each["name"]] for each in wishes]
        assert any(
            all_start(*zip(*order, strict=True)) for order in permutations(zip(wishes, way, strict=True))
        )
        assert not any(each.faults for each in bench.plans)


def test_a_repack_and_a_simulation_strand_no_pod_either():
    labels = {"node.kubernetes.io/instance-type": "t"}
    nodes = [node(zone, zone=zone, labels=labels) for zone in "ab"]
    placed = [pod("db-0", on="b", **DB), pod("db-1", on="a", **DB, **mounts("data"))]
    fresh = repack(b.changes(TYPE, nodes, disk("data", "a"), placed), b.NOW, Config())
    assert (sorted(seats(fresh)), fresh["unschedulable"]) == (["db-0", "db-1"], [])

    pair = [pod("db-0", **DB), pod("db-1", **DB, **mounts("data"))]
    steps = [Step(0, b.changes(ROOMS["bought"], disk("data", "a"), pair)), Step(300, b.changes())]
    assert stays(steps) == [("default/db-0", "b"), ("default/db-1", "a")]


def stays(steps):
    history = simulate(steps, Terms(b.NOW), Config())["history"]
    zone_of = {each["name"]: each["zone"] for each in history["nodes"]}
    return sorted((each["pod"], zone_of[each["node"]]) for each in history["stays"])


def test_a_stateful_sets_templates_choose_its_zones_with_no_warning():
    bench = Bench(TYPE, node_pool(zones="abc"), storage_class(zones="bc"))
    result = bench.send(database(3, **apart(ZONE, app="db")))
    assert (sorted(zones(bench).values()), list(messages(result)), result["warnings"]) == (
        ["b", "c"],
        ["db-2"],
        [],
    )


def test_a_claim_that_names_no_class_gets_the_default_one():
    default = storage_class("usual", zones="b")
    default["metadata"]["annotations"] = {DEFAULT_CLASS: "true"}
    template = {key: value for key, value in claim_spec().items() if key != "storageClassName"}
    assert seats(plan(ROOMS["running"], database(1, template=template), default)) == {"db-0": "b"}
    classless = plan(ROOMS["running"], database(1, template=claim_spec(storageClassName="")), default)
    assert "a claim is unbound" in classless["warnings"][0]


def test_a_class_that_binds_at_once_still_keeps_a_pod_to_its_zones():
    at_once = storage_class(zones="b") | {"volumeBindingMode": "Immediate"}
    result = plan(ROOMS["running"], at_once, database(1))
    assert seats(result) == {"db-0": "b"} and "a claim is unbound" in result["warnings"][0]


def test_a_volume_stays_in_its_zone_until_its_claim_is_deleted():
    user = pod("p", **mounts("x"))
    bench = Bench(node("a", zone="a"), storage_class(), claim("x"), user)
    result = bench.send(node("b", zone="b"), claim("x"), user, delete=["Node/a"])
    assert "PersistentVolume's node affinity" in messages(result)["p"]
    bench.send(delete=["PersistentVolumeClaim/x"], pack=False)
    assert [each for each in bench.state.records() if each.kind == "PersistentVolume"] == []


def test_a_simulated_pod_comes_back_to_its_volume_though_another_zone_is_now_cheaper():
    def priced(a, in_b):
        offerings = [{"zone": "a", "price": a}, {"zone": "b", "price": in_b}]
        return instance_type("t", 4, "8Gi", offerings=offerings)

    steps = [
        Step(0, b.changes(priced(2, 1), storage_class(), database(1))),
        Step(300, b.changes(database(0))),
        Step(1500, b.changes(priced(1, 2), database(1))),
        Step(1800, b.changes()),
    ]
    assert stays(steps) == [("default/db-0", "b")] * 2


@pytest.mark.parametrize(("mode", "wanted"), [("ReadWriteMany", 2), ("ReadWriteOnce", 1)])
def test_replicas_that_share_a_new_volume_may_fill_many_nodes(mode, wanted):
    web = b.workload("Deployment", "web", "3", replicas=2, **mounts("x"))
    assert len(seats(plan(ROOMS["running"], storage_class(), claim("x", accessModes=[mode]), web))) == wanted
    assert len(seats(plan(ROOMS["bought"], storage_class(), claim("x", accessModes=[mode]), web))) == 2


def test_a_node_is_bought_once_a_volume_comes():
    bench = Bench(ROOMS["bought"], local_class(), database(1))
    assert bench.pod("db-0").waiting.refusal
    bench.send(volume("one", "b"))
    assert zones(bench) == {"db-0": "b"}


def test_the_packer_weighs_each_types_attach_limit_against_its_price():
    types = [
        instance_type(name, 16, "64Gi", price, labels={ATTACH_LIMIT + DRIVER: limit})
        for name, price, limit in (("few", 1, "2"), ("many", 2.5, "8"))
    ]
    result = plan(types, storage_class(), database(10, "100m"))
    assert sorted((each["instance_type"], len(each["nodes"][0]["pods"])) for each in result["packings"]) == [
        ("few", 2),
        ("many", 8),
    ]
    assert result["cost"]["hourly"] == 3.5

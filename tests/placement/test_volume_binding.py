"""Claims that wait for a consumer, and attach limits."""

import random
from collections import Counter

import pytest

from models.disruption import Eviction
from tests.builders import (
    ZONE,
    Bench,
    instance_type,
    manifest,
    messages,
    node,
    node_pool,
    plan,
    pod,
    seats,
    selector,
)
from tests.storage import DRIVER, STORAGE, attach_limit, claim, local_class, mounts, storage_class, volume

CLUSTER = [node("a", zone="a"), node("b", zone="b")]
BRIDGE = manifest("podstow.io/v1", "Bridge", "default", spec={"schedulerNames": ["default-scheduler"]})
NO_VOLUME = "didn't find available persistent volumes to bind"


def user(name, *claims, **options):
    claims = claims or (name,)
    return [*map(claim, claims), pod(name, "100m", **mounts(*claims), **options)]


def test_a_class_chooses_the_zone_of_a_running_node_and_of_a_bought_one():
    result = plan(CLUSTER, storage_class(zones=["b"]), user("p"))
    assert (seats(result), result["warnings"]) == ({"p": "b"}, [])
    bench = Bench(
        CLUSTER, storage_class(zones=["c"]), node_pool(zones="abc"), instance_type("t", 4, "8Gi", 1)
    )
    bench.send(user("p"))
    assert bench.state.get("Node", bench.pod("p").node).labels[ZONE] == "c"


def test_a_volume_serves_one_claim_and_a_waiting_pod_gets_the_next():
    bench = Bench(BRIDGE, CLUSTER, local_class(), volume("one", "b"))
    assert NO_VOLUME in messages(bench.send(user("p"), user("q")))["q"]
    assert NO_VOLUME in messages(bench.send(user("r")))["r"]
    bench.send(volume("two", "a"))
    assert [bench.pod(name).node for name in "pqr"] == ["b", "a", None]
    bench.send(delete=["Pod/p"])
    assert bench.pod("r").node == "b"


def test_a_pods_claims_need_a_volume_each_on_one_node():
    volumes = [volume("a1", "a"), volume("b1", "b"), volume("b2", "b")]
    assert seats(plan(CLUSTER, local_class(), volumes, user("p", "x", "y"))) == {"p": "b"}


@pytest.mark.parametrize(
    "unfit",
    [
        {"size": "1Mi"},
        {"storageClassName": "other"},
        {"volumeMode": "Block"},
        {"accessModes": ["ReadOnlyMany"]},
        {"volumeAttributesClassName": "fast"},
        {"claimRef": {"namespace": "default", "name": "other"}},
        {"claimRef": {"namespace": "default", "name": "p", "uid": "an-earlier-claim"}},
    ],
    ids=str,
)
def test_a_volume_must_suit_the_claim(unfit):
    volumes = [volume("unfit", "a", **unfit), volume("fit", "b")]
    assert seats(plan(CLUSTER, local_class(), volumes, user("p"))) == {"p": "b"}


def test_a_claim_that_is_settled_for_a_node_keeps_its_pods_there():
    chosen = claim("x", annotations={"volume.kubernetes.io/selected-node": "b"})
    assert seats(plan(CLUSTER, storage_class(), chosen, pod("p", **mounts("x")))) == {"p": "b"}
    shared = plan(CLUSTER, storage_class(), claim("x"), pod("p", **mounts("x")), pod("q", **mounts("x")))
    assert seats(shared) == {"p": "a", "q": "a"}


def test_a_pod_waits_for_the_driver_to_report_room():
    def room(size):
        topology = selector(**{ZONE: "b"})
        return manifest(
            STORAGE, "CSIStorageCapacity", "b", storageClassName="disks", nodeTopology=topology, capacity=size
        )

    driver = manifest(STORAGE, "CSIDriver", DRIVER, spec={"storageCapacity": True})
    bench = Bench(CLUSTER, storage_class(), driver, room("1Mi"))
    assert "2 node(s) did not have enough free storage" in messages(bench.send(user("p")))["p"]
    bench.send(room("1Gi"))
    assert bench.pod("p").node == "b"


def test_a_bridged_pod_is_told_each_fault_of_its_claim_and_loses_its_node_to_one():
    bench = Bench(BRIDGE, CLUSTER, pod("p", **mounts("x")))
    deleting = claim("x")
    deleting["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    assert '"x" not found' in bench.pod("p").waiting.verdict
    for change, said in [
        (claim("x"), "unbound immediate"),
        (storage_class(), None),
        (deleting, '"x" is being deleted'),
        (claim("x"), None),
        (claim("x", volumeName="gone") | {"status": {"phase": "Lost"}}, "non-existent persistentvolume"),
    ]:
        bench.send(change)
        assert said in bench.pod("p").waiting.verdict if said else bench.pod("p").node


def test_a_volume_counts_once_and_for_as_long_as_it_is_attached():
    spec = {"attacher": DRIVER, "nodeName": "a", "source": {"persistentVolumeName": "old"}}
    attached = manifest(STORAGE, "VolumeAttachment", "old", spec=spec)
    bench = Bench(CLUSTER[0], storage_class(), attach_limit("a", 2), volume("old", "c"), attached)
    result = bench.send(user("p"), pod("twin", **mounts("p")), user("q"))
    assert messages(result) == {"q": "0/1 nodes are available: 1 node(s) exceed max volume count."}
    bench.send(delete=["VolumeAttachment/old"])
    assert bench.pod("q").node == "a"
    assert bench.send(user("r"))["unschedulable"]
    bench.send(attach_limit("a", 3))
    assert bench.pod("r").node == "a"


def test_room_that_a_move_holds_takes_a_volume_slot():
    bench = Bench(CLUSTER, storage_class(), attach_limit("a", 1), attach_limit("b", 1), user("p", on="a"))
    spec = bench.state.specs[bench.pod("p").spec]
    held = Eviction(name="held", reason="Underutilized", move="m", node="a", target="b", spec=spec)
    bench.state.index.update(None, held)
    assert "2 node(s) exceed max volume count" in messages(bench.send(user("q")))["q"]


@pytest.mark.parametrize("seed", range(8))
def test_no_node_running_or_bought_goes_over_the_limit(seed):
    rng = random.Random(seed)
    limit = rng.randint(3, 6)
    counts = {f"p{number}": rng.randint(1, 3) for number in range(15)}
    users = [user(name, *(f"{name}-{each}" for each in range(count))) for name, count in counts.items()]
    market = [node_pool(), instance_type("t", 16, "64Gi", 1)]
    placed = seats(plan(CLUSTER[0], attach_limit("a", limit), storage_class(), market, *users))
    assert placed.keys() == counts.keys()
    assert max(Counter(placed[name] for name in counts for _ in range(counts[name])).values()) <= limit


def test_a_claim_for_a_static_volume_counts_under_that_volumes_driver():
    volumes = [volume(name, "a") for name in ("one", "two")]
    result = plan(CLUSTER[0], attach_limit("a", 1), local_class(), volumes, user("p"), user("q"))
    assert "exceed max volume count" in messages(result)["q"]


def test_a_volume_that_a_claim_names_is_not_free():
    taken = [volume("one", "a"), claim("owner", volumeName="one")]
    assert seats(plan(CLUSTER, local_class(), taken, volume("two", "b"), user("p"))) == {"p": "b"}

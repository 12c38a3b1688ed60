import math
from collections import Counter

from bench.workloads import Workload
from models.records import Pod
from tests.builders import (
    GPU,
    PREFERRED,
    Bench,
    messages,
    node,
    plan,
    pod,
    pods,
    requirement,
    seats,
    settings,
)

BINPACK = settings(profile="binpack")


def test_pods_that_arrive_in_a_bad_order_still_fill_the_fewest_nodes():
    wanted = pods("small", 3, "1", "1Gi") + pods("large", 3, "3", "3Gi")
    placed = seats(plan(BINPACK, [node(name) for name in "abcdef"], wanted))
    assert sorted(Counter(placed.values()).values()) == [2, 2, 2]


def test_a_node_in_use_is_filled_before_an_empty_one():
    assert seats(plan(BINPACK, node("a"), node("b"), pod("old", on="b"), pod("new"))) == {"new": "b"}


def test_a_plain_pod_does_not_strand_a_gpu():
    cluster = [node("a-gpu", "8", more={GPU: 2}), node("b-plain", "8")]
    assert len(seats(plan(BINPACK, cluster, pod("plain", "7"), pods("train", 2, "4", more={GPU: 1})))) == 3


def test_a_gpu_is_spared_for_a_later_batch_too():
    cluster = [node("a-gpu", "8", more={GPU: 2}), node("b-plain", "8"), pod("old", on="a-gpu", more={GPU: 1})]
    assert seats(plan(BINPACK, cluster, pod("plain", "7"))) == {"plain": "b-plain"}


def test_priority_comes_before_a_tight_packing():
    result = plan(BINPACK, node("a"), pod("fills-it", "4"), pod("urgent", "1", priority=1))
    assert (list(seats(result)), list(messages(result))) == (["urgent"], ["fills-it"])


def test_what_a_pod_prefers_outweighs_packing():
    liking = {
        "nodeAffinity": {
            PREFERRED: [{"weight": 1, "preference": {"matchExpressions": [requirement("ssd", "Exists")]}}]
        }
    }
    cluster = [node("a"), pod("old", on="a"), node("b", labels={"ssd": ""})]
    assert seats(plan(BINPACK, cluster, pod("new", affinity=liking))) == {"new": "b"}


def placed_with_binpack(workload):
    bench = Bench()
    workload.check(bench.send(workload.items, BINPACK))
    return [(each.node, bench.state.specs[each.spec].requests) for each in bench.state.all(Pod).values()]


def test_every_gpu_of_the_openb_trace_is_put_to_use():
    outcomes = placed_with_binpack(Workload.named("place-openb"))
    assert sum(requests.get(GPU, 0) for at, requests in outcomes if at) == 6212
    assert all(at for at, requests in outcomes if GPU not in requests)


def test_pods_of_all_sizes_take_few_more_nodes_than_their_sum():
    outcomes = placed_with_binpack(Workload.named("place-unique", 3000, seed=7))
    sizes = {"cpu": 32_000, "memory": 128 * 2**30}
    needed = max(
        math.ceil(sum(requests[name] for _, requests in outcomes) / size) for name, size in sizes.items()
    )
    assert len({at for at, _ in outcomes}) <= 1.05 * needed

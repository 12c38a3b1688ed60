"""Every rule holds on new nodes, whichever packer buys them."""

from collections import Counter

import pytest

from tests.builders import (
    HOST,
    ZONE,
    Bench,
    apart,
    daemon_set,
    instance_type,
    messages,
    near,
    node,
    node_pool,
    plan,
    pod,
    pods,
    requirement,
    seats,
    settings,
    spread,
    taint,
)

TYPES = [instance_type("small", 2, "8Gi", 1), instance_type("large", 8, "32Gi", 3, labels={"disk": "ssd"})]
WEB = {"app": "web"}


@pytest.fixture(params=["classic", "cost"])
def packer(request):
    return request.param


@pytest.fixture
def buy(packer):
    def run(*manifests, **spec):
        bench = Bench(settings(packer=packer, **spec), TYPES)
        result = bench.send(*manifests)
        assert [fault for decided in bench.plans for fault in decided.faults] == []
        return result

    return run


def labels_of(result):
    return {
        name.partition("/")[2]: each["labels"]
        for p in result["packings"]
        for each in p["nodes"]
        for name in each["pods"]
    }


def test_a_new_node_carries_the_well_known_labels(buy):
    result = buy(node_pool("main", zones=["z"], labels={"team": "a"}), pod("p", nodeSelector={"disk": "ssd"}))
    assert labels_of(result)["p"] == {
        HOST: seats(result)["p"],
        ZONE: "z",
        "disk": "ssd",
        "team": "a",
        "kubernetes.io/os": "linux",
        "node.kubernetes.io/instance-type": "large",
        "karpenter.sh/nodepool": "main",
        "karpenter.sh/capacity-type": "on-demand",
        "karpenter.sh/registered": "true",
        "karpenter.sh/initialized": "true",
        "beta.kubernetes.io/os": "linux",
        "beta.kubernetes.io/instance-type": "large",
        "failure-domain.beta.kubernetes.io/zone": "z",
        "topology.ebs.csi.aws.com/zone": "z",
        "topology.disk.csi.azure.com/zone": "z",
        "topology.gke.io/zone": "z",
    }


def test_a_pool_that_allows_several_values_gives_each_pod_the_one_it_asks_for(buy):
    pool = node_pool(requirements=[requirement("team", "In", "a", "b")])
    result = buy(pool, [pod(team, nodeSelector={"team": team}) for team in "abc"])
    assert {name: labels["team"] for name, labels in labels_of(result).items()} == {"a": "a", "b": "b"}
    assert messages(result)["c"].endswith("NodePool default offers nothing that meets team In [c].")


def test_pool_taints_must_be_tolerated(buy):
    result = buy(
        node_pool(taints=[taint("gpu")]),
        pod("plain"),
        pod("keen", tolerations=[{"key": "gpu", "operator": "Exists"}]),
    )
    assert list(seats(result)) == ["keen"]
    assert messages(result)["plain"].endswith("it does not tolerate gpu:NoSchedule of NodePool default.")


def test_a_pool_that_admits_nothing_names_the_requirement(buy):
    result = buy(node_pool(requirements=[requirement("kubernetes.io/arch", "In", "arm64")]), pod("p"))
    assert messages(result)["p"].endswith("none is left after kubernetes.io/arch In [arm64].")


def test_a_heavier_pool_wins_even_when_it_is_dearer(buy):
    heavy = node_pool("heavy", requirements=[requirement("disk", "Exists")], weight=10)
    assert [p["node_pool"] for p in buy(node_pool("light"), heavy, pod("p"))["packings"]] == ["heavy"]


@pytest.mark.parametrize(
    ("rule", "most"),
    [
        pytest.param({"host_ports": [80]}, 1, id="host port"),
        pytest.param(apart(HOST, **WEB), 1, id="anti-affinity"),
        pytest.param(spread(HOST, 2, **WEB), 2, id="spread by hostname"),
        pytest.param({"groups": {"group": "g", "max-per-node": 3}}, 3, id="cap"),
        pytest.param({"groups": {"group": "g", "exclude": "g"}}, 1, id="exclude"),
    ],
)
def test_limits_on_one_node(buy, rule, most):
    placed = seats(buy(pods("p", 6, "100m", labels=WEB, **rule)))
    assert sorted(Counter(placed.values()).values()) == [most] * (6 // most)


def test_a_daemons_host_port_is_taken_only_where_it_runs(buy):
    result = buy(
        daemon_set("proxy", host_ports=[80], nodeSelector={"node.kubernetes.io/instance-type": "small"}),
        pod("p", host_ports=[80]),
    )
    assert [(p["instance_type"], p["instance_type_options"]) for p in result["packings"]] == [
        ("large", ["large"])
    ]


def test_zone_spread_counts_old_and_new_nodes_together(buy):
    old = [node("old", 2, zone="a"), *pods("old", 2, labels=WEB, on="old")]
    result = buy(node_pool(zones="abc"), old, pods("p", 7, labels=WEB, **spread(ZONE, **WEB)))
    assert Counter(labels[ZONE] for labels in labels_of(result).values()) == {"a": 1, "b": 3, "c": 3}


def test_zone_anti_affinity_runs_out_of_zones(buy):
    result = buy(node_pool(zones="ab"), pods("p", 3, labels=WEB, **apart(ZONE, **WEB)))
    assert sorted(labels[ZONE] for labels in labels_of(result).values()) == ["a", "b"]
    assert messages(result)["p-2"].endswith("the new node(s) didn't match pod anti-affinity rules.")


def test_zone_affinity_follows_a_pod_of_the_same_plan(buy):
    database = pod("db", 8, labels={"app": "db"}, nodeSelector={ZONE: "b"})
    result = buy(node_pool(zones="abc"), pod("client", **near(ZONE, app="db")), database)
    assert {name: labels[ZONE] for name, labels in labels_of(result).items()} == {"client": "b", "db": "b"}


@pytest.mark.parametrize(
    "rule", [near(HOST, app="db"), {"groups": {"require": "db"}}], ids=["affinity", "group"]
)
def test_a_pod_that_needs_company_is_packed_with_it(buy, rule):
    placed = seats(buy(pods("client", 3, 3, **rule), pod("db", labels={"app": "db"}, groups={"group": "db"})))
    assert set(placed) == {"db", "client-0", "client-1"}
    assert len(set(placed.values())) == 1


def test_a_pool_limit_counts_nodes_bought_earlier_and_favours_priority(packer):
    only_small = [requirement("disk", "DoesNotExist")]
    bench = Bench(
        settings(packer=packer), TYPES, node_pool(requirements=only_small, limits={"cpu": 5}), pod("first", 2)
    )
    result = bench.send(pod("low", 2), pod("high", 2, priority=1))
    assert list(seats(result)) == ["high"]
    assert messages(result)["low"].endswith(
        "NodePool default limits cpu to 5, 1 is left and a node for it needs 2."
    )


def test_the_hourly_cap_includes_the_node_fee(buy):
    result = buy(pods("p", 3, 8), maxHourlyCost=7, nodeFee=0.5)
    assert result["cost"]["hourly"] == 7
    assert messages(result)["p-2"].endswith("maxHourlyCost is 7, 0 is left and a node for it costs 3.5.")


def test_a_pod_is_bought_for_although_one_that_would_join_it_cannot_be():
    follower = pod("follower", **near(HOST, app="db"))
    follower["spec"]["affinity"] |= apart(ZONE, app="db")["affinity"]
    result = plan(
        instance_type("t", 4, "8Gi", 1), node_pool(zones="ab"), pod("db", labels={"app": "db"}), follower
    )
    assert (list(seats(result)), list(messages(result))) == (["db"], ["follower"])

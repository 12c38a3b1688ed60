import pytest

from models.labels import BETA_ZONE
from scheduler.config import Config
from scheduler.framework.profile import Profile
from scheduler.placement.scores.classic import nodes, resources, spreading
from tests.builders import PREFERRED, manifest, node, plan, pod, pods, requirement, seats, service, settings
from tests.shared import vector_cases

SCORERS = {
    "LeastRequested": resources.LeastRequested,
    "BalancedResourceAllocation": resources.BalancedResourceAllocation,
    "SelectorSpread": spreading.SelectorSpread,
    "ServiceAntiAffinity": spreading.ServiceAntiAffinity,
    "ImageLocality": nodes.ImageLocality,
}


def totals(scorers, *manifests, name="default/new"):
    """Every node's total, with no filter in the way."""
    config = Config({"default": Profile(tuple(scorers), filters=())})
    scores = plan(*manifests, explain=True, config=config)["explanations"][name]["scores"]
    return {at: score["total"] for at, score in scores.items()}


def quantities(amounts):
    spelled = {"cpu_millis": ("cpu", "m"), "memory_bytes": ("memory", "")}
    return {spelled[key][0]: f"{amount}{spelled[key][1]}" for key, amount in amounts.items()}


def vector_pod(name, given):
    containers = [
        {
            "name": f"c{n}",
            "image": each.get("image", "app"),
            "resources": {"requests": quantities(each["requests"])},
        }
        for n, each in enumerate(given["containers"])
    ]
    # A manifest must have a container. One that asks for exactly nothing scores like none at all.
    nothing = {"name": "c", "image": "app", "resources": {"requests": {"cpu": 0, "memory": 0}}}
    spec = {"containers": containers or [nothing], "nodeName": given.get("node")}
    return manifest("v1", "Pod", name, namespace=given["namespace"], labels=given["labels"], spec=spec)


def vector_node(given):
    images = [{"names": each["names"], "sizeBytes": each["size_bytes"]} for each in given.get("images", [])]
    status = {"allocatable": {"pods": 110} | quantities(given.get("allocatable", {})), "images": images}
    return manifest("v1", "Node", given["name"], labels=given["labels"], status=status)


def vector_selector(name, given):
    kind, labels = given.get("kind", "Service"), given["selector"]
    spec = {"selector": {"matchLabels": labels} if kind == "ReplicaSet" else labels}
    if kind != "Service":
        template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "c", "image": "app"}]}}
        spec |= {"replicas": 0, "template": template}
    return manifest(
        "apps/v1" if kind == "ReplicaSet" else "v1", kind, name, namespace=given["namespace"], spec=spec
    )


@pytest.mark.parametrize("case", vector_cases("classic_scores.json"))
def test_upstream_tables(case):
    arguments = case.get("args", {})
    if case["scorer"] == "WeightedSum":
        scorers = [(SCORERS[name](), weight) for name, weight in arguments["weights"].items()]
    else:
        scorers = [(SCORERS[case["scorer"]](**arguments), 1)]
    found = totals(
        scorers,
        [vector_node(each) for each in case["nodes"]],
        [vector_pod(f"old-{n}", each) for n, each in enumerate(case["existing_pods"])],
        [vector_selector(f"s-{n}", each) for n, each in enumerate(case["services"] + case["controllers"])],
        vector_pod("new", case["pod"]),
        name=f"{case['pod']['namespace']}/new",
    )
    assert found == case["expected"]


@pytest.mark.parametrize(
    ("peers", "expected"),
    [
        pytest.param({"a1": 3, "b1": 4, "b2": 4}, 5, id="64-bit floats would give 4"),
        pytest.param({"a1": 1, "a2": 21, "b1": 25}, 3, id="exact fractions would give 4"),
    ],
)
def test_selector_spread_rounds_as_upstream(peers, expected):
    cluster = [node(name, labels={BETA_ZONE: name[0]}) for name in peers]
    placed = [
        each
        for name, count in peers.items()
        for each in pods(name, count, "0", on=name, labels={"app": "web"})
    ]
    new = pod("new", labels={"app": "web"})
    assert (
        totals([(spreading.SelectorSpread(), 1)], cluster, placed, service("web", app="web"), new)["a1"]
        == expected
    )


def test_balance_uses_upstreams_floats():
    scorers = [(resources.BalancedResourceAllocation(), 1)]
    assert totals(scorers, node("a", "10", "10"), pod("new", "8", "6")) == {"a": 7}


def test_node_affinity_is_a_share_of_the_best_weight():
    terms = [
        {"weight": w, "preference": {"matchExpressions": [requirement(key, "Exists")]}}
        for key, w in (("x", 2), ("y", 5))
    ]
    cluster = [node("a"), node("b", labels={"x": ""}), node("c", labels={"x": "", "y": ""})]
    new = pod("new", affinity={"nodeAffinity": {PREFERRED: terms}})
    assert totals([(nodes.NodeAffinity(), 1)], cluster, new) == {"a": 0, "b": 2, "c": 10}


@pytest.mark.parametrize(("presence", "expected"), [(True, {"a": 10, "b": 0}), (False, {"a": 0, "b": 10})])
def test_node_label(presence, expected):
    cluster = [node("a", labels={"ssd": ""}), node("b")]
    assert totals([(nodes.NodeLabel("ssd", presence), 1)], cluster, pod("new")) == expected


def test_ties_rotate_from_the_largest_name():
    result = plan(settings(profile="classic"), [node(name) for name in "abc"], pods("p", 4, "0", "0"))
    assert list(seats(result).values()) == ["c", "b", "a", "c"]

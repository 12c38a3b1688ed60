import pytest

from models.records import Pod
from scheduler.config import Config
from scheduler.disruption.repack.comparison import repack
from tests.builders import (
    NOW,
    Bench,
    changes,
    daemon_set,
    instance_type,
    limit_range,
    manifest,
    messages,
    node,
    plan,
    pod,
    pod_spec,
    runtime_class,
    seats,
    taint,
    workload,
)
from tests.input.samples import refusal

CATALOG = [
    instance_type(*each)
    for each in (("s", "2", "4Gi", 0.10), ("m", "4", "8Gi", 0.19), ("l", "8", "16Gi", 0.40))
]
ONE_CPU = limit_range(defaultRequest={"cpu": "1"})
KATA = runtime_class(
    "kata", {"cpu": "1"}, nodeSelector={"kata": "yes"}, tolerations=[{"key": "vm", "operator": "Exists"}]
)


def cpus(bench):
    return [bench.state.specs[each.spec].requests.get("cpu", 0) for each in bench.state.all(Pod).values()]


def pool(size, **options):
    capacity = dict.fromkeys(("bufferMin", "bufferMax", "poolMin", "poolMax"), size)
    spec = {"template": {"spec": pod_spec(None, **options)}, "capacitySpec": capacity}
    return manifest("sandbox.opensandbox.io/v1alpha1", "Pool", "warm", spec=spec)


@pytest.mark.parametrize(
    "three",
    [
        workload("Deployment", "web", None, replicas=3),
        workload("StatefulSet", "db", None, replicas=3),
        [pod(name, None) for name in "abc"],
    ],
    ids=["Deployment", "StatefulSet", "Pods"],
)
def test_three_silent_pods_get_the_default_request_and_so_one_medium_node(three):
    result = plan(CATALOG, three, ONE_CPU)
    assert [(each["instance_type"], each["node_quantity"]) for each in result["packings"]] == [("m", 1)]
    assert result["warnings"] == []


@pytest.mark.parametrize(
    ("item", "sent", "millicores"),
    [
        pytest.param({"max": {"cpu": "3"}}, pod("p", None), 3000, id="max alone is requested"),
        pytest.param({"min": {"cpu": "200m"}}, pod("p", None), 200, id="min alone is requested"),
        pytest.param(
            {"default": {"cpu": "3"}}, pod("p", None, more={"cpu": "2"}), 2000, id="its own limit wins"
        ),
        pytest.param({"default": {"cpu": "3"}}, pod("p", "0"), 0, id="a stated zero stands"),
        pytest.param(
            {"default": {"cpu": "1"}},
            pod("p", containers=[{"name": "a"}, {"name": "b"}]),
            2000,
            id="each container",
        ),
        pytest.param(
            {"default": {"cpu": "3"}},
            pod("p", "1", initContainers=[{"name": "a"}]),
            3000,
            id="init containers",
        ),
        pytest.param(
            {"default": {"cpu": "3"}}, pod("p", None, namespace="other"), 0, id="only its namespace"
        ),
    ],
)
def test_defaults(item, sent, millicores):
    assert cpus(Bench(limit_range(**item), sent)) == [millicores]


@pytest.mark.parametrize(
    "sign",
    [
        {"metadata": {"uid": "1"}},
        {"metadata": {"creationTimestamp": "2030-01-01T00:00:00Z"}},
        {"status": {"phase": "Pending"}},
        {"spec": {"nodeName": "a"}},
    ],
)
def test_a_pod_that_an_api_server_has_admitted_is_left_as_it_is(sign):
    real = pod("p", None, runtimeClassName="kata", overhead={"cpu": "250m"})
    real |= {part: real.get(part, {}) | fields for part, fields in sign.items()}
    bench = Bench(node("a"), ONE_CPU, KATA, real)
    assert (cpus(bench), bench.pod("p").node) == ([250], "a")


def test_a_repack_admits_no_running_pod_again():
    nodes = [node(name, labels={"node.kubernetes.io/instance-type": "m"}) for name in "abc"]
    dump = changes(CATALOG, ONE_CPU, nodes, [pod(name, None, on=name) for name in "abc"])
    assert repack(dump, NOW, Config())["repack"]["afresh"] == 0.10


def test_a_runtime_class_adds_overhead_a_selector_and_tolerations():
    special = node("vm", "4", labels={"kata": "yes"}, taints=[taint("vm")])
    result = plan(
        node("plain", "64"), special, KATA, workload("Deployment", "web", replicas=3, runtimeClassName="kata")
    )
    assert (list(seats(result).values()), len(messages(result)), result["warnings"]) == (["vm", "vm"], 1, [])


def test_a_pools_pods_are_admitted():
    assert cpus(Bench(ONE_CPU, KATA, pool(1, runtimeClassName="kata"))) == [2000]


def test_overhead_that_a_manifest_states_counts_once():
    assert cpus(Bench(KATA, pod("p", "1", runtimeClassName="kata", overhead={"cpu": "1"}))) == [2000]


@pytest.mark.parametrize("sent", [pod("p", runtimeClassName="kata"), pool(1, runtimeClassName="kata")])
def test_a_missing_runtime_class_is_named(sent):
    (warning,) = plan(node("a"), sent)["warnings"]
    assert "there is no RuntimeClass kata" in warning


def test_a_daemon_set_is_charged_what_admission_gives_it():
    assert plan(CATALOG, ONE_CPU, daemon_set("agent", None), pod("p", "2"))["cost"]["hourly"] == 0.19


@pytest.mark.parametrize(
    ("rule", "options", "cause"),
    [
        (limit_range(min={"cpu": "2"}), {}, "each container to a cpu request of at least 2"),
        (limit_range(type="Pod", max={"memory": "1Gi"}), {}, "each pod to a memory limit of at most 1Gi"),
        (limit_range(default={"cpu": "500m"}), {}, "default limit of 500m"),
        (limit_range(maxLimitRequestRatio={"cpu": "1.5"}), {"more": {"cpu": "2"}}, "at most 1.5 times"),
        (KATA, {"runtimeClassName": "kata", "nodeSelector": {"kata": "no"}}, "differ on kata"),
    ],
)
def test_a_refused_pod_waits_and_buys_nothing_until_the_rule_goes(rule, options, cause):
    bench = Bench(CATALOG, rule)
    result = bench.send(workload("Deployment", "web", **options))
    (message,) = messages(result).values()
    assert cause in message and result["packings"] == []
    assert bench.send(node("a", labels={"kata": "no"}))["placements"] == []
    assert list(seats(bench.send(delete=[f"{rule['kind']}/{rule['metadata']['name']}"])).values()) == ["a"]


def test_a_new_limit_range_changes_only_new_pods():
    bench = Bench(node("a"), workload("Deployment", "web", None, replicas=1))
    bench.send(ONE_CPU, workload("Deployment", "web", None, replicas=2))
    assert cpus(bench) == [0, 1000]


@pytest.mark.parametrize(
    ("operator", "value", "fits"),
    [
        ("Gt", "951", True),
        ("Gt", "950", False),
        ("Lt", "99", True),
        ("Lt", "950", False),
        ("Gt", "high", False),
        ("Gt", "0999", False),
    ],
)
def test_a_toleration_compares_the_taints_value_with_its_own(operator, value, fits):
    tolerant = pod("p", tolerations=[{"key": "sla", "operator": operator, "value": "950"}])
    assert bool(seats(plan(node("a", taints=[taint("sla", value=value)]), tolerant))) == fits


@pytest.mark.parametrize(
    ("sent", "field"),
    [
        (pod("p", tolerations=[{"key": "sla", "operator": "Gt", "value": "high"}]), "tolerations[0].value"),
        (limit_range(type="container"), "did you mean Container?"),
        (limit_range(min={"cpu": "2"}, max={"cpu": "1"}), "limits[0].min.cpu"),
    ],
)
def test_bad_input_names_its_field(sent, field):
    assert field in refusal(changes, sent)

from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction
from math import ceil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from models.manifests import fails_strict
from models.manifests.quantities import thousandths
from models.specs import Groups, HostPort, NodeTerm, PodTerm, Requirement, Spread, Toleration, digest
from tests.input.samples import (
    MI,
    PREFERRED,
    REQUIRED,
    container,
    parse,
    pod,
    record,
    refusal,
    sidecar,
    spec_of,
)
from tests.shared import vector_cases

case = pytest.param
SUFFIXES = {
    "": 1,
    "m": Fraction(1, 1000),
    "n": Fraction(1, 10**9),
    "k": 1000,
    "Mi": MI,
    "e-2": Fraction(1, 100),
}


@settings(derandomize=True, deadline=None)
@given(st.decimals(0, 10**9, places=7), st.sampled_from(sorted(SUFFIXES)))
def test_a_quantity_is_its_exact_value_rounded_up(number, suffix):
    assert thousandths(f"{number:f}{suffix}") == ceil(Fraction(number) * SUFFIXES[suffix] * 1000)


@pytest.mark.parametrize(
    ("written", "amount"),
    [
        ("1E", 10**21),
        ("1E3", 10**6),
        (0.07, 70),
        (Decimal("1E+2"), 10**5),
        ("9Ei", (2**63 - 1) * 1000),
        ("-0", 0),
    ],
)
def test_quantity_forms(written, amount):
    assert thousandths(written) == amount


@pytest.mark.parametrize(
    "written",
    [
        "",
        ".",
        "1K",
        "1ki",
        "1GB",
        "1 Gi",
        "1e3m",
        "1e1.5",
        "-1",
        "1e999999999",
        "10E",
        True,
        float("nan"),
        2**70,
        [],
    ],
)
def test_a_bad_quantity_is_refused_with_its_place(written):
    message = refusal(parse, pod(containers=[container(memory=written)]))
    assert message.startswith("request: Pod default/a: spec.containers[0].resources.requests.memory: ")


@pytest.mark.parametrize(
    ("spec", "requests"),
    [
        case({"containers": [container({"cpu": 2})]}, {"cpu": 2000}, id="a limit stands in for a request"),
        case({"containers": [container({"cpu": 2}, cpu=0)]}, {}, id="an explicit 0 stays"),
        case({"containers": [container(memory="400m")] * 2}, {"memory": 1}, id="only the total is rounded"),
        case(
            {
                "initContainers": [sidecar(cpu="100m"), container(cpu="500m"), sidecar(cpu="200m")],
                "containers": [container(cpu="250m")],
                "overhead": {"cpu": "10m"},
            },
            {"cpu": 610},
            id="an init container runs beside the sidecars before it",
        ),
        case(
            {"containers": [container(cpu=1, memory=5)], "resources": {"requests": {"cpu": 3}}},
            {"cpu": 3000, "memory": 5},
            id="a pod-level request replaces only what it names",
        ),
        case(
            {"containers": [container(cpu=1)], "resources": {"limits": {"cpu": 3, "memory": 7}}},
            {"cpu": 1000, "memory": 7},
            id="a pod-level limit fills what no container requests",
        ),
    ],
)
def test_effective_request(spec, requests):
    assert spec_of(pod(**spec)).requests == requests


def test_scoring_defaults_apply_to_each_container_and_resource():
    spec = spec_of(pod(containers=[container(cpu=0), container(memory="1Mi")]))
    assert (spec.scoring_cpu, spec.scoring_memory) == (100, 201 * MI)


@pytest.mark.parametrize(
    ("wanted", "reason", "counted"), [(1, "Deferred", 3000), (4, "Deferred", 4000), (4, "Infeasible", 3000)]
)
def test_a_resized_pod_counts_at_its_largest_feasible_request(wanted, reason, counted):
    held = {"name": "main", "allocatedResources": {"cpu": 2}, "resources": {"requests": {"cpu": 3}}}
    status = {"containerStatuses": [held], "conditions": [{"type": "PodResizePending", "reason": reason}]}
    assert spec_of(pod(status=status, nodeName="n", containers=[container(cpu=wanted)])).requests == {
        "cpu": counted
    }


def test_host_network_takes_the_ports_of_apps_and_sidecars_only():
    spec = spec_of(
        pod(
            hostNetwork=True,
            containers=[{"ports": [{"containerPort": 80}]}],
            initContainers=[
                {"ports": [{"containerPort": 81}]},
                sidecar() | {"ports": [{"containerPort": 53, "protocol": "UDP"}]},
            ],
        )
    )
    assert spec.ports == (HostPort(80), HostPort(53, "UDP"))


def test_rules_reach_the_spec():
    term = {"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "a"}}}
    newer = {"matchExpressions": [{"key": "gen", "operator": "Gt", "values": ["four"]}]}
    spec = spec_of(
        pod(
            affinity={
                "nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [newer, {}]}},
                "podAffinity": {REQUIRED: [term | {"namespaceSelector": {}}]},
                "podAntiAffinity": {PREFERRED: [{"weight": 7, "podAffinityTerm": term}]},
            },
            topologySpreadConstraints=[
                term | {"maxSkew": 2, "whenUnsatisfiable": "DoNotSchedule", "minDomains": 3}
            ],
            tolerations=[{"operator": "Exists"}],
            schedulingGates=[{"name": "example.com/quota"}],
        )
    )
    selector = (Requirement("app", "In", ("a",)),)
    assert spec.node_terms == (NodeTerm((Requirement("gen", "Gt", ("four",)),)), NodeTerm())
    assert spec.affinity == (PodTerm("zone", selector, namespace_selector=()),)
    assert spec.preferred_pod_terms == (PodTerm("zone", selector, weight=-7),)
    assert spec.spreads == (Spread("zone", 2, True, selector, min_domains=3),)
    assert (spec.tolerations, spec.gates) == ((Toleration(exists=True),), ("example.com/quota",))


def test_an_ephemeral_volume_is_a_claim_named_for_each_pod():
    volumes = [
        {"name": "d", "persistentVolumeClaim": {"claimName": "data"}},
        {"name": "tmp", "ephemeral": {}},
    ]
    changes = parse(pod(volumes=volumes), pod({"name": "b"}, volumes=volumes))
    assert [changes.specs[each.spec].claims for each in changes.apply] == [
        ("data", "a-tmp"),
        ("data", "b-tmp"),
    ]
    assert all(digest(spec) == name for name, spec in changes.specs.items())


def test_siblings_in_a_dump_share_a_spec_that_holds_no_secret():
    def sibling(name):
        main = container(cpu=1) | {"env": [{"value": "hunter2"}], "volumeMounts": [{"name": name}]}
        owner = {"kind": "ReplicaSet", "name": "web", "controller": True}
        metadata = {"name": name, "uid": name, "annotations": {name: "hunter2"}, "ownerReferences": [owner]}
        return pod(metadata, nodeName=name, containers=[main], volumes=[{"name": name, "projected": {}}])

    changes = parse(sibling("x"), sibling("y"))
    assert [spec.controller for spec in changes.specs.values()] == ["ReplicaSet/web"]
    assert [(each.node, each.bound, each.uid) for each in changes.apply] == [
        ("x", True, "x"),
        ("y", True, "y"),
    ]
    assert "hunter2" not in repr(changes)


def test_a_terminating_pod_is_a_class_of_its_own():
    changes = parse(pod(), pod({"name": "b", "deletionTimestamp": "2030-01-01T00:00:00Z"}))
    assert [changes.specs[each.spec].terminating for each in changes.apply] == [False, True]


@pytest.mark.parametrize(("phase", "kept", "ready"), [("Running", None, True), ("Failed", "Failed", False)])
def test_status(phase, kept, ready):
    read = record(pod(status={"phase": phase, "conditions": [{"type": "Ready", "status": "True"}]}))
    assert (read.phase, read.ready) == (kept, ready)


def test_pool_labels():
    labels = {"sandbox.opensandbox.io/pool-name": "py", "pool.opensandbox.io/evict": ""}
    read = record(pod({"labels": labels, "creationTimestamp": "2030-01-01T02:00:00+02:00"}))
    assert (read.pool, read.pool_revision, read.evict) == ("default/py", None, True)
    assert read.created == datetime(2030, 1, 1, tzinfo=UTC)


def test_groups_keep_their_order_without_repeats():
    annotations = {"podstow.io/group": "b, a,b,", "podstow.io/avoid": "c", "podstow.io/max-per-node": "2"}
    assert spec_of(pod({"annotations": annotations})).groups == Groups(
        ("b", "a"), avoid=("c",), max_per_node=2
    )


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (pod({"annotations": {"podstow.io/exlude": "a"}}), "did you mean podstow.io/exclude?"),
        (pod({"annotations": {"podstow.com/group": "a"}}), "did you mean podstow.io/group?"),
        (pod({"annotations": {"podstow.io/max-per-node": "2"}}), "needs podstow.io/group"),
        (pod({"name": "a" * 254}), "metadata.name: must have at most 253"),
        (pod({"name": "a\x00"}), r"Pod default/a\x00: metadata.name"),
        (pod({"uid": "\ud800"}), "metadata.uid: must be valid Unicode"),
        (pod({"labels": {"version": 1}}), "metadata.labels.version: must be text"),
        (pod(priority=2**31), "spec.priority"),
        (pod(tolerations=[{"value": "x"}]), "spec.tolerations[0].operator: must be Exists"),
        (pod(tolerations=[{"key": "k", "effect": "noschedule"}]), "'NoSchedule'"),
        (pod(containers=[container(CPU=1)]), "did you mean cpu?"),
        (pod(containers=[container({"cpu": 1}, cpu=2)]), "must not be above its limit"),
        (pod(containers=[container({"nvidia.com/gpu": "0.5"})]), "must be a whole number"),
        (pod(containers=[container(memory="7Ei")] * 2), "spec.containers: the total of memory is too large"),
        (pod(containers=None, container=[]), "did you mean containers?"),
    ],
)
def test_refused(document, message):
    assert message in refusal(parse, document)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (pod(nodeSelecter={}), "spec.nodeSelecter is not a field; did you mean nodeSelector?"),
        (pod(nodename="n"), "did you mean nodeName?"),
        (
            pod(containers=[{"resource": {}}]),
            "spec.containers[0].resource is not a field; did you mean resources?",
        ),
        (pod(containers=[{"requests": {}}]), "requests belongs in a container's resources"),
        (pod(containers=[{"resources": {"cpu": 1}}]), "spec.containers[0].resources.cpu is not read here"),
        (pod(nodeAffinity={}), "nodeAffinity belongs in affinity"),
        (pod() | {"tolerations": []}, "tolerations belongs in a pod's spec"),
        (pod({"label": {}}), "did you mean labels?"),
        (pod({"labels": {"podstow.io/group": "a"}}), "they are annotations"),
        (pod(affinity={"nodeAffinity": {"required": {}}}), REQUIRED),
        (pod(resourceClaims=[{"name": "gpu"}]), "resourceClaims is not honoured"),
    ],
)
def test_a_rule_that_would_be_lost_is_a_warning_that_fails_strict(document, message):
    (warning,) = parse(document).warnings
    assert warning.startswith("Pod default/a: ")
    assert message in warning
    assert fails_strict(warning)


def test_other_fields_pass_quietly():
    quiet = pod(hostname="h", dnsPolcy="x", somethingNew=1, resourceClaims=[], containers=[{"comand": []}])
    assert parse(quiet).warnings == ()


def test_a_warning_names_a_bounded_number_of_objects():
    (warning,) = parse(*[pod({"name": f"p{n}"}, nodeSelecter={}) for n in range(500)]).warnings
    assert "Pod default/p9 and 490 more: " in warning


@pytest.mark.parametrize("vector", vector_cases("feasibility.jsonl"))
def test_what_the_api_server_took_is_read_without_warnings(vector):
    changes = parse(*vector["objects"], vector["pod"])
    assert len(changes.apply) == len(vector["objects"]) + 1
    if vector["name"] == "quantity/millibytes":  # valid, but in a user's manifest a slip for Mi
        assert ["thousandths of a byte" in warning for warning in changes.warnings] == [True, True]
    else:
        assert changes.warnings == ()

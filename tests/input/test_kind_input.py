from copy import deepcopy
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import msgspec
import pytest

from models import records
from models.batches import Changes, Reference
from models.errors import InputError
from models.manifests import Limits, fails_strict, reference
from models.specs import NodeTerm, Requirement, Taint
from tests.input.samples import CAPACITY, REQUIRED, container, manifest, parse, pod, record, refusal, template

RELEASE = "sandbox.opensandbox.io/alloc-release"
BETA_ARCH = {"key": "beta.kubernetes.io/arch", "operator": "In", "values": ["a", "b"], "minValues": 2}
NODE = manifest(
    "Node",
    status={"capacity": {"cpu": "2"}, "images": [{"names": ["a", "b"], "sizeBytes": 5}]},
    taints=[{"key": "k", "effect": "NoSchedule", "timeAdded": None}],
)
NODE_POOL = manifest(
    "NodePool",
    template={"spec": {"requirements": [BETA_ARCH]}},
    limits={"cpu": 10, "nodes": "3"},
    disruption={"consolidateAfter": "Never"},
)
SANDBOX = manifest(
    "BatchSandbox",
    {"annotations": {RELEASE: '{"pods": ["p", "p"]}'}},
    poolRef="*",
    expireTime="2030-01-01T00:00:00Z",
    template=template(containers=[container({"memory": 1}, cpu=Decimal("0.5"))]),
)
STATEFUL_SET = manifest(
    "StatefulSet",
    template=template(nodeName="n"),
    selector={"matchLabels": {"app": "a"}},
    ordinals={"start": 4},
    volumeClaimTemplates=[{"metadata": {"name": "data"}, "spec": {}}],
)
SETTINGS = manifest(
    "Cluster",
    packWindow={"idle": "1.5ms", "max": "1m30s"},
    nodeFee="0.01",
    poolProfile={
        "plugins": {"predicate": ["labelselector"], "score": [{"name": "resbalance"}]},
        "pluginConf": [{"name": "labelselector", "args": {"keys": ["team"]}}],
    },
)


def test_a_node_without_allocatable_uses_its_capacity():
    taints = (Taint("k", "NoSchedule"),)
    assert record(NODE) == records.Node(
        "a", allocatable={"cpu": 2000}, taints=taints, images={"a": 5, "b": 5}
    )


def test_a_node_pool_has_its_beta_labels_translated():
    assert record(NODE_POOL) == records.NodePool(
        "a",
        requirements=(Requirement("kubernetes.io/arch", "In", ("a", "b")),),
        min_values={"kubernetes.io/arch": 2},
        limits={"cpu": 10_000, "nodes": 3},
        consolidate_after=None,
    )


def test_a_sandbox():
    read = record(SANDBOX)
    assert (read.release, read.expire_time) == (("default/p",), datetime(2030, 1, 1, tzinfo=UTC))
    assert read.template.stated_requests == {"cpu": 500}
    assert read.template.manifest["spec"]["containers"][0]["resources"]["requests"] == {"cpu": "0.5"}


def test_any_change_to_a_template_but_a_null_is_a_new_revision():
    def revision(**spec):
        return record(manifest("Pool", template=template(**spec), capacitySpec=CAPACITY)).template.revision

    assert revision() == revision(hostname=None) != revision(hostname="h")


def test_a_stateful_set_with_a_node_name_is_pinned():
    read = record(STATEFUL_SET)
    assert (read.replicas, read.first_ordinal, read.claim_templates) == (1, 4, ("data",))
    assert read.template.node_terms == (NodeTerm(fields=(Requirement("metadata.name", "In", ("n",)),)),)


def test_settings():
    assert record(SETTINGS) == records.Cluster(
        "default",
        pack_idle=timedelta(microseconds=1500),
        pack_max=timedelta(seconds=90),
        node_fee=0.01,
        pool_profile=records.PoolProfile(("labelselector",), (("resbalance", 0),), label_keys=("team",)),
    )


@pytest.mark.parametrize(
    ("spec", "status", "running"),
    [
        ({"parallelism": 5, "completions": 3}, None, 3),
        ({"parallelism": 5, "completions": 9}, {"succeeded": 7}, 2),
        ({"parallelism": 5}, {"succeeded": 1, "active": 2}, 2),
        ({"suspend": True}, None, 0),
        ({}, {"conditions": [{"type": "Failed", "status": "True"}]}, 0),
    ],
)
def test_a_job_wants_the_pods_that_should_run_now(spec, status, running):
    assert record(manifest("Job", status=status, template=template(), **spec)).replicas == running


def test_the_small_kinds():
    assert record(manifest("Service")).selector is None
    assert record(manifest("ReplicationController", template=template())).selector[0].key == "app"
    assert record(manifest("Namespace")).labels == {"kubernetes.io/metadata.name": "a"}
    assert record(manifest("PriorityClass") | {"value": 5}) == records.PriorityClass("a", 5)
    assert record(manifest("PersistentVolumeClaim", volumeName="v")).volume == "v"
    volume = manifest(
        "PersistentVolume", {"labels": {"x": "y"}}, nodeAffinity={"required": {"nodeSelectorTerms": []}}
    )
    assert record(volume) == records.PersistentVolume("a", node_terms=(), labels={"x": "y"})


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (manifest("Cluster", packr="cost"), "spec.packr: is not a field; did you mean packer?"),
        (manifest("Cluster", profile="binpak"), "did you mean binpack?"),
        (manifest("Cluster", packWindow={"idle": 5}), "spec.packWindow.idle: must be a duration"),
        (manifest("Cluster", nodeFee=float("nan")), "spec.nodeFee"),
        (manifest("Cluster", poolProfile={"plugins": {"predicate": ["imgae"]}}), "did you mean image?"),
        (
            manifest("Cluster", poolProfile={"pluginConf": [{"name": "image", "args": {"keys": []}}]}),
            "args.keys",
        ),
        (manifest("InstanceType", allocatable={"cpu": 1}), "either a price or offerings"),
        (manifest("InstanceTyp") | {"apiVersion": "podstow.io/v1"}, "did you mean InstanceType?"),
        (
            manifest("Deployment", template=template(), selector={"matchLabels": {"app": "b"}}),
            "spec.selector",
        ),
        (manifest("Deployment", template=template(), replicas=10**6 + 1), "past 1,000,000 replicas"),
        (
            manifest("Pool", template=template(hostname="\x00"), capacitySpec=CAPACITY),
            "spec.template.spec.hostname",
        ),
        (manifest("Pool", template=template(x=float("inf")), capacitySpec=CAPACITY), "spec.template.spec.x"),
        (manifest("Pool", template=template(), capacitySpec=CAPACITY | {"bufferMin": 3}), "above bufferMax"),
        (manifest("BatchSandbox"), "spec.poolRef"),
        (manifest("BatchSandbox", {"annotations": {RELEASE: "hunter2"}}, poolRef="p"), RELEASE),
        (manifest("BatchSandbox", poolRef="p", expireTime="2030-01-01T00:00:00"), "with its zone"),
        ({"kind": "list", "items": [pod()]}, "did you mean List?"),
        (pod({"name": None}), "metadata.name: must not be null"),
        ({"apply": [], "deletes": []}, "did you mean delete?"),
        ({"delete": [{"kind": "Pod"}]}, "delete[0].name: is required"),
        ({"metadata": {"name": "a"}}, "document 1: kind: is required"),
    ],
)
def test_refused(document, message):
    text = refusal(parse, document)
    assert message in text
    assert "hunter2" not in text


@pytest.mark.parametrize(
    ("kind", "api_version", "strict"),
    [
        ("Secret", "v1", False),
        ("Cronjob", "batch/v1", True),
        ("ClusterRole", "rbac.authorization.k8s.io/v1", False),
        ("Service", "serving.knative.dev/v1", False),
        ("Cluster", "cluster.x-k8s.io/v1beta1", False),
        ("Deploymnet", "apps/v1", True),
        ("Deployment", "app/v1", True),
        ("Pdo", "v1", True),
        ("pod", "v1", True),
    ],
)
def test_another_kind_is_skipped_and_fails_strict_only_if_misspelt(kind, api_version, strict):
    changes = parse(manifest(kind) | {"apiVersion": api_version})
    (warning,) = changes.warnings
    assert (changes.apply, kind in warning, fails_strict(warning)) == ((), True, strict)


def test_of_an_object_given_twice_the_last_wins():
    assert parse(pod(), pod()).warnings == ()
    changes = parse(pod(priority=1), pod(priority=2))
    assert [spec.priority for spec in changes.specs.values()] == [2]
    assert "more than once" in changes.warnings[0]


def test_the_items_of_a_typed_list_need_no_kind():
    listing = {"apiVersion": "v1", "kind": "NodeList", "items": [{"metadata": {"name": "n"}}]}
    assert parse(listing).apply == (records.Node("n"),)


def test_too_many_objects_are_refused():
    assert "more than 1 objects" in refusal(parse, pod(), NODE, limits=Limits(objects=1))


def test_references():
    assert reference("PODS", "web") == Reference("Pod", "default/web")
    assert reference("deploy", "team/web") == reference("deployment.apps", "web", "team")
    assert reference("priorityclasses", "high", "team") == Reference("PriorityClass", "high")
    assert "did you mean Node?" in refusal(reference, "noed", "n")
    assert "differs" in refusal(reference, "pod", "a/web", "b")


def places(value):
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(child, dict | list):
            yield from places(child)


PLACED_POD = pod(
    {
        "annotations": {"podstow.io/group": "g"},
        "labels": {"sandbox.opensandbox.io/pool-name": "p"},
        "uid": "u",
    },
    {
        "conditions": [{"type": "Ready"}],
        "containerStatuses": [{"name": "main", "allocatedResources": {"cpu": 1}}],
    },
    nodeName="n",
    volumes=[{"name": "v", "ephemeral": {}}],
    affinity={"podAffinity": {REQUIRED: [{"topologyKey": "k"}]}},
)
TYPE = manifest("InstanceType", allocatable={"cpu": 1}, offerings=[{"price": 1, "zone": "z"}])
ODD = [
    None,
    True,
    -1,
    10**5000,
    float("nan"),
    Decimal("1e999"),
    "",
    "a\x00",
    "\ud800",
    [],
    [None],
    {},
    {1: 2},
]


@pytest.mark.parametrize("valid", [PLACED_POD, NODE, NODE_POOL, SANDBOX, STATEFUL_SET, SETTINGS, TYPE])
def test_an_odd_value_anywhere_is_refused_or_gives_changes_that_can_be_stored(valid):
    document = deepcopy({"apply": [valid], "delete": [{"kind": "Pod", "name": "a"}]})
    for parent, key in list(places(document)):
        original = parent[key]
        for odd in [*ODD, {"\ud800\x00": "a"}]:
            parent[key] = odd
            check_refused_or_storable(document)
        parent[key] = original


def check_refused_or_storable(document):
    try:
        changes = parse(document)
    except InputError as error:
        assert str(error).replace("\n", "").isprintable()
    else:
        stored = msgspec.json.encode(changes)
        assert rb"\u0000" not in stored
        assert msgspec.json.decode(stored, type=Changes) == changes

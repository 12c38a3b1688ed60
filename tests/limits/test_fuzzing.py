"""Whatever comes in is either read or refused: never a 500, and never a traceback."""

import copy
import json
import subprocess
import sys
from contextlib import suppress

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from models.errors import InputError
from models.manifests import Source, read_changes
from models.manifests.quantities import thousandths
from models.specs import MAX_AMOUNT
from scheduler import engine
from scheduler.config import Config
from scheduler.state import ClusterState
from tests import builders as build
from tests.api.manifests import pool, sandbox
from tests.services import ClusterClient

fuzz = settings(derandomize=True, deadline=None, database=None, max_examples=300)
ODD_TEXTS = ["", " ", "\x00", "\ud800", "NaN", "inf", "1e999", "-1", "9" * 30, "9" * 5000, "٣", "²", "1_0"]


def joined(*pieces):
    return st.lists(st.sampled_from([*pieces, *ODD_TEXTS]), max_size=5).map("".join)


quantities = joined(*"019.,+-eEmkMi", "Ki", "Ei", "00", "e-99") | st.text(max_size=8)
scalars = st.sampled_from([*ODD_TEXTS, None, True, 0, -1, 2, 2**31, 2**63, 0.5, 1e308, float("nan")])
values = st.recursive(
    scalars,
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(ODD_TEXTS), inner, max_size=2)
    ),
    max_leaves=3,
)


def decide(source):
    """What is accepted must also be fit to store and to decide."""
    config = Config()
    with suppress(InputError):
        changes = read_changes([source], profiles=config.profiles)
        assert rb"\u0000" not in msgspec.json.encode(changes)
        msgspec.json.encode(engine.simulate(ClusterState(), changes, build.NOW, config))


@fuzz
@given(quantities | values | st.floats() | st.decimals() | st.integers())
def test_a_quantity_is_in_range_or_refused(written):
    with suppress(ValueError):
        assert 0 <= thousandths(written) <= MAX_AMOUNT * 1000


words = st.sampled_from(["a", "1", "-0", "+1", "a b", "9" * 30, "²", "metadata.name", build.HOST])
expressions = st.fixed_dictionaries(
    {
        "key": st.sampled_from(["a", "metadata.name", build.HOST]),
        "operator": st.sampled_from(["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "in"]),
        "values": st.lists(words | scalars, max_size=2),
    }
)


@fuzz
@given(st.lists(expressions, min_size=1, max_size=2) | values, st.integers(0, 3))
def test_a_selector_is_decided_or_refused(written, place):
    term = {"topologyKey": build.HOST, "labelSelector": {"matchExpressions": written}}
    affinity = [
        {"nodeAffinity": {build.REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": written}]}}},
        {"nodeAffinity": {build.REQUIRED: {"nodeSelectorTerms": [{"matchFields": written}]}}},
        {"podAntiAffinity": {build.REQUIRED: [term]}},
        {"podAffinity": {build.REQUIRED: [term | {"namespaceSelector": term["labelSelector"]}]}},
    ][place]
    objects = [build.node("n", labels={"a": "1"}), *build.pods("p", 2, labels={"a": "a"}, affinity=affinity)]
    decide(Source("a.json", json.dumps(objects).encode()))


HEADINGS = ["memory", "pods", "zone", "capacityType", "label:a", "label:karpenter.k8s.aws/a", "capacity:cpu"]
cells = st.sampled_from(["1", "2", "0.5", "1,5", "1.000", "4Gi", "$1"]) | joined(*'1.,"$€ \n;e', "spot")


@fuzz
@given(
    st.lists(st.sampled_from(HEADINGS) | joined("capacity:", "label:", "hugepages-", "a.b/"), max_size=2),
    st.lists(st.lists(cells, min_size=4, max_size=4), min_size=1, max_size=3),
    st.sampled_from(",;\t|"),
)
def test_a_catalog_is_read_or_refused(headings, rows, separator):
    table = [["name", "price", "cpu", *headings], *(["a", *row[: 2 + len(headings)]] for row in rows)]
    decide(Source("a.csv", "\n".join(map(separator.join, table)).encode(errors="surrogatepass")))


OBJECTS = [
    build.node("n", zone="a", images={"app:1": 5}, taints=[build.taint("a", "PreferNoSchedule")]),
    build.pod("p", "1", "1Gi", groups={"group": "a"}, host_ports=[80], **build.spread(build.ZONE, a="b")),
    build.workload("StatefulSet", "s", replicas=2, **build.apart(build.HOST, app="s")),
    build.instance_type("big", "4", "8Gi", offerings=[{"zone": "a", "price": 1}]),
    build.settings(packWindow={"idle": "1s", "max": "2s"}, nodeFee=1, schedulerNames=["default-scheduler"]),
    pool("warm", 1),
    sandbox("box", "*"),
]


def paths(value, path=()):
    children = value.items() if isinstance(value, dict) else enumerate(value) if type(value) is list else ()
    for key, child in children:
        yield (*path, key)
        yield from paths(child, (*path, key))


@fuzz
@given(st.sampled_from(list(paths(OBJECTS))), values)
def test_any_field_with_any_value_is_decided_or_refused(path, value):
    parent = objects = copy.deepcopy(OBJECTS)
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    decide(Source("a.json", json.dumps(objects).encode()))


def test_schemathesis_finds_no_fault_and_no_undocumented_reply(service, tmp_path):
    cluster = ClusterClient(service, "fuzzed")
    cluster.send(*OBJECTS[:3], *OBJECTS[-2:])
    log_before = service.log()
    # A cluster of its own that has objects, so that the lists are reached and other tests' are left alone.
    # A followed stream never ends.
    fixed = '"path.cluster" = "fuzzed"\n"query.wait" = 0\n"query.follow" = "false"\n'
    (tmp_path / "schemathesis.toml").write_text(f"[parameters]\n{fixed}")
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    options = f"--checks {checks} --phases examples,fuzzing --max-examples 5 --seed 1 --max-redirects 0"
    options += " --generation-database none --suppress-health-check all --request-timeout 120"
    options += " --generation-with-security-parameters false"  # a made-up token would get only 401s
    done = subprocess.run(
        [sys.executable, "-m", "schemathesis.cli", "run", f"{service.url}/openapi.json", *options.split()],
        cwd=tmp_path,
        env=service.environment | {"no_proxy": "127.0.0.1"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout + done.stderr
    assert "Authentication failed" not in done.stdout, done.stdout
    assert len(cluster.items("requests")) > 1
    assert service.log().count("Traceback") == log_before.count("Traceback")

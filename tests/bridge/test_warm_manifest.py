import re
from copy import deepcopy

import pytest

from bridge.actuators.warm_pods.manifest import MADE_AT, cluster_mark, pod_manifest
from models.labels import MADE, POOL_EVICT, POOL_NAME
from models.records import Pod

OWN = Pod("team/eval-abcde", "spec", maker="BatchSandbox/team/eval")
PIN = {"key": "metadata.name", "operator": "In", "values": ["n1"]}
ZONED = {"matchExpressions": [{"key": "zone", "operator": "Exists"}]}


def affinity(*terms):
    required = {"nodeSelectorTerms": list(terms)}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}


def test_a_template_cannot_name_its_pod_or_put_it_in_a_pool():
    labels = {POOL_NAME: "other", POOL_EVICT: "", MADE: "other", "app": "run"}
    template = {"metadata": {"name": "x", "namespace": "kube-system", "labels": labels}, "spec": {}}
    assert pod_manifest(OWN, template, {MADE: "prod"}, "podstow")["metadata"] == {
        "name": "eval-abcde",
        "namespace": "team",
        "labels": {"app": "run", MADE: "prod", MADE_AT: ""},
    }


@pytest.mark.parametrize(
    ("written", "terms"),
    [
        pytest.param({}, [{"matchFields": [PIN]}], id="alone"),
        pytest.param({"affinity": affinity(ZONED)}, [ZONED | {"matchFields": [PIN]}], id="with each term"),
        pytest.param({"affinity": affinity({})}, [{}], id="an empty term still matches nothing"),
    ],
)
def test_a_node_name_becomes_a_rule(written, terms):
    template = {"spec": {"nodeName": "n1", "schedulerName": "other", **written}}
    before = deepcopy(template)
    spec = pod_manifest(OWN, template, {}, "podstow")["spec"]
    assert spec == {"schedulerName": "podstow", "affinity": affinity(*terms)}
    assert template == before


def test_every_cluster_name_has_a_label_value_of_its_own():
    marks = [cluster_mark(name) for name in ("prod", "prod-", "prod.", "p" * 64, "p" * 65)]
    assert marks[0] == "prod" and len(set(marks)) == 5
    assert all(re.fullmatch(r"[a-z0-9]{1,63}", each) for each in marks)

"""The alerts, the dashboard and the autoscaler in deploy/ ask only for what Podstow gives."""

import json
import re
from collections import Counter
from types import SimpleNamespace

import promql_parser as promql
import pytest
import yaml
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from bridge.fence import Fence
from bridge.health import Health
from ledger.audit.status import read_status
from ledger.db.database import Database
from models.items import PoolFigures
from tests.ledger.helpers import queue
from tests.servers import migrated
from tests.shared import ROOT
from worker.metrics import exposition

COMPONENTS = ROOT / "deploy/components"
RULE_FILE = (COMPONENTS / "monitoring/alerts.yaml").read_text()
ALERTS = [rule for group in yaml.safe_load(RULE_FILE)["spec"]["groups"] for rule in group["rules"]]
DASHBOARD = json.loads((COMPONENTS / "monitoring/podstow.json").read_text())
TRIGGERS = yaml.safe_load((COMPONENTS / "autoscaling/scaler.yaml").read_text())["spec"]["triggers"]


@pytest.fixture(scope="module")
def series(tmp_path_factory):
    """The labels of each sample that the API and the bridge give, by metric."""
    url = f"sqlite:///{tmp_path_factory.mktemp('rules') / 'podstow.db'}"
    migrated(url)
    database = Database(url)
    queue(database, "first")
    with database.read() as connection:
        status = read_status(connection, None)
    database.dispose()
    blocked = [{"obstacle": "budget", "nodes": 1, "waste": 1}]
    status["clusters"][0]["moves"]["search"] = {"above_floor": 1, "blocked": blocked}
    status["clusters"][0]["pools"] = [dict.fromkeys(PoolFigures.__annotations__, 1) | {"name": "default/p"}]
    bridge = Health(SimpleNamespace(replies=Counter([("GET", 503)])), Fence(), None)
    found = {}
    for family in text_string_to_metric_families((exposition(status) + generate_latest(bridge)).decode()):
        for sample in family.samples:
            found.setdefault(sample.name, []).append(sample.labels | {"job": "podstow"})
    return found


def labels_of(node, series):
    """The labels of an expression's result. It fails at a metric, label or value that is not there."""
    match node:
        case promql.VectorSelector(name=name):
            assert name in series, f"no metric {name}"
            labels = set(series[name][0])
            for each in node.matchers.matchers:
                assert each.name in labels, f"no label {each.name}"
                pattern = re.escape(each.value) if each.op == promql.MatchOp.Equal else each.value
                assert any(re.fullmatch(pattern, one[each.name]) for one in series[name]), (
                    f"no value {each.value}"
                )
            return labels
        case promql.MatrixSelector():
            return labels_of(node.vector_selector, series)
        case promql.AggregateExpr():
            inner, kept = labels_of(node.expr, series), set(node.modifier.labels if node.modifier else ())
            assert kept <= inner, f"no label {kept - inner}"
            return kept
        case promql.BinaryExpr():
            left, right = labels_of(node.lhs, series), labels_of(node.rhs, series)
            assert left == right or isinstance(node.rhs, promql.NumberLiteral), "no label matches"
            return left
        case promql.Call():
            labels = set().union(*(labels_of(each, series) for each in node.args))
            if node.func.name == "histogram_quantile":
                assert "le" in labels, "no label le"
            return (
                set()
                if node.func.name == "absent"
                else labels - {"le"}
                if "quantile" in node.func.name
                else labels
            )
        case promql.NumberLiteral():
            return set()
    raise NotImplementedError(type(node))


def check(expression, text, series):
    """The text's placeholders must be labels of the result."""
    expression = expression.replace("$__rate_interval", "5m").replace("$cluster", ".*")
    named = set(re.findall(r"{{\s*(?:\$labels\.)?(\w+)\s*}}", text))
    assert named <= labels_of(promql.parse(expression), series), f"no label for {text}"


@pytest.mark.parametrize("alert", ALERTS, ids=lambda alert: alert["alert"])
def test_an_alert_names_what_exists_and_is_in_the_manual(alert, series):
    check(alert["expr"], " ".join(alert["annotations"].values()), series)
    assert f"`{alert['alert']}`" in (ROOT / "docs/operations.md").read_text()


@pytest.mark.parametrize("panel", DASHBOARD["panels"], ids=lambda panel: panel["title"])
def test_a_panel_names_what_exists(panel, series):
    assert panel["targets"]
    for target in panel["targets"]:
        check(target["expr"], target["legendFormat"], series)


def test_the_dashboards_choice_of_clusters_and_the_autoscaler_name_what_exists(series):
    [choice] = (each for each in DASHBOARD["templating"]["list"] if each["type"] == "query")
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", choice["query"]).groups()
    check(metric, f"{{{{{label}}}}}", series)
    [trigger] = TRIGGERS
    assert labels_of(promql.parse(trigger["metadata"]["query"]), series) == set(), "KEDA takes one series"


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        ("rate(podstow_requests_finished[5m])", ""),
        ('podstow_workers{cluster="a"}', ""),
        ('podstow_workers{queue="packing"}', ""),
        ("max by (cluster) (podstow_backlog) > 0", ""),
        ("max(podstow_workers)", "{{ $labels.queue }}"),
        ("podstow_workers", "{{cluster}}"),
        ("histogram_quantile(0.9, max(podstow_pack_seconds_bucket))", ""),
    ],
)
def test_a_wrong_metric_label_or_value_is_noticed(expression, text, series):
    with pytest.raises(AssertionError, match=r"^no (metric|label|value)"):
        check(expression, text, series)


def test_what_follows_spec_is_a_plain_rule_file():
    assert yaml.safe_load(RULE_FILE.partition("\nspec:\n")[2]) == yaml.safe_load(RULE_FILE)["spec"]

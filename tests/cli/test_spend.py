import csv
import io
import json
import re
from decimal import Decimal

import httpx
import pytest

from podstow.cli.output import focus
from podstow.cli.output.spend import show_spend
from podstow.client import Client
from tests.builders import daemon_set, instance_type, node, node_pool, pod, settings
from tests.cli.commands import podstow

MANDATORY = [
    "BilledCost",
    "BillingAccountId",
    "BillingAccountName",
    "BillingCurrency",
    "BillingPeriodEnd",
    "BillingPeriodStart",
    "ChargeCategory",
    "ChargeClass",
    "ChargeDescription",
    "ChargePeriodEnd",
    "ChargePeriodStart",
    "ContractedCost",
    "EffectiveCost",
    "InvoiceIssuerName",
    "ListCost",
    "PricingQuantity",
    "PricingUnit",
    "ProviderName",
    "PublisherName",
    "ServiceCategory",
    "ServiceName",
]


def line(kind, name, cost, node_cost=None):
    return {"kind": kind, "name": name, "cost": cost, "node_cost": node_cost}


def spend(*lines, by="label:team"):
    period = {"since": "2026-12-22T00:00:00Z", "until": "2026-12-23T00:00:00Z"}
    total = round(sum(each["cost"] for each in lines), 6)
    return period | {
        "cluster": "default",
        "by": by,
        "total": total,
        "lines": lines,
        "estimated": 0,
        "awaited_hours": 0,
        "unpriced": [],
    }


def table_rows(text):
    return [re.split(r"  +", row) for row in text.partition("─\n")[2].partition("\n\n")[0].splitlines()]


@pytest.mark.parametrize("all_rows", [False, True])
@pytest.mark.parametrize("cost", [0.000007, 0.014449, 1.004999, 1234.565])
def test_the_printed_columns_add_up_to_the_printed_total(capsys, cost, all_rows):
    groups = [line("group", f"pool-{number}", cost, 2 * cost) for number in range(30)]
    show_spend(spend(*groups, line("idle", None, 30 * cost), by="node_pool"), "table", all_rows)
    *rows, total = table_rows(capsys.readouterr().out)
    assert (len(rows), rows[-1][0], total[0]) == (31 if all_rows else 22, "(idle room)", "(total)")
    for column in (1, 2, 3):
        *parts, whole = (Decimal(re.sub("[,%]", "", row[column])) for row in (*rows, total) if row[column:])
        assert sum(parts) == whole > 0


def test_a_users_name_passes_neither_for_a_line_of_ours_nor_for_a_formula(capsys):
    names = ["idle", "(idle room)", "", "=1+1"]
    found = spend(
        *(line("group", name, 1) for name in names), line("ungrouped", None, 1), line("idle", None, 1)
    )
    show_spend(found, "table")
    shown = [row[0] for row in table_rows(capsys.readouterr().out)]
    assert shown == ["idle", '"(idle room)"', '""', '"=1+1"', "(no label team)", "(idle room)", "(total)"]
    show_spend(found, "csv")
    rows = [(row["kind"], row["name"]) for row in csv.DictReader(io.StringIO(capsys.readouterr().out))]
    assert rows[3:] == [("group", "'=1+1"), ("ungrouped", ""), ("idle", "")]


def test_a_csv_that_leaves_nodes_out_says_so_beside_it(capsys):
    show_spend(spend(line("idle", None, 0)) | {"unpriced": [{"name": "stranger"}]}, "csv")
    assert "1 node (stranger)" in capsys.readouterr().err


def test_audit_cost_shares_out_a_bought_node(url, cluster):
    manifests = [
        settings(packWindow={"idle": "10ms", "max": "10ms"}),
        instance_type("big", 8, "32Gi", 100_000),
        node_pool("general"),
        daemon_set("agent", "1"),
        node("stranger", "100m"),
        pod("web", "4", namespace="shop"),
        pod("job", "2", namespace="idle"),
    ]
    with httpx.Client(base_url=f"{url}/v1/clusters/{cluster}", trust_env=False, timeout=120) as http:
        assert http.get("/cost").status_code == 404
        assert http.post("/requests?wait=60", json={"apply": manifests}).json()["status"] == "done"
        for query, complaint in {
            "by=team": "label:KEY",
            "by=label:": "label:KEY",
            "at=1": "no such parameter",
            "since=2999-01-01": "future",
            "since=2020-12-22&until=2020-12-22": "the day after",
            "node=a&node=b": "only once",
        }.items():
            refusal = http.get(f"/cost?{query}")
            assert (refusal.status_code, complaint in refusal.text) == (422, True), query
        assert http.get("/cost?since=2020-12-22&until=2020-12-23").json()["total"] == 0
        assert http.get("/cost?by=Instance-Type").json()["lines"][0]["name"] == "big"
        assert http.get("/cost?by=day,zone&by=sandbox").json()["by"] == "day,zone,sandbox"

    def audit(*options):
        return podstow("audit", "cost", "--cluster", cluster, "--by", "namespace", *options, PODSTOW_URL=url)

    text = audit("--since", "2h").stdout
    assert [(row[0], row[2]) for row in table_rows(text)] == [
        ("shop", "50.0%"),
        ("idle", "25.0%"),
        ("(DaemonSets)", "12.5%"),
        ("(idle room)", "12.5%"),
        ("(total)", "100.0%"),
    ]
    assert re.search(r"stranger .* it has no node.kubernetes.io/instance-type label", text)
    (row,) = csv.DictReader(io.StringIO(audit("-n", "shop", "-o", "csv").stdout))
    assert row["name"] == "shop" and float(row["cost"]) > 0
    assert [row[:2] for row in table_rows(audit("--by", "node-pool").stdout)][1:4] == [
        ["idle", "general"],
        ["(DaemonSets)", "general"],
        ["(idle room)", "general"],
    ]
    with Client(url, cluster=cluster) as client:
        until = client.cost()["until"]
        own = client.cost(by=["cluster", "namespace"], until=until)["total"]
        everyone = client.total_cost(until=until)
    (ours,) = (line for line in everyone["lines"] if line["name"] == cluster)
    assert ours["node_cost"] == pytest.approx(own, abs=2e-6)
    export = podstow("audit", "cost", "--all-clusters", "-o", "focus", "--until", until, PODSTOW_URL=url)
    rows = list(csv.DictReader(io.StringIO(export.stdout)))
    assert sum(Decimal(row["BilledCost"]) for row in rows) == Decimal(str(everyone["total"]))


def test_a_focus_export_keeps_to_the_specification_and_users_text_stays_text(capsys):
    groups = dict.fromkeys(focus.GROUPINGS) | {"day": "2026-12-31", "cluster": "prod", "node": "=n"}
    pods = groups | {"capacity_type": "spot", "namespace": "@shop", "label:team": "a;=1", "label:none": None}
    lines = [line("ungrouped", None, 0.000001) | {"groups": pods}, line("idle", None, 2) | {"groups": groups}]
    found = spend(*(each | {"node_hours": 0.5} for each in lines), line("idle", None, 0))
    focus.write_focus(found | {"since": "2026-12-01T08:00:00Z", "until": "2026-12-31T09:00:00.25Z"}, "EUR")
    first, idle = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert [name for name in MANDATORY if not idle[name]] == ["ChargeClass"]
    assert json.loads(first["Tags"]) == {"team": "a;=1"} and ";" not in first["Tags"]
    expected = {
        "BilledCost": "0.000001",
        "BillingCurrency": "EUR",
        "BillingPeriodStart": "2026-12-01T00:00:00Z",
        "BillingPeriodEnd": "2027-01-01T00:00:00Z",
        "ChargePeriodStart": "2026-12-31T00:00:00Z",
        "ChargePeriodEnd": "2026-12-31T09:00:01Z",
        "PricingCategory": "Dynamic",
        "ResourceName": "'=n",
        "SubAccountName": "'@shop",
    }
    assert {name: first[name] for name in expected} == expected

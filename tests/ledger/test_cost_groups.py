"""Several groupings at once, several clusters, and the SQL view that must give the same figures."""

import json
import random
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from ledger.audit.cost.groups import parse_groupings
from ledger.audit.cost.spend import sum_spend
from ledger.audit.filters import Filters
from ledger.audit.paging import Pruned, open_view
from models.labels import BETA_ZONE, CAPACITY_TYPE, NODE_POOL, OS, ZONE
from models.overlays import NodeOverlay
from models.records import BatchSandbox, Cluster, InstanceType, Offering
from models.specs import Requirement
from scheduler.packing.prices import quote
from tests.ledger.helpers import execute, query
from tests.ledger.spending import GPU, SIZE, History, bought, costs, hour, listed, observed, pod

OF_NODES = ["day", "cluster", "node", "node_pool", "instance_type", "zone", "capacity_type"]
OF_PODS = ["namespace", "workload", "sandbox", "submitter"]
WORKLOADS = [
    ("ReplicaSet/web-5d9", {"pod-template-hash": "5d9"}, "a/Deployment/web"),
    ("ReplicaSet/web-77c", {"rollouts-pod-template-hash": "77c"}, "a/Rollout/web"),
    ("ReplicaSet/web-1", {"pod-template-hash": "5d9"}, "a/ReplicaSet/web-1"),
    ("Job/report-29000000", {}, "a/CronJob/report"),
    ("Job/report-2", {}, "a/Job/report-2"),
    ("", {}, "(ungrouped)"),
]


def test_each_grouping_names_its_lines(database):
    spot = replace(bought(price=8), labels={ZONE: "east", CAPACITY_TYPE: "spot"})
    state = [spot, listed(80), observed("m", labels={BETA_ZONE: "west"}), pod("b/db", {"cpu": 4}, "m")]
    state.append(pod("a/warm", {"cpu": 2}, controller="Pool/python", request="fill"))
    held = BatchSandbox("a/eval", owner="agent", pods=("a/warm",))
    history = History(database, state, [*state, held], request="fill", hours=15)
    execute(database, "UPDATE requests SET submitter = 'token:ci'")
    idle = {"(idle)": 1380}
    assert history.costs("zone") == {"west": 1200, "east": 60} | idle
    assert history.costs("capacity_type") == {"on-demand": 1200, "spot": 60} | idle
    assert history.costs("workload") == {"a/Pool/python": 60, "(ungrouped)": 1200} | idle
    assert history.costs("sandbox") == {"a/eval": 30, "(ungrouped)": 1230} | idle
    assert history.costs("submitter") == {"token:agent": 30, "token:ci": 30, "(ungrouped)": 1200} | idle
    days = [
        (line["name"], line["cost"], line["node_cost"]) for line in history.spend("day", since=23)["lines"]
    ]
    assert days == [("2026-01-01", 42, 88), ("2026-01-02", 252, 528), (None, 322, None)]
    lines = history.spend("day,sandbox", node="n")["lines"]
    assert [(line["kind"], *line["groups"].values(), line["cost"], line["node_hours"]) for line in lines] == [
        ("group", "2026-01-01", "a/eval", 18, 2.25),
        ("group", "2026-01-02", "a/eval", 12, 1.5),
        ("ungrouped", "2026-01-01", None, 30, 3.75),
        ("idle", "2026-01-01", None, 144, 18),
        ("idle", "2026-01-02", None, 36, 4.5),
    ]


def test_a_workload_is_the_object_that_a_user_wrote(database):
    pods = [
        pod(f"a/p{n}", {"cpu": 1}, controller=of, labels=labels)
        for n, (of, labels, _) in enumerate(WORKLOADS)
    ]
    expected = {name: 1 for _, _, name in WORKLOADS}
    assert History(database, [bought(price=8), *pods]).costs("workload") == expected | {"(idle)": 2}


def test_groupings_are_read_in_any_spelling_and_none_is_dropped():
    assert parse_groupings("Day, capacity-type,label=team,day") == ("day", "capacity_type", "label:team")
    for text in ("day,", "day,team", ",".join(f"label:k{number}" for number in range(33))):
        with pytest.raises(ValueError, match=r"expected|at most"):
            parse_groupings(text)


def total(database, names, by, now, **filters):
    with database.read() as connection:
        views = [open_view(connection, name, filters=Filters(**filters)) for name in names]
        return sum_spend(views, by, now, quote)


def test_clusters_add_up_to_one_total_that_pruning_cannot_make_short(database):
    one, other = (History(database, *[[bought(price=price), observed("x")]] * 3) for price in (1, 10))
    names = [one.name, other.name]
    spend = total(database, names, ["cluster"], hour(3))
    assert [(line["name"], line["node_cost"]) for line in spend["lines"][:2]] == sorted(
        zip(names, (3, 30), strict=True)
    )
    assert (spend["total"], {each["cluster"] for each in spend["unpriced"]}) == (33, {*names})
    execute(database, f"UPDATE clusters SET oldest_revision = 2 WHERE id = {other.id}")
    spend = total(database, names, ["node"], hour(3))
    assert (spend["total"], spend["since"][11:16], costs(spend)) == (22, "01:00", {"n": 0, "(idle)": 22})
    with pytest.raises(Pruned, match=f"cluster {other.name} before"):
        total(database, names, ["cluster"], hour(3), since=hour(0))
    assert total(database, [], ["cluster"], hour(3))["total"] == 0


def random_states(rng, request):
    def some(choices):
        return dict(rng.sample(sorted(choices.items()), rng.randint(0, len(choices))))

    def node(name):
        labels = some(
            {ZONE: rng.choice("ew"), BETA_ZONE: "e", NODE_POOL: "theirs", "a.b/rank": rng.choice("15x")}
        )
        labels |= rng.choice([{}, {}, {CAPACITY_TYPE: "spot"}, {"cloud.google.com/gke-spot": "true"}])
        if rng.random() < 0.6:
            return observed(name, rng.choice(["large"] * 5 + ["unlisted"]), labels)
        size = rng.choice([{}, SIZE, SIZE | {GPU: 2}, SIZE | {"cpu": 2, GPU: 0}])
        waits = some({"deadline": hour(999), "arrived": True, "daemon_requests": {"cpu": 2, "pods": 1}})
        return replace(bought(name, rng.random(), size, **waits), labels=labels)

    def tenant(name):
        owner, labels, _ = rng.choice([*WORKLOADS, ("DaemonSet/d", {}, "")])
        requests = some({"cpu": rng.randint(1, 4), "memory": rng.randint(1, 12), GPU: 1})
        fields = {"phase": rng.choice([None] * 7 + ["Failed"]), "request": rng.choice([None, request])}
        return pod(name, requests, f"n{rng.randrange(4)}", rng.choice([None, "red"]), owner, labels, **fields)

    def listing(name):
        places = [(zone, capacity) for zone in (None, "e", "w") for capacity in ("spot", "on-demand")]
        offerings = tuple(Offering(rng.random(), *place) for place in rng.sample(places, 4))
        return InstanceType(name, SIZE, offerings, labels=some({"a.b/rank": "3"}))

    def overlay(name):
        terms = [Requirement("a.b/rank", sign, ("3",)) for sign in ("Gt", "Gte", "Lt", "Lte", "In", "NotIn")]
        terms += [Requirement(ZONE, "Exists"), Requirement(NODE_POOL, "DoesNotExist")]
        terms += [Requirement(OS, "In", ("linux",)), Requirement(CAPACITY_TYPE, "In", ("spot", "reserved"))]
        price = rng.choice([None, 0.0, 0.5, 2.0]), rng.choice([0.0, 0.25, -0.25])
        return NodeOverlay(name, tuple(rng.sample(terms, rng.randint(0, 2))), rng.randint(0, 1), *price)

    def claim(name):
        held = tuple(f"a/p{number}" for number in range(int(name[-1]), 8, 2) if rng.random() < 0.5)
        return BatchSandbox(name, labels=some({"team": "blue"}), owner=rng.choice(["", "agent"]), pods=held)

    makers = {"large": listing, "default": lambda name: Cluster(name, node_fee=rng.choice([0, 0.1]))}
    for stem, number, maker in (("n", 4, node), ("a/p", 8, tenant), ("o", 3, overlay), ("a/s", 2, claim)):
        makers |= {f"{stem}{index}": maker for index in range(number)}
    state = {}
    for count in (len(makers), *(rng.randint(0, 6) for _ in range(14))):
        for name in rng.sample(sorted(makers), count):
            state[name] = makers[name](name) if rng.random() < 0.9 else None
        yield [record for record in state.values() if record]
    yield []


def test_the_view_gives_the_figures_of_audit_cost(database):
    rng = random.Random(1)
    histories = [
        History(database, *random_states(rng, f"r{n}"), request=f"r{n}", hours=13.3001) for n in range(4)
    ]
    execute(database, "UPDATE requests SET submitter = 'token:ci'")
    execute(database, f"UPDATE clusters SET oldest_revision = 4 WHERE id = {histories[0].id}")
    expected, found, estimated = Counter(), Counter(), 0
    for history in histories:
        spend = history.spend(",".join([*OF_NODES, *OF_PODS, "label:team"]))
        estimated += spend["estimated"]
        for line in spend["lines"]:
            key = line["kind"] if line["kind"] in ("idle", "daemonsets") else "pods", *line["groups"].values()
            expected.update({(*key, "cost"): line["cost"], (*key, "hours"): line["node_hours"]})
    columns = ", ".join(
        ["kind", "CAST(labels AS text)", "cost", "node_hours", "estimated", *OF_NODES, *OF_PODS]
    )
    for kind, labels, cost, hours, is_estimate, day, *names in query(
        database, f"SELECT {columns} FROM costs"
    ):
        of_pods = [*names[-4:], json.loads(labels).get("team")] if kind == "pods" else [None] * 5
        key = kind, str(day), *names[:-4], *of_pods
        found.update({(*key, "cost"): cost, (*key, "hours"): hours})
        estimated -= cost * is_estimate
    assert len(expected) > 500
    assert {key for key in {*found, *expected} if abs(found[key] - expected[key]) > 2e-6} == set()
    assert abs(estimated) < 1e-5


def test_the_view_counts_a_running_node_up_to_now(database):
    History(database, [bought()])
    began = datetime.now(UTC) - timedelta(hours=50)
    execute(database, f"UPDATE batches SET time = '{began:%Y-%m-%d %H:%M:%S.%f}'")
    days = query(database, "SELECT cost FROM costs ORDER BY day")
    assert (days[1], sum(cost for (cost,) in days)) == ((24,), pytest.approx(50, abs=0.02))

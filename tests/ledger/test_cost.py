"""Spend over histories that are written straight to the ledger, one revision an hour."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from ledger.audit.cost.spend import sum_spend
from ledger.audit.filters import Filters
from ledger.audit.paging import Pruned, open_view
from models.labels import INSTANCE_TYPE, NODE_POOL
from models.overlays import NodeOverlay
from models.records import BatchSandbox, Cluster, InstanceType, Node, Pod
from models.selector_text import parse_selector
from scheduler.packing.prices import quote
from tests.ledger.helpers import execute
from tests.ledger.spending import GPU, SIZE, SPECS, History, bought, costs, hour, listed, observed, pod

GROUPINGS = ("node_pool", "instance_type", "namespace", "label:team")


def test_a_node_is_shared_by_the_documented_rule(database):
    gpus = bought(price=8, size=SIZE | {GPU: 4})
    kept = bought(daemon_requests={"cpu": 2, "pods": 1})
    daemon = pod("system/agent", {"cpu": 1}, controller="DaemonSet/agent")
    rules = {
        "an empty node is idle": ([bought()], {"(idle)": 1}),
        "a pod pays for its largest part": (
            [bought(), pod("a/p", {"cpu": 2, "memory": 16})],
            {"a": 0.5, "(idle)": 0.5},
        ),
        "a GPU counts however little CPU comes with it": (
            [gpus, pod("a/p", {"cpu": 1, GPU: 3})],
            {"a": 6, "(idle)": 2},
        ),
        "pods that fill different resources share what is full": (
            [bought(), pod("a/p", {"cpu": 6}), pod("b/p", {"memory": 16})],
            {"a": 0.45, "b": 0.3, "(idle)": 0.25},
        ),
        "a pod that requests nothing pays for its slot": (
            [bought(), pod("a/p", {})],
            {"a": 0.01, "(idle)": 0.99},
        ),
        "an overfull node costs no more than its price": (
            [bought(), pod("a/p", {"cpu": 80, GPU: 1}), pod("b/p", {"cpu": 8})],
            {"a": 0.5, "b": 0.5, "(idle)": 0},
        ),
        "finished, waiting and stray pods pay nothing": (
            [bought(), pod("a/p", {}, phase="Succeeded"), pod("a/q", {}, None), pod("a/r", {}, "unknown")],
            {"(idle)": 1},
        ),
        "room kept for DaemonSets is theirs": ([kept], {"(daemonsets)": 0.25, "(idle)": 0.75}),
        "a reported daemon is not counted twice": ([kept, daemon], {"(daemonsets)": 0.25, "(idle)": 0.75}),
        "a namespace named idle is a group": (
            [bought(), pod("idle/p", {"cpu": 2})],
            {"idle": 0.25, "(idle)": 0.75},
        ),
        "thirds add up": (
            [bought(), *(pod(f"{name}/p", {"cpu": 8}) for name in "abc")],
            {"a": 0.333334, "b": 0.333333, "c": 0.333333, "(idle)": 0},
        ),
    }
    history = History(database, *(state for state, _ in rules.values()))
    found = {rule: history.costs(since=at, until=at + 1) for at, rule in enumerate(rules)}
    assert found == {rule: expected for rule, (_, expected) in rules.items()}


def test_a_period_is_cut_to_the_life_of_a_node_to_now_and_to_what_pruning_left(database):
    history = History(database, [], [bought()], [bought(price=10)], [], [bought(price=100)])
    assert history.spend()["total"] == 111
    assert history.spend(since=-50, until=1)["total"] == 0
    assert history.spend(since=1.5, until=2.25)["total"] == 3
    assert history.spend(since=1.25, until=1.5)["total"] == 0.25
    late = history.spend(since=4.5, until=99)
    assert (late["total"], late["node_hours"], late["until"]) == (50, 0.5, "2026-01-01T05:00:00.000000Z")

    execute(database, "UPDATE clusters SET oldest_revision = 3")
    execute(database, "DELETE FROM batches WHERE revision < 3")
    assert history.spend(since=2)["total"] == 110
    assert history.spend() == history.spend(since=2)
    for period in ({"since": 1.99}, {"until": 2}):
        with pytest.raises(Pruned, match="before 2026-01-01T02:00:00"):
            history.spend(**period)


def test_a_cluster_with_no_batch_yet_has_cost_nothing(database):
    assert History(database).costs() == {"(idle)": 0}


def test_a_node_that_must_be_reported_costs_nothing_until_it_is(database):
    awaited = [bought("lost", deadline=hour(9)), bought(deadline=hour(9)), pod("a/p", {"cpu": 8})]
    history = History(database, awaited, [bought(arrived=True), pod("a/p", {"cpu": 8})])
    spend = history.spend()
    assert (costs(spend), spend["awaited_hours"], spend["node_hours"]) == ({"a": 1, "(idle)": 0}, 2, 1)


def test_a_node_that_we_did_not_buy_is_priced_by_the_catalog_of_its_time(database):
    fleet = [observed(labels={NODE_POOL: "theirs"}), observed("bare", None), pod("a/p", {"cpu": 8})]
    spot = observed("spot", labels={"eks.amazonaws.com/capacityType": "SPOT"})
    history = History(
        database,
        fleet,
        [*fleet, listed(1)],
        [*fleet, listed(10), spot],
        [*fleet, listed(10), Cluster("default", node_fee=100), bought("ours", 1000)],
    )
    spend = history.spend("node_pool")
    assert (spend["total"], spend["estimated"]) == (1121, 121)
    assert [(line["name"], line["cost"], line["node_cost"]) for line in spend["lines"]] == [
        ("theirs", 121, 121),
        ("general", 0, 1000),
        (None, 1000, None),
    ]
    assert [tuple(each.values())[:3] for each in spend["unpriced"]] == [
        ("bare", 4, f"it has no {INSTANCE_TYPE} label"),
        ("n", 1, "the catalog has no type large"),
        ("spot", 1, "the catalog has no spot price for large"),
    ]
    assert [each["name"] for each in history.spend(namespace="a")["unpriced"]] == ["n"]


def test_an_estimate_follows_the_overlays_of_its_time(database):
    fleet, half = [observed(), listed(10)], NodeOverlay("half", factor=0.5)
    history = History(database, fleet, [*fleet, half], [*fleet, half, NodeOverlay("fee", (), 1, 1, 100)])
    assert history.spend()["estimated"] == 10 + 5 + 110


def test_filters_choose_whole_nodes_or_the_shares_of_some_pods(database):
    request = "r1"
    state = [
        bought(price=8),
        bought("m", 80, kind="dear"),
        pod("a/web", {"cpu": 1}, team="red", request=request),
        pod("a/warm", {"cpu": 2}, pool="a/python"),
        pod("b/db", {"cpu": 4}, "m", team=""),
    ]
    holder = BatchSandbox("a/eval", pool="a/python", pods=("a/warm",))
    history = History(database, state, [*state, holder], state, request=request)
    execute(database, "UPDATE requests SET submitter = 'token:ci'")
    rows = [
        ({}, {"": 120, "red": 3, "(ungrouped)": 6, "(idle)": 135}),
        ({"node": "n"}, {"red": 3, "(ungrouped)": 6, "(idle)": 15}),
        ({"instance_type": "dear"}, {"": 120, "(idle)": 120}),
        ({"namespace": "a"}, {"red": 3, "(ungrouped)": 6}),
        ({"namespace": "a", "node": "m"}, {}),
        ({"selector": parse_selector("team")}, {"": 120, "red": 3}),
        ({"pod": "b/db"}, {"": 120}),
        ({"pool": "a/python"}, {"(ungrouped)": 6}),
        ({"sandbox": "a/eval"}, {"(ungrouped)": 2}),
        ({"request": request}, {"red": 3}),
        ({"submitter": "token:ci"}, {"red": 3}),
        ({"submitter": "token:other"}, {}),
    ]
    assert [(filters, history.costs("label:team", **filters)) for filters, _ in rows] == rows


def test_a_claim_s_labels_and_token_count_while_it_holds_the_pod(database):
    state = [bought(price=8), pod("a/warm", {"cpu": 2}, team="platform", pool="a/python", request="fill")]

    def held(name, owner="", **labels):
        return [*state, BatchSandbox(name, labels=labels, owner=owner, pool="a/python", pods=("a/warm",))]

    red, relabelled = held("a/x", "agent", team="red", customer="acme"), held("a/x", "agent", team="blue")
    history = History(database, state, red, red, relabelled, held("a/y"), state, request="fill")
    execute(database, "UPDATE requests SET submitter = 'token:ci'")
    rows = [
        ("team", {}, {"platform": 6, "red": 4, "blue": 2, "(idle)": 36}),
        ("customer", {}, {"acme": 4, "(ungrouped)": 8, "(idle)": 36}),
        ("team", {"since": 2.5, "until": 3.5}, {"red": 1, "blue": 1, "(idle)": 6}),
        ("team", {"selector": parse_selector("customer=acme")}, {"red": 4}),
        ("team", {"selector": parse_selector("!customer")}, {"platform": 6, "blue": 2}),
        ("team", {"sandbox": "a/y"}, {"platform": 2}),
        ("team", {"submitter": "token:agent"}, {"red": 4, "blue": 2}),
        ("team", {"submitter": "token:ci"}, {"platform": 6}),
    ]
    assert [(by, filters, history.costs(f"label:{by}", **filters)) for by, filters, _ in rows] == rows


def random_states(rng):
    def some_node(name):
        if rng.random() < 0.3:
            return observed(name, rng.choice(["large", "unlisted"]))
        size = {"cpu": rng.choice([4, 16]), "memory": 32, "pods": 10, GPU: rng.choice([0, 2])}
        kept = rng.choice([{}, {"cpu": 2, "pods": 1}])
        waits = {"deadline": hour(99)} if rng.random() < 0.2 else {}
        return bought(
            name, rng.random(), size, rng.choice("xy"), rng.choice("st"), daemon_requests=kept, **waits
        )

    def some_pod(name):
        requests = {name: rng.randint(1, most) for name, most in (("cpu", 4), ("memory", 12), (GPU, 1))}
        requests = dict(rng.sample(sorted(requests.items()), rng.randint(0, 3)))
        team, controller = rng.choice([None, "idle", "red"]), rng.choice(["", "", "DaemonSet/d"])
        made = pod(name, requests, rng.choice(["n0", "n1", "n2", None]), team, controller)
        return replace(made, phase=rng.choice([None] * 5 + ["Failed"]))

    makers = {f"n{index}": some_node for index in range(3)} | {"large": lambda _: listed(rng.random())}
    makers |= {f"{namespace}/p{index}": some_pod for namespace in "ab" for index in range(5)}
    state = {}
    for _ in range(16):
        for name in rng.sample(sorted(makers), rng.randint(0, 6)):
            state[name] = makers[name](name) if rng.random() < 0.8 else None
        yield [record for record in state.values() if record]


def plain_costs(states, by, since, until):
    """The rule of docs/cost.md, applied afresh to each revision."""
    lines = Counter()
    for start, state in enumerate(states):
        hours = max(0, min(start + 1, until) - max(start, since))
        catalog = {each.name: each.offerings[0].price for each in state if isinstance(each, InstanceType)}
        for node in (each for each in state if isinstance(each, Node)):
            purchase = node.purchase
            kind = purchase.instance_type if purchase else node.labels[INSTANCE_TYPE]
            price = (0 if purchase.deadline else purchase.price) if purchase else catalog.get(kind, 0)
            kept, tenants = Counter(purchase.daemon_requests if purchase else {}), []
            for each in state:
                if isinstance(each, Pod) and each.node == node.name and not each.phase:
                    spec = SPECS[each.spec]
                    requests = Counter(spec.requests, pods=1)
                    groups = purchase and purchase.node_pool, kind, spec.namespace, spec.labels.get("team")
                    line = "(daemonsets)" if spec.controller else groups[GROUPINGS.index(by)] or "(ungrouped)"
                    tenants.append((line, requests))
                    kept -= requests if spec.controller else Counter()
            tenants.append(("(daemonsets)", kept))
            full = largest_part(sum((requests for _, requests in tenants), Counter()), node)
            shares = sum(largest_part(requests, node) for _, requests in tenants)
            lines["(idle)"] += price * hours * (1 - full)
            for line, requests in tenants if shares else ():
                lines[line] += price * hours * full * largest_part(requests, node) / shares
    return lines


def largest_part(requests, node):
    return min(1, max(requests[name] / amount for name, amount in node.allocatable.items() if amount))


def test_random_histories_cost_what_a_sum_over_each_revision_gives(database):
    for seed in range(5):
        rng = random.Random(seed)
        history = History(database, *random_states(rng))
        since, until = rng.uniform(-1, 6), rng.uniform(10, 17)
        totals = set()
        for by in GROUPINGS:
            spend, expected = history.spend(by, since, until), plain_costs(history.states, by, since, until)
            found = Counter(costs(spend))
            assert all(abs(found[line] - expected[line]) < 2e-6 for line in {*found, *expected}), (seed, by)
            totals.add(spend["total"])
            if by in ("node_pool", "instance_type"):
                assert sum(line["node_cost"] or 0 for line in spend["lines"]) == pytest.approx(spend["total"])
        (total,) = totals
        assert total > 0
        middle = rng.choice([8, rng.uniform(6, 10)])
        halves = history.spend(since=since, until=middle), history.spend(since=middle, until=until)
        assert sum(half["total"] for half in halves) == pytest.approx(total, abs=2e-6)


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_pods_that_ended_before_the_period_are_not_read(database):
    tenants = [pod(f"a/p{number}", {}) for number in range(300)]
    history = History(database, [bought()], [bought()], [bought(), *tenants])
    execute(
        database,
        f"""INSERT INTO pods (cluster_id, name, from_revision, until_revision, bound, spec, node, rest)
        SELECT {history.id}, 'a/old' || n, 1, 2, false, '', 'n' || n, '{{}}'
        FROM generate_series(1, 3000) n;
        ANALYZE pods""",
    )
    reads = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'pods'"
    with database.read() as connection:
        # Plan as for a large table: no plain scan, and a strong wish for the first row.
        connection.exec_driver_sql("SET LOCAL enable_seqscan = off; SET LOCAL cursor_tuple_fraction = 0.001")
        before = connection.exec_driver_sql(reads).scalar()
        view = open_view(connection, history.name, filters=Filters(since=hour(2)))
        assert costs(sum_spend([view], ["namespace"], hour(3), quote)) == {"a": 1, "(idle)": 0}
        assert 300 <= connection.exec_driver_sql(reads).scalar() - before < 1000

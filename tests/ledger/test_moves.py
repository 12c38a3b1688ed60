"""What the ledger tells of moves and evictions that the real engine made."""

import re
from datetime import timedelta

import pytest

from ledger.audit.cost.spend import sum_spend
from ledger.audit.events import list_events
from ledger.audit.filters import Filters
from ledger.audit.moves import list_evictions, list_moves
from ledger.audit.narrowing import Meaningless
from ledger.audit.nodes import list_nodes
from ledger.audit.paging import Key, open_view
from ledger.audit.status import read_status
from models.selector_text import parse_selector
from scheduler.packing.prices import quote
from tasks.maintenance.pruning import prune
from tasks.maintenance.verifying import breaches
from tests.builders import manifest
from tests.ledger.fleets import Clocked, Wasteful, deployment, general, large, mode, replica, small
from tests.shared import ROOT

WEB = ["default/web-0", "default/web-1"]


def listed(fleet, lister, at=None, limit=1, **filters):
    """Page by page."""
    found, after = [], Key()
    with fleet.database.read() as connection:
        view = open_view(connection, fleet.cluster, at, Filters(**filters))
        while after:
            page = lister(view, after, limit)
            found += page.items
            after = page.last
    return found


def column(fleet, lister, field, **options):
    return [each[field] for each in listed(fleet, lister, **options)]


def event_types(fleet, **filters):
    return column(fleet, list_events, "type", limit=1000, **filters)


def status(fleet):
    with fleet.database.read() as connection:
        return read_status(connection, None)


def figures(fleet, *names):
    return [status(fleet)["clusters"][0]["moves"][name] for name in names]


def test_a_move_is_listed_once_in_the_phase_that_it_had_at_each_revision(database):
    fleet = Wasteful(database)
    assert listed(fleet, list_moves) == [] and figures(fleet, "search", "saved") == [None, 0]
    fleet.search("Advise")
    (advice,) = listed(fleet, list_moves)
    assert (advice["phase"], advice["saving"], advice["pods"]) == ("Advised", 1.5, 2)
    assert advice["new"] == [{"name": None, "instance_type": "small", "price": 0.5}]
    assert figures(fleet, "advised", "advised_saving", "under_way") == [1, 1.5, 0]
    (search,) = figures(fleet, "search")
    assert search["hourly"] == 4 and search["above_floor"] == pytest.approx(4 - search["floor"])
    assert [(each["obstacle"], each["node"]) for each in search["blocked"]] == [("do-not-disrupt", "kept")]

    def later():
        fleet.wait(hours=2)
        fleet.send(large())

    seen = {}
    for step, phase, evictions in [
        (lambda: fleet.search("Act"), "Moving", []),
        (lambda: fleet.arrive("new"), "Moving", ["Evicting", "Evicting"]),
        (lambda: fleet.succeed(0), "Moving", ["Done", "Evicting"]),
        (lambda: fleet.succeed(1), "Done", ["Done", "Done"]),
        (later, "Done", ["Done", "Done"]),
    ]:
        step()
        assert column(fleet, list_moves, "phase") == ["Withdrawn", phase]
        assert column(fleet, list_evictions, "phase") == evictions
        moving = phase == "Moving"
        assert [each["name"] for each in listed(fleet, list_nodes) if each["closed"]] == ["old"] * moving
        expected = [moving, 1.5 * moving, 1.5 * (not moving), evictions.count("Done")]
        assert figures(fleet, "under_way", "under_way_saving", "saved", "evictions") == expected
        seen[fleet.plan.revision] = listed(fleet, list_moves), listed(fleet, list_evictions)
    for revision, lists in seen.items():
        assert (listed(fleet, list_moves, revision), listed(fleet, list_evictions, revision)) == lists
    (_, move), (first, _) = seen[fleet.plan.revision]
    way = [first[name] for name in ("pod", "node", "target", "successor", "for", "reason")]
    assert way == [WEB[0], "old", "new", "default/web-2", move["name"], "Consolidation"]
    assert "move.forgotten" in event_types(fleet)


def test_the_filters_find_moves_evictions_and_their_events(database):
    fleet = Wasteful(database)
    before = fleet.now
    fleet.consolidate()
    for filters, pods in [
        ({"node": "old"}, WEB),
        ({"node": "new"}, WEB),
        ({"node": "kept"}, []),
        ({"instance_type": "small"}, WEB),
        ({"instance_type": "large"}, WEB),
        ({"instance_type": "other"}, []),
        ({"namespace": "default"}, WEB),
        ({"namespace": "def"}, []),
        ({"pod": WEB[1]}, WEB[1:]),
        ({"pod": "default/web-2"}, WEB[:1]),
        ({"pod": "default/db-0"}, []),
        ({"pool": "default/web"}, []),
        ({"selector": parse_selector("app=web")}, WEB),
        ({"selector": parse_selector("app=db")}, []),
        ({"since": before}, WEB),
        ({"since": fleet.now}, []),
        ({"until": before}, []),
        ({"until": fleet.now}, WEB),
    ]:
        assert column(fleet, list_evictions, "pod", **filters) == pods, filters
        assert len(listed(fleet, list_moves, **filters)) == bool(pods), filters
        done = column(fleet, list_events, "name", event_types=("eviction.done",), **filters)
        assert done == pods or "instance_type" in filters, filters
    for filters in ({"node": "old"}, {"node": "new"}, {"instance_type": "small"}):
        assert "move.done" in event_types(fleet, **filters)
    assert {"node.active", "node.closed", "pod.evicting"} <= set(event_types(fleet, node="old"))
    assert not any(each.startswith(("move.", "eviction.")) for each in event_types(fleet, node="kept"))
    for lister in (list_moves, list_evictions):
        with pytest.raises(Meaningless):
            listed(fleet, lister, submitter="loopback")


def test_a_refused_eviction_fails_the_move_and_counts_as_no_eviction_and_no_saving(database):
    fleet = Wasteful(database)
    fleet.search("Act")
    fleet.arrive("new")
    fleet.succeed(0)
    fleet.send(manifest("podstow.io/v1", "EvictionFailure", "web-1", spec={"reason": "denied"}))
    (move,) = listed(fleet, list_moves)
    assert (move["phase"], move["cause"]) == ("Failed", "default/web-1 could not be evicted: denied")
    assert column(fleet, list_evictions, "pod") == WEB[:1]
    assert figures(fleet, "done", "failed", "evictions", "saved") == [0, 1, 1, 0]


def test_a_pod_that_is_lost_with_its_node_was_not_evicted(database):
    fleet = Wasteful(database)
    fleet.send(mode("Act", readiness="Reported"), manifest("podstow.io/v1", "Interruption", "old", spec={}))
    gone = [{"kind": "Node", "name": "old"}, *({"kind": "Pod", "name": f"web-{n}"} for n in (0, 1))]
    fleet.send(delete=gone)
    fleet.send(replica("web", 2), replica("web", 3))
    assert event_types(fleet).count("eviction.done") == 2
    assert listed(fleet, list_evictions) == [] and figures(fleet, "evictions", "saved") == [0, 0]


def test_a_pod_that_moves_twice_has_two_evictions_and_pruning_keeps_the_totals(database):
    fleet = Clocked(database)
    fleet.send(mode("Act"), large(), general(), deployment("web", 2))
    fleet.send(small())
    fleet.wait(hours=3)
    fleet.send(small() | {"metadata": {"name": "bargain"}, "spec": small()["spec"] | {"price": 0.125}})
    between = fleet.now
    fleet.wait(minutes=10)
    moves, evictions = listed(fleet, list_moves), listed(fleet, list_evictions)
    assert [each["saving"] for each in moves] == [1.5, 0.375]
    assert [each["for"] for each in evictions] == [each["name"] for each in moves for _ in range(2)]
    assert len({each["pod"] for each in evictions}) == 2
    for before in (between, fleet.now):
        prune(database, ["c"], before)
        assert (listed(fleet, list_moves), listed(fleet, list_evictions)) == (moves[1:], evictions[2:])
        assert figures(fleet, "done", "evictions", "saved") == [2, 4, 1.875]
        assert breaches(database, "c", fleet.config) == []
    fleet.wait(hours=2)
    fleet.send(large())
    assert listed(fleet, list_moves) == moves[1:]


def test_both_nodes_are_paid_for_during_a_move_and_each_pod_once(database):
    fleet = Wasteful(database)
    fleet.search("Act")

    def hourly():
        """Over the next six minutes."""
        since = fleet.now
        fleet.wait(minutes=6)
        with database.read() as connection:
            view = open_view(connection, "c", filters=Filters(since=since))
            spend = sum_spend([view], ["label:app"], fleet.now, quote)
        return {line["name"] or line["kind"]: round(10 * line["cost"], 4) for line in spend["lines"]}

    assert hourly() == {"web": 0.5, "db": 0.25, "idle": 3.25}
    fleet.arrive("new")
    assert hourly() == {"web": 0.5, "db": 0.25, "idle": 3.75}
    fleet.succeed(0)
    assert hourly() == {"web": 0.5, "db": 0.25, "idle": 3.75}
    fleet.succeed(1)
    assert hourly() == {"web": 0.5, "db": 0.25, "idle": 1.75}


def test_a_search_is_backlog_only_while_it_is_due_and_holds_up_no_request(database):
    def backlog():
        return status(fleet)["queues"][1]["backlog"]

    fleet = Wasteful(database, ago=-timedelta(hours=1))
    fleet.send(mode("Advise", readiness="Reported"))
    assert fleet.plan.pack_at and backlog() == 0
    fleet = Wasteful(database, "earlier")
    fleet.send(mode("Advise", readiness="Reported"))
    assert [each.status for each in fleet.plan.outcomes.values()] == ["done"] and backlog() == 1
    fleet.wait(days=1)
    assert backlog() == 0


def test_every_type_of_event_that_moves_make_is_documented():
    files = (ROOT / "scheduler/disruption").glob("*.py")
    source = "".join(each.read_text() for each in files)
    types = set(re.findall(r'"((?:move|eviction|consolidation|node|pod)\.[a-z_]+)"', source))
    documented = set(re.findall(r"`([a-z_.]+)`", (ROOT / "docs/api.md").read_text()))
    assert "move.done" in types and types <= documented

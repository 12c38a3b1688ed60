"""`replay` and `verify` pass an honest record of moves, and fail one that was altered or broke a rule."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from models.batches import Event
from models.disruption import Move, PodDisruptionBudget
from models.records import Node
from models.specs import Pace, Requirement
from scheduler.config import Config
from scheduler.invariants import InvariantChecker
from tasks.maintenance.verifying import breaches
from tasks.replay.replaying import replay
from tasks.replay.what_if import what_if
from tests.builders import changes, instance_type, manifest, settings, workload
from tests.explain.conftest import ledger  # noqa: F401
from tests.explain.harness import wasteful
from tests.ledger.helpers import query
from tests.replay.histories import History
from tests.replay.test_replay import damaged, edit, places
from tests.sandboxes.harness import sandbox


@pytest.fixture
def moved(ledger):  # noqa: F811
    cluster = wasteful(ledger)
    cluster.run(600)
    cluster.wait(7200)
    return cluster


def batch_of_the_move(cluster):
    [found] = (plan for plan in cluster.plans if any(each.type == "move.started" for each in plan.events))
    return found.revision


def test_an_altered_move_eviction_or_search_is_named(database):
    cluster = wasteful(database)
    cluster.run(600)
    cluster.wait(7200)
    batch = batch_of_the_move(cluster)
    assert replay(database, "c", Config(), None)["differences"] == []
    assert breaches(database, "c", Config()) == []
    for sql, table, field in [
        ("UPDATE moves SET phase = 'Failed'", "moves", "phase"),
        ("UPDATE evictions SET target = 'elsewhere'", "evictions", "target"),
        ("DELETE FROM evictions", "evictions", ""),
        (edit("batches", "proposal", "0.55", "0.56", f"revision = {batch}"), "batches", "saving"),
    ]:
        with damaged(database, sql):
            found = places(replay(database, "c", Config(), None))
        assert any(each[:2] == (batch, table) and each[3].endswith(field) for each in found), (sql, found)


def test_the_workers_own_record_of_an_interruption_is_sound(database):
    history = History(database)
    market = instance_type("t", 2, "8Gi", 1), instance_type("spare", 2, "8Gi", 2)
    history.send(*market, workload("Deployment", "web", replicas=2))
    [(name,)] = query(database, "SELECT DISTINCT name FROM nodes")
    history.queue(settings(consolidation="Act"), manifest("podstow.io/v1", "Interruption", name))
    history.decide()
    history.propose()
    history.decide()
    assert query(database, "SELECT reason, phase FROM moves") == [("Interruption", "Done")]
    assert history.assert_sound()["packings"] == 2


def test_a_search_tried_again_with_the_same_settings_moves_the_same_pods(moved):
    found = what_if(moved.database, "c", batch_of_the_move(moved), Config(), "default", None)
    assert (found["moves"], found["what_if"]) == ([], found["recorded"])


def found_in(cluster, alter_event=lambda event: event, slipped_in=(), **spec_changes):
    """The breaches in the cluster's events once altered. Records are slipped in just before the move."""
    specs = {key: replace(spec, **spec_changes) for plan in cluster.plans for key, spec in plan.specs.items()}
    checker, found = InvariantChecker(specs, lambda resource: True), []
    for plan in cluster.plans:
        for event in filter(None, map(alter_event, plan.events)):
            for record in slipped_in if event.type == "move.started" else ():
                found += checker.see(Event("applied", record.kind, record.name, record))
            found += checker.see(event)
        found += checker.end_batch()
    return "\n".join(found)


def changing(kind, **fields):
    def alter(event):
        is_hit = event.kind == kind and event.record
        return Event(event.type, kind, event.name, replace(event.record, **fields)) if is_hit else event

    return alter


def test_each_rule_of_a_move_can_be_found_broken(moved):
    assert found_in(moved) == ""
    assert not moved.state.all(Move) and len(moved.state.all(Node)) == 1
    victim = next(each.name for plan in moved.plans for each in plan.events if each.type == "pod.evicted")
    budget = PodDisruptionBudget("default/all", (), Pace(2, percent=False))
    lax = PodDisruptionBudget("default/lax", (), Pace(1, percent=False))
    assert found_in(moved, slipped_in=[lax]) == ""
    for operator, values, covers in [
        ("In", ("web",), True),
        ("NotIn", ("web",), False),
        ("Exists", (), True),
        ("DoesNotExist", (), False),
    ]:
        selective = replace(budget, selector=(Requirement("app", operator, values),))
        assert bool(found_in(moved, slipped_in=[selective])) == covers
    for words, alteration in {
        "consolidation was not Act": {"alter_event": changing("Cluster", consolidation="Advise")},
        "Podstow did not buy its node": {"alter_event": changing("Node", purchase=None)},
        "its node was marked do-not-disrupt": {"alter_event": changing("Node", keep=True)},
        "the room held for": {"alter_event": changing("Node", allocatable={"cpu": 1000, "pods": 9})},
    }.items():
        assert words in found_in(moved, **alteration)
    assert "left over from move" in found_in(
        moved, lambda each: None if each.type == "node.released" else each
    )
    assert "no move had planned" in found_in(moved, lambda each: None if each.kind == "Eviction" else each)
    assert "it was marked do-not-disrupt" in found_in(moved, do_not_disrupt=True)
    assert "it was marked do-not-disrupt" in found_in(moved, do_not_disrupt=timedelta(days=1))
    assert "it had no controller" in found_in(moved, controller="")
    assert "it had not opted in" in found_in(moved, controller="Job/web")
    assert found_in(moved, controller="Job/web", do_not_disrupt=False) == ""
    assert "default/all had no pod to spare" in found_in(moved, slipped_in=[budget])
    assert "two PodDisruptionBudgets" in found_in(moved, slipped_in=[budget, lax])
    holder = replace(changes(sandbox("job")).apply[0], pods=(victim,))
    assert f"sandbox {holder.name} held it" in found_in(moved, slipped_in=[holder])

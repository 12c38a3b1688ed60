import random
from dataclasses import replace

import pytest
import yaml

from ledger.audit.paging import NotFound
from scheduler.config import Config
from scheduler.placement.profiles import BUILT_IN
from tasks.config import load_config
from tests.builders import (
    changes,
    instance_type,
    node,
    node_pool,
    pod,
    pods,
    settings,
    taint,
)
from tests.config.extender import Extender, keeping, offered
from tests.config.files import HEAD
from tests.explain.harness import Recorded, event_types, ranking
from tests.generated import random_market, random_nodes, random_pods

GIB = 2**30


@pytest.mark.parametrize("profile", BUILT_IN)
def test_every_decision_of_generated_batches_comes_out_as_recorded(recorded, profile):
    seen = {"placed": 0, "waiting": 0, "packed": 0}
    for seed in range(2):
        rng = random.Random(f"{profile}{seed}")
        cluster = recorded(name=f"c{seed}")
        cluster.decide(changes(settings(profile=profile), random_nodes(rng, 6), random_pods(rng, 8)))
        needs_buying = [instance_type("xl", "16", "64Gi", 1), pod("large", "12")]
        market = random_market(rng) + needs_buying if seed % 2 else []
        cluster.decide(changes(random_pods(rng, 6, "q"), market), changes(delete=["Node/n0", "Pod/p1"]))
        # The packer's answer shares a batch with a request, which frees room for older pods.
        later = changes(random_nodes(rng, 2, "m"), random_pods(rng, 4, "s"), delete=["Node/n1"])
        cluster.decide(later, proposal=cluster.propose())
        for plan in cluster.plans:
            for then in {e.name: e for e in plan.events if e.kind == "Pod"}.values():
                if then.type not in ("pod.placed", "pod.waiting", "pod.packed"):
                    continue
                found, decision = cluster.explain("pod", then.name, plan.revision), then.record.decision
                assert f"pod.{found['outcome']}" == then.type
                assert found["evidence"] == "recomputed", found["notes"]
                seen[found["outcome"]] += 1
                if decision:
                    scoring = found["scoring"]
                    second = [(decision.runner_up, decision.runner_up_score)] if decision.runner_up else []
                    assert ranking(found)[:2] == [(then.record.node, decision.score), *second]
                    assert scoring["removed"] == decision.removed
                    assert scoring["feasible"] + sum(decision.removed.values()) == scoring["nodes"]
                    for each in scoring["ranking"]:
                        parts = (each["scores"][name] * n for name, n in scoring["weights"].items())
                        assert sum(parts) == each["total"]
    assert seen["placed"] > 15 and seen["waiting"] and seen["packed"], seen


def test_a_pod_is_shown_the_room_that_earlier_pods_of_its_batch_left(database):
    cluster = Recorded(database, node("a", "4"), node("b", "3"), node("c", taints=[taint("team")]))
    cluster.send(pods("p", 2, "3"))
    first, second = cluster.explain("pod", "p-0"), cluster.explain("pod", "default/p-1")
    assert [name for name, _ in ranking(first)] == ["a", "b"]
    assert first["scoring"]["removed"] == {"TaintToleration": 1}
    assert [name for name, _ in ranking(second)] == ["b"]
    assert second["scoring"]["removed"] == {"TaintToleration": 1, "NodeResourcesFit": 1}
    assert second["scoring"]["reasons"]["Insufficient cpu"] == 1
    assert second["summary"] == "Pod default/p-1 was placed on b, the only node that passed the filters."
    when = {"revision": 2, "time": "2030-01-01T00:00:02.000000Z", "request": "r1", "submitter": "token:ana"}
    assert second["decided"] == when

    cluster.send(settings(profile="classic"), node("d", "64"), delete=["Pod/p-0", "Pod/p-1", "Node/a"])
    gone = cluster.explain("pod", "p-1")
    assert (gone["scoring"], gone["decided"]) == (second["scoring"], when)
    assert gone["deleted"]["revision"] == 3
    assert event_types(gone) == ["pod.placed", "pod.deleted"]


def test_a_name_used_again_gives_its_latest_life_unless_at_is_earlier(recorded):
    cluster = recorded(node("a"), node("b", "2"), pod("p"))
    cluster.send(delete=["Pod/p"])
    cluster.send(pod("p", on="b"))
    latest = cluster.explain("pod", "p")
    assert (latest["outcome"], latest["node"], event_types(latest)) == ("bound", "b", ["pod.applied"])
    assert [cluster.explain("pod", "p", at)["node"] for at in (1, 2)] == ["a", "a"]
    assert [bool(cluster.explain("pod", "p", at)["deleted"]) for at in (1, 2, 3)] == [False, True, False]
    with pytest.raises(NotFound, match="by revision 0"):
        cluster.explain("pod", "p", 0)
    with pytest.raises(NotFound, match="has never had a pod named other/p"):
        cluster.explain("pod", "other/p")


def test_the_placement_is_found_behind_many_reports_and_after_the_pod_finished(recorded):
    cluster = recorded(node("a"), node("b", "2"), pod("p"))
    placed = cluster.explain("pod", "p")
    for number in range(40):
        cluster.send(pod("p", on="a", labels={"n": str(number)}))
    cluster.send(pod("p", on="a") | {"status": {"phase": "Succeeded"}})
    found = cluster.explain("pod", "p")
    assert (found["scoring"], found["decided"]) == (placed["scoring"], placed["decided"])
    assert found["phase"] == "Succeeded" and "It has finished" in found["summary"]
    assert len(found["timeline"]) == 20 and found["timeline_cut"] and not placed["timeline_cut"]


def test_placement_groups_are_named_when_they_beat_the_scores(recorded):
    cluster = recorded(node("a", "64"), node("b"), pod("db", on="b", groups={"group": "db"}))
    cluster.send(pod("p", groups={"prefer": "db"}))
    found = cluster.explain("pod", "p")
    assert [name for name, _ in ranking(found)] == ["b", "a"]
    assert "placement groups put ahead of a" in found["summary"]


def test_the_record_stands_when_this_engine_would_choose_otherwise(recorded):
    cluster = recorded(node("a", "4"), node("b", "16"))
    # An unrecorded change of what "default" means is how another engine looks from here.
    cluster.config, cluster.engine_version = Config({"default": BUILT_IN["classic"]}), "0"
    cluster.send(pod("p"))
    found, decision = cluster.explain("pod", "p"), cluster.pod("p").decision
    assert found["evidence"] == "differs"
    assert ranking(found) == [("b", decision.score), ("a", decision.runner_up_score)]
    assert all(each["scores"] == {} for each in found["scoring"]["ranking"])
    assert "engine version 0" in found["notes"][0]


def test_recorded_reasons_stand_when_the_filters_would_give_others(recorded):
    cluster = recorded(node("a", taints=[taint("team")]))
    lax = replace(BUILT_IN["default"], filters=BUILT_IN["default"].filters[3:])
    cluster.config = Config({"default": lax})
    cluster.send(pod("p", "8"))
    found = cluster.explain("pod", "p")
    assert (found["evidence"], found["waiting"]["nearest"]) == ("differs", None)
    assert found["waiting"]["reasons"] == {"Insufficient cpu": 1}


def test_extenders_answer_from_the_record_even_after_they_left_the_configuration(recorded, tmp_path):
    with Extender() as server:
        server.answers["filter"] = keeping(lambda pod, node: pod == "p" and node != "a")
        server.answers["prioritize"] = lambda body: [
            {"Host": name, "Score": 9 * (name == "c")} for name in offered(body)
        ]
        path = tmp_path / "scheduler.yaml"
        path.write_text(
            yaml.safe_dump(HEAD | {"extenders": [server.entry(prioritizeVerb="prioritize", weight=2)]})
        )
        cluster = recorded(node("a"), node("b"), node("c"), pod("p"), pod("q"), config=load_config(path))
        calls = len(server.calls)
        placed, refused = cluster.explain("pod", "p"), cluster.explain("pod", "q")
        cluster.config = Config()
        assert cluster.explain("pod", "p") == placed
        assert len(server.calls) == calls
    [extender] = placed["scoring"]["removed"]
    scores = [(each["node"], each["scores"][extender]) for each in placed["scoring"]["ranking"]]
    assert (scores, placed["scoring"]["weights"][extender]) == ([("c", 90), ("b", 0)], 2)
    assert (refused["evidence"], refused["waiting"]["reasons"]) == ("recomputed", {"no licence": 3})


def test_a_waiting_pod_is_told_the_nearest_node_then_and_now(recorded):
    cluster = recorded(
        node("far", "1"),
        node("near", "4", "8Gi"),
        node("tainted", "64", "64Gi", taints=[taint("team")]),
        pod("first", "2"),
        pod("big", "5", "1Gi"),
    )
    cluster.send(delete=["Pod/first"])
    wait = cluster.explain("pod", "big")["waiting"]
    lack = {"resource": "cpu", "wanted": 5000, "free": 2000, "short": 3000}
    assert wait["nearest"] == {"node": "near", "lacks": [lack], "objections": []}
    assert wait["nearest_now"]["lacks"] == [lack | {"free": 4000, "short": 1000}]
    assert wait["refusal"] == "No node can be bought: the cluster has no instance types."


def test_room_that_a_changed_pod_gave_up_in_the_same_batch_counts_as_free(recorded):
    cluster = recorded(node("a", "4"), pod("grown", "3"))
    cluster.send(pod("big", "5"), pod("grown", "6"))
    [lack] = cluster.explain("pod", "big")["waiting"]["nearest"]["lacks"]
    assert (lack["free"], lack["short"]) == (4000, 1000)


def test_the_nearest_node_lists_every_objection_and_not_just_the_first(recorded):
    cluster = recorded(node("a", "4", "1Gi", taints=[taint("team")]), pod("p", "1", "3Gi"))
    nearest = cluster.explain("pod", "p")["waiting"]["nearest"]
    assert [(each["resource"], each["short"]) for each in nearest["lacks"]] == [("memory", 2 * GIB)]
    assert "taint" in nearest["objections"][0]


def test_a_refusal_is_kept_as_it_was_when_the_catalog_has_changed(recorded):
    cluster = recorded(node("a"), instance_type("s", "4", "8Gi", 1), node_pool(limits={"cpu": "1"}))
    cluster.send(pod("p", "3"), pod("q", "3"), pack=False)
    assert cluster.explain("pod", "q")["waiting"]["packing"]
    cluster.pack()
    cluster.send(node_pool(), delete=["Pod/q", "Node/a"])
    found = cluster.explain("pod", "q")
    assert "NodePool default limits cpu to 1" in found["waiting"]["refusal"]
    assert (found["waiting"]["nearest"]["node"], found["waiting"]["nearest_now"]) == ("a", None)
    assert "when it was deleted" in found["summary"]


@pytest.mark.parametrize(
    ("manifest", "outcome", "words"),
    [
        pytest.param(pod("p", schedulingGates=[{"name": "x"}]), "waiting", "scheduling gates", id="gated"),
        pytest.param(pod("p", schedulerName="volcano"), "undecided", "scheduler, volcano", id="not ours"),
        pytest.param(pod("p") | {"status": {"phase": "Failed"}}, "undecided", "(Failed)", id="finished"),
        pytest.param(pod("p", on="elsewhere"), "bound", "came bound to elsewhere", id="bound"),
    ],
)
def test_a_pod_that_no_node_was_asked_about_says_so(recorded, manifest, outcome, words):
    cluster = recorded(settings(schedulerNames=["default-scheduler"]), node("a"), manifest)
    found = cluster.explain("pod", "p")
    assert (found["outcome"], found["evidence"], found["scoring"]) == (outcome, "recorded", None)
    assert words in found["summary"]


@pytest.mark.parametrize("error", [KeyError("gone"), SystemExit(3)], ids=["an exception", "an exit"])
def test_the_record_stands_whatever_goes_wrong_in_deciding_again(recorded, monkeypatch, error):
    def fail(*_):
        raise error

    cluster = recorded(
        node("a"), instance_type("t", 8, "8Gi", 1), pod("placed"), pod("big", 7), pod("huge", 99)
    )
    before = {name: cluster.explain("pod", name) for name in ("placed", "big", "huge")}
    assert {each["evidence"] for each in before.values()} == {"recomputed"}
    monkeypatch.setattr("tasks.explain.inquiry.batch_config", fail)
    for name, whole in before.items():
        found = cluster.explain("pod", name)
        [note] = found["notes"]
        assert f"cannot be worked out again: {type(error).__name__}" in note
        assert (found["evidence"], found["summary"]) == ("differs", whole["summary"])
    assert cluster.explain("node", before["big"]["node"])["evidence"] == "differs"

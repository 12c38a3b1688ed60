import pytest

from models.batches import Event
from models.records import Pod
from scheduler.invariants import InvariantChecker
from tests.builders import (
    GPU,
    HOST,
    Bench,
    changes,
    limit_range,
    manifest,
    messages,
    near,
    node,
    plan,
    pod,
    pods,
    resource_quota,
    seats,
    workload,
)
from tests.disruption.harness import HOUR, refusal, wasteful
from tests.quotas.harness import SMALL, Teams, deployment
from tests.sandboxes.harness import pool, sandbox

BIG = node("n", "64", "256Gi", more={GPU: "8"})
OVER = "The API server would refuse it: it would exceed ResourceQuota default/compute, which limits "


@pytest.mark.parametrize(
    "five",
    [workload("Deployment", "web", replicas=5), workload("StatefulSet", "db", replicas=5), pods("p", 5)],
    ids=["Deployment", "StatefulSet", "Pods"],
)
def test_nothing_is_bought_for_the_pods_that_a_quota_refuses(five):
    result = plan(SMALL, five, resource_quota({"cpu": "2"}), explain=True)
    assert (len(seats(result)), result["cost"]["hourly"], result["warnings"]) == (2, 1, [])
    assert list(messages(result).values()) == [f"{OVER}requests.cpu to 2."] * 3
    assert len(result["explanations"]) == 5


@pytest.mark.parametrize(
    ("hard", "options", "allowed"),
    [
        ({"pods": 3}, {}, 3),
        ({"count/pods": 1, "services": 0, "count/deployments.apps": 0}, {}, 1),
        ({"requests.memory": "2.5Gi"}, {"memory": "1Gi"}, 2),
        ({"limits.cpu": "7"}, {"more": {"cpu": "3"}}, 2),
        ({"limits.cpu": "7"}, {"more": {"cpu": "3"}, "overhead": {"cpu": "1"}}, 1),
        ({f"requests.{GPU}": 3}, {"more": {GPU: "1"}}, 3),
        ({f"requests.{GPU}": 0}, {}, 4),
        ({"cpu": "9", "requests.cpu": "2"}, {}, 2),
    ],
)
def test_each_key_counts_what_the_api_server_counts(hard, options, allowed):
    assert len(seats(plan(BIG, resource_quota(hard), pods("p", 4, **options)))) == allowed


def of_class(operator, *values):
    expression = {"scopeName": "PriorityClass", "operator": operator, "values": list(values)}
    return {"scopeSelector": {"matchExpressions": [expression]}}


def test_scopes_narrow_a_quota():
    abroad = near(HOST, app="x")
    next(iter(abroad["affinity"]["podAffinity"].values()))[0]["namespaces"] = ["other"]
    classes = [
        manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=1, globalDefault=name == "usual")
        for name in ("usual", "high")
    ]
    sent = [pod("idle", None), pod("timed", activeDeadlineSeconds=60), pod("high", priorityClassName="high")]

    def refused(**spec):
        result = plan(BIG, classes, resource_quota({"pods": 0}, **spec), sent, pod("abroad", **abroad))
        return {name for name, message in messages(result).items() if OVER in message}

    assert refused(scopes=["BestEffort"]) == {"idle"}
    assert refused(scopes=["Terminating"]) == {"timed"}
    assert refused(scopes=["NotTerminating", "NotBestEffort"]) == {"high", "abroad"}
    assert refused(scopes=["CrossNamespacePodAffinity"]) == {"abroad"}
    assert refused(**of_class("In", "usual")) == {"idle", "timed", "abroad"}
    assert refused(**of_class("NotIn", "usual")) == {"high"}


def test_a_container_must_state_what_is_limited_unless_a_limit_range_does():
    teams = Teams(BIG, resource_quota({"limits.memory": "2Gi"}), pods("p", 3))
    assert "default/compute limits limits.memory, so every container" in teams.pod("p-0").waiting.message
    teams.send(limit_range(default={"memory": "1Gi"}))
    assert (teams.placed["default"], list(teams.held)) == (2, ["default/p-2"])


def test_pods_that_exist_count_and_are_never_refused():
    real = [pod(f"real-{each}", more={"cpu": "2"}) for each in range(3)]
    for each in real:
        each["metadata"]["uid"] = each["metadata"]["name"]
    real[0]["spec"]["schedulingGates"] = [{"name": "kueue.x-k8s.io/admission"}]
    done = pod("done", more={"cpu": "2"}, on="n") | {"status": {"phase": "Succeeded"}}
    teams = Teams(BIG, resource_quota({"limits.cpu": "4"}), pod("new", more={"cpu": "2"}), real, done)
    assert (teams.placed["default"], list(teams.held)) == (2, ["default/new"])
    assert teams.use("default").used == {"limits.cpu": 6000}
    teams.send(delete=["Pod/real-0"])
    assert list(teams.held) == ["default/new"]
    teams.send(delete=["Pod/real-1"])
    assert teams.pod("new").node == "n"


def test_held_pods_go_oldest_first_as_the_quota_frees_grows_and_goes():
    teams = Teams(BIG, resource_quota({"pods": 1}), pods("p", 5))
    teams.send(pod("late"), delete=["Pod/p-0"])
    assert [each.name for each in teams.pods() if each.node] == ["default/p-1"]
    teams.send(resource_quota({"pods": 3}))
    assert teams.held == dict.fromkeys(["default/late", "default/p-4"], f"{OVER}pods to 3.")
    teams.send(resource_quota({"pods": 0}))
    assert teams.placed["default"] == 3
    teams.send(delete=["ResourceQuota/compute"])
    assert (teams.placed["default"], teams.state.quotas.books) == (5, {})


def test_a_sandbox_is_told_of_the_quota_that_keeps_its_pool_small():
    growing = pool(scaleStrategy={"maxUnavailable": "100%"})
    [told] = Teams(SMALL, resource_quota({"cpu": "2"}), growing).send(sandbox("box", 5))["allocations"]
    assert (len(told["pods"]), told["missing"]) == (2, 3)
    assert "ResourceQuota default/compute" in told["message"]


def test_new_limits_replace_pods_only_where_a_quota_counts_them():
    teams = Teams(BIG, deployment("default", 3))
    names = [each.name for each in teams.pods()]
    teams.send(deployment("default", 3, more={"cpu": "2"}), delete=[])
    teams.send(resource_quota({"limits.cpu": "6"}))
    assert ([each.name for each in teams.pods()], teams.use("default").used) == (names, {"limits.cpu": 6000})
    teams.send(deployment("default", 3, more={"cpu": "3"}))
    assert (teams.placed["default"], len(teams.held)) == (2, 1)


def test_a_moved_pods_successor_gets_the_quota_that_it_left():
    cloud = wasteful("Reported", resource_quota({"pods": 2}), pod("older"))
    cloud.run(HOUR)
    assert (cloud.fleet, [each.name for each in cloud.pods() if not each.node]) == (
        ["small"],
        ["default/older"],
    )


@pytest.mark.parametrize(
    ("quota", "words"),
    [
        (
            resource_quota({"requests.cpus": 1}),
            "spec.hard.requests.cpus: is not something that a quota counts",
        ),
        (resource_quota({"cpu": "lots"}), "spec.hard.cpu: 'lots' is not a quantity"),
        (resource_quota({"pods": 1}, scopes=["Besteffort"]), "spec.scopes[0]"),
        (resource_quota({"pods": 1}, **of_class("In")), "values: must not be empty with In"),
    ],
)
def test_a_quota_that_the_api_server_would_refuse_is_refused(quota, words):
    assert words in refusal(quota)


def test_keys_that_have_no_effect_are_named():
    warnings = " ".join(changes(resource_quota({f"limits.{GPU}": 1, "requests.storage": "1Ti"})).warnings)
    assert f"did you mean requests.{GPU}?" in warnings
    assert "volume claims are not honoured" in warnings


def test_verify_finds_a_pod_that_was_made_past_the_quota():
    state = Bench(BIG, pods("p", 2)).state
    checker = InvariantChecker(state.specs, lambda _: True)
    for record in (*changes(resource_quota({"cpu": "1"})).apply, *state.all(Pod).values()):
        assert list(checker.see(Event("pod.created", record.kind, record.name, record))) == []
    assert list(checker.end_batch()) == [
        "pod default/p-1 took ResourceQuota default/compute to 2000 requests.cpu, past 1000"
    ]

"""A sandbox's taskTemplate: what the engine does about it, and the bridge's parts that need no cluster."""

import asyncio
import random
from contextlib import closing
from types import SimpleNamespace

import pytest

from bridge.actuators.warm_pods import tasks
from bridge.actuators.warm_pods.runs import FINISHED, Run, assigned
from bridge.actuators.warm_pods.task_template import InvalidTask, process_of
from bridge.fence import Fence
from bridge.kube.cluster_view import ClusterView
from models.records import RAN_TASK, BatchSandbox, Pod
from tests.bridge.sandbox_pods import SandboxPod
from tests.builders import manifest
from tests.sandboxes.harness import Site, node, pool, sandbox, warm_pod

ENV = [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}]
TASK = {"spec": {"process": {"command": ["run"], "env": ENV}, "timeoutSeconds": 9}}


def from_cluster(written):
    return written | {"metadata": written["metadata"] | {"uid": "u"}}


def bridged(**options):
    site = Site()
    bridge = manifest("podstow.io/v1", "Bridge", "default", spec={"schedulerNames": ["podstow"], **options})
    site.send(bridge, node(), pool(recycle="Noop"), warm_pod("used", uid="p"))
    return site


def test_a_task_that_nothing_will_run_is_warned_of():
    result = Site().send(node(), pool(), sandbox("a", taskTemplate=TASK))
    assert ["taskTemplate is not run" in each for each in result["warnings"]] == [True]
    assert bridged().send(from_cluster(sandbox("a", taskTemplate=TASK)))["warnings"] == []
    assert bridged(observe=True).send(from_cluster(sandbox("a", taskTemplate=TASK)))["warnings"] == []


def test_no_real_pod_is_handed_out_for_a_task_that_the_bridge_cannot_see():
    site = bridged()
    with pytest.raises(AssertionError, match="taskTemplate cannot be run"):
        site.send(sandbox("a", taskTemplate=TASK))
    assert not site.sandboxes


@pytest.mark.parametrize(
    "changes",
    [
        pytest.param([sandbox("a", release=["used"], taskTemplate=TASK)], id="released"),
        pytest.param([sandbox("a", expireTime="2001-01-01T00:00:00Z", taskTemplate=TASK)], id="expired"),
        pytest.param([sandbox("a"), sandbox("a", 0)], id="scaled down after its task was taken off"),
        pytest.param([warm_pod("used", of=None), warm_pod("used")], id="out of its pool and back"),
    ],
)
def test_a_pod_that_ran_a_task_goes_to_nobody_else_even_under_noop(changes):
    site = bridged()
    site.send(from_cluster(sandbox("a", taskTemplate=TASK)))
    assert site.held("a") == ["used"]
    for each in changes:
        site.send(each | {"metadata": each["metadata"] | {"uid": "p" if each["kind"] == "Pod" else "u"}})
    site.send(sandbox("b"))
    assert [each.pods for each in site.sandboxes.values() if each.pods] == []
    assert site.state.all(Pod)["default/used"].condemned == RAN_TASK


def test_a_shards_patch_merges_variables_by_name_and_replaces_other_lists():
    env = [{"name": "A", "$patch": "delete"}, {"name": "B", "value": "3"}, {"name": "C"}]
    patch = {"spec": {"process": {"command": ["other"], "env": env}, "timeoutSeconds": None}}
    spec = {"taskTemplate": TASK, "shardTaskPatches": [patch]}
    assert process_of(spec, 0) == {"command": ["other"], "env": env[1:]}
    assert process_of(spec, 1) == {"command": ["run"], "env": ENV, "timeoutSeconds": 9}


@pytest.mark.parametrize(
    ("process", "named"),
    [
        (None, "process"),
        ({"command": "run"}, "command"),
        ({"workingdir": "/"}, "workingdir"),
        ({"env": [{"name": "A", "valueFrom": {"secretKeyRef": {}}}]}, "valueFrom"),
        ({"$retainKeys": ["command"]}, "retainKeys"),
    ],
)
def test_a_task_that_would_run_in_part_is_refused(process, named):
    with pytest.raises(InvalidTask, match=rf"shardTaskPatches\[0\].*{named}"):
        process_of({"taskTemplate": TASK, "shardTaskPatches": [{"spec": {"process": process}}]}, 0)


@pytest.mark.parametrize("seed", range(5))
def test_a_pod_keeps_its_index_and_a_finished_task_stays_finished(seed):
    chance, pods, runs = random.Random(seed), [], []
    for step in range(100):
        pods = [pod for pod in pods if chance.random() > 0.2]
        pods += [f"{step}-{each}" for each in range(chance.randint(0, 5 - len(pods)))]
        before, runs = runs, assigned(runs, BatchSandbox("a", pods=tuple(pods)))
        assert len(runs) <= 5 and sorted(run.pod for run in runs if run.pod) == sorted(pods)
        for was, now in zip(before, runs, strict=False):
            assert now == was or was.pod not in pods
            assert (now.state in FINISHED) == (was.state in FINISHED)
        runs = [run._replace(state="Succeed") if run.pod and chance.random() < 0.02 else run for run in runs]


@pytest.mark.parametrize(("is_silent", "cause"), [(True, "disconnected"), (False, "another sandbox's task")])
def test_a_silent_or_used_pod_fails_the_task_with_the_cause(monkeypatch, is_silent, cause):
    async def failure(pod):
        cluster, changed = ClusterView(), asyncio.Event()
        cluster.put("Pod", "n/p", {"metadata": {"uid": "p"}, "status": {"phase": "Running", "podIP": pod.ip}})
        ledger = SimpleNamespace(get=lambda *_: Pod("n/p", "", uid="p"), on_change=lambda *_: None)
        sender = SimpleNamespace(in_step=lambda: asyncio.sleep(0))
        context = SimpleNamespace(cluster=cluster, ledger=ledger, sender=sender, fence=Fence())
        runner = tasks.Tasks(context, None, lambda _: changed.set())
        running = asyncio.create_task(runner.run())
        runner.follow(BatchSandbox("n/a", pods=("n/p",)), [Run("n/p")])
        await asyncio.wait_for(changed.wait(), 30)
        running.cancel()
        return runner.failure("n/p")

    monkeypatch.setattr(tasks, "START_SECONDS", 0.1)
    with closing(SandboxPod()) as pod:
        pod.set([{"name": "a-b-0"}])
        pod.is_silent = is_silent
        found = asyncio.run(failure(pod))
        assert found.reason == "TaskNotStarted" and cause in found.message
        assert len(pod.started) == 1

import json
import random
from collections import Counter

import pytest

from models.manifests import Source, fails_strict, read_changes, request_body
from models.manifests.shapes import Invalid
from models.records import Pod
from scheduler.comparison.overlay import overlay
from scheduler.controllers.owners import top_workload
from tasks.config.file import build_config
from tests.builders import (
    Bench,
    changes,
    limit_range,
    manifest,
    node,
    plan,
    pod,
    pod_spec,
    seats,
    settings,
    workload,
)
from tests.cli.commands import documents, podstow_json
from tests.input.samples import refusal
from tests.placement.test_admission import CATALOG, cpus
from tests.placement.test_workloads import ROOM, deployment, names, owned, running

AGENTS = "extensions.agents.x-k8s.io/v1beta1"
LWS = "leaderworkerset.sigs.k8s.io"


def template(cpu="1"):
    spec = pod_spec(cpu)
    spec["containers"][0]["env"] = [{"name": "TOKEN", "value": "hunter2"}]
    return {"metadata": {"labels": {"app": "x"}}, "spec": spec}


def cron_job(count=2, **spec):
    job = {"spec": {"parallelism": 9, "completions": count, "template": template()}}
    return manifest("batch/v1", "CronJob", "x", spec={"schedule": "@daily", "jobTemplate": job} | spec)


def job_set(count=2, **spec):
    jobs = [
        {"name": "driver", "template": {"spec": {"template": template()}}},
        {
            "name": "work",
            "replicas": count,
            "template": {"spec": {"parallelism": 3, "template": template("2")}},
        },
    ]
    return manifest("jobset.x-k8s.io/v1alpha2", "JobSet", "x", spec={"replicatedJobs": jobs} | spec)


def leader_workers(count=2, **spec):
    group = {"size": 3, "leaderTemplate": template(), "workerTemplate": template("2")}
    spec |= {"replicas": count, "leaderWorkerTemplate": group}
    return manifest("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "x", spec=spec)


def ray(count=3, group=None, cpu="2", **spec):
    workers = {
        "groupName": "w",
        "replicas": count,
        "minReplicas": 0,
        "maxReplicas": 10,
        "template": template(cpu),
    }
    head = {"template": template(), "rayStartParams": {"redis-password": "hunter2"}}
    return manifest(
        "ray.io/v1",
        "RayCluster",
        "x",
        spec={"headGroupSpec": head, "workerGroupSpecs": [workers | (group or {})]} | spec,
    )


def pytorch(count=2, **spec):
    roles = {"Master": {"template": template()}, "Worker": {"replicas": count, "template": template("2")}}
    return manifest("kubeflow.org/v1", "PyTorchJob", "x", spec={"pytorchReplicaSpecs": roles} | spec)


def rollout(count=2, **spec):
    return manifest(
        "argoproj.io/v1alpha1", "Rollout", "x", spec={"replicas": count, "template": template()} | spec
    )


def warm_pool(count=2):
    return manifest(
        AGENTS, "SandboxWarmPool", "x", spec={"replicas": count, "sandboxTemplateRef": {"name": "t"}}
    )


def sandbox_template(cpu="3"):
    return manifest(AGENTS, "SandboxTemplate", "t", spec={"podTemplate": template(cpu)})


def autoscaler(target="Deployment/web", least=2, most=6):
    reference = dict(zip(("kind", "name"), target.split("/"), strict=True))
    spec = {"scaleTargetRef": reference, "minReplicas": least, "maxReplicas": most}
    return manifest("autoscaling/v2", "HorizontalPodAutoscaler", "scaler", spec=spec)


def sizes(bench):
    """The number of pods of each size in CPUs."""
    return Counter(millicores / 1000 for millicores in cpus(bench))


def borrowing(**reference):
    return [deployment(1, cpu="3"), rollout(workloadRef={"kind": "Deployment", "name": "web"} | reference)]


SURGE, MOST = settings(rolloutSurge=True), settings(hpaReplicas="Max")
CASES = {
    "CronJob": ([cron_job()], {1: 2}),
    "suspended CronJob": ([cron_job(suspend=True)], {}),
    "JobSet": ([job_set()], {1: 1, 2: 6}),
    "finished JobSet": (
        [job_set() | {"status": {"conditions": [{"type": "Completed", "status": "True"}]}}],
        {},
    ),
    "LeaderWorkerSet": ([leader_workers()], {1: 2, 2: 4}),
    "RayCluster": ([ray()], {1: 1, 2: 3}),
    "Ray clamps, and counts hosts": ([ray(0, {"minReplicas": 2, "numOfHosts": 2})], {1: 1, 2: 4}),
    "Ray's autoscaler": ([ray(99, enableInTreeAutoscaling=True)], {1.5: 1, 2: 10}),
    "PyTorchJob": ([pytorch()], {1: 1, 2: 2}),
    "suspended PyTorchJob": ([pytorch(runPolicy={"suspend": True})], {}),
    "Rollout": ([rollout()], {1: 2}),
    "workloadRef": (borrowing(), {3: 3}),
    "scaleDown": (borrowing(scaleDown="onsuccess"), {3: 2}),
    "SandboxWarmPool": ([sandbox_template(), warm_pool()], {3: 2}),
    "admission": ([limit_range(defaultRequest={"cpu": "5"}), ray(cpu=None)], {1: 1, 5: 3}),
    "an autoscaler's minimum": ([deployment(4), autoscaler()], {1: 2}),
    "its maximum": ([deployment(4), autoscaler(), MOST], {1: 6}),
    "scaled to zero by hand": ([deployment(0), autoscaler(), MOST], {}),
    "an autoscaled StatefulSet": (
        [workload("StatefulSet", "db"), autoscaler("StatefulSet/db"), SURGE],
        {1: 2},
    ),
    "autoscaled groups": ([leader_workers(1), autoscaler("LeaderWorkerSet/x")], {1: 2, 2: 4}),
    "a surge rounds up": ([deployment(5), SURGE], {1: 7}),
    "a surge at the maximum": (
        [deployment(1), autoscaler(), settings(rolloutSurge=True, hpaReplicas="Max")],
        {1: 8},
    ),
    "maxSurge": ([deployment(5, spec={"strategy": {"rollingUpdate": {"maxSurge": 99}}}), SURGE], {1: 10}),
    "Recreate": ([deployment(5, spec={"strategy": {"type": "Recreate"}}), SURGE], {1: 5}),
    "canary": ([rollout(4, strategy={"canary": {"maxSurge": "50%"}}), SURGE], {1: 6}),
    "blue-green": ([rollout(4, strategy={"blueGreen": {"activeService": "x"}}), SURGE], {1: 8}),
}


@pytest.mark.parametrize(("sent", "expected"), CASES.values(), ids=CASES)
def test_the_pods_that_are_made_whether_objects_come_together_or_one_by_one(sent, expected):
    together, apart = Bench(ROOM), Bench(ROOM)
    result = together.send(sent)
    for each in sent:
        apart.send(each)
    assert sizes(together) == sizes(apart) == expected
    assert (len(seats(result)), result["warnings"]) == (sum(expected.values()), [])
    body = request_body([Source("a.json", json.dumps(sent).encode())])
    assert b"hunter2" not in body
    assert read_changes([Source("a.json", body)], profiles=["default"]) == changes(sent)


def test_a_ray_cluster_of_seven_cpus_costs_two_medium_nodes():
    assert plan(CATALOG, ray())["cost"]["hourly"] == 0.38


@pytest.mark.parametrize("make", [cron_job, job_set, leader_workers, ray, pytorch, rollout, warm_pool])
def test_any_sequence_of_changes_ends_as_the_last_manifest_alone_would(make):
    rng, bench, kind = random.Random(0), Bench(ROOM, sandbox_template()), make()["kind"]
    for _ in range(6):
        before, sent = names(bench), make(rng.randrange(5))
        bench.send(sent)
        assert before <= names(bench) or names(bench) <= before
        if victims := sorted(names(bench)):
            bench.send(delete=[f"Pod/{rng.choice(victims)}"])
        assert sizes(bench) == sizes(Bench(ROOM, sandbox_template(), sent))
        for each in bench.state.all(Pod).values():
            assert (
                each.maker
                == "/".join(top_workload(bench.state.specs[each.spec], bench.state))
                == f"{kind}/default/x"
            )
    bench.send(make(2))
    bench.send(delete=[f"{kind}/x"])
    assert names(bench) == set()


def real(name, cpu, controller, **labels):
    return owned(pod(name, cpu, on="a", labels=labels), *controller.split("/"))


def child(kind, name, controller, **labels):
    return owned(workload(kind, name, labels=labels), *controller.split("/"))


IN_SET = {
    "jobset.sigs.k8s.io/jobset-name": "x",
    "jobset.sigs.k8s.io/replicatedjob-name": "work",
    "jobset.sigs.k8s.io/job-index": "1",
}
IN_GROUP = {f"{LWS}/name": "x", f"{LWS}/group-index": "0"}
DUMPS = {
    "CronJob": (cron_job(), child("Job", "x-29000000", "CronJob/x"), real("p", "1", "Job/x-29000000")),
    "JobSet": (job_set(), child("Job", "x-work-1", "JobSet/x"), real("p", "2", "Job/x-work-1", **IN_SET)),
    "LeaderWorkerSet": (
        leader_workers(),
        child("StatefulSet", "x-0", "Pod/x-0", **IN_GROUP),
        real("x-0-1", "2", "StatefulSet/x-0", **IN_GROUP),
    ),
    "RayCluster": (ray(), [], real("p", "1", "RayCluster/x", **{"ray.io/node-type": "head"})),
    "Rollout": (
        rollout(),
        child("ReplicaSet", "x-abc", "Rollout/x"),
        real("p", "1", "ReplicaSet/x-abc", **{"rollouts-pod-template-hash": "abc"}),
    ),
    "SandboxWarmPool": (
        warm_pool(),
        [],
        [
            owned(
                manifest("agents.x-k8s.io/v1beta1", "Sandbox", "s", spec={"podTemplate": template("3")}),
                "SandboxWarmPool",
                "x",
            ),
            real("s", "3", "Sandbox/s"),
        ],
    ),
}


@pytest.mark.parametrize(("top", "middle", "pods"), DUMPS.values(), ids=DUMPS)
def test_a_dump_counts_nothing_twice_and_goes_with_its_top_workload(top, middle, pods):
    setting = [ROOM, sandbox_template()]
    expected = sizes(Bench(setting, top))
    late = Bench(setting, middle, pods)
    late.send(top)
    for bench in (late, Bench(setting, top, pods), Bench(setting, top, middle, pods)):
        assert sizes(bench) == expected
        bench.send(delete=[f"{top['kind']}/x"])
        bench.send(settings())
        assert names(bench) == set()


def test_a_new_template_replaces_only_the_pods_made_from_it():
    bench = Bench(ROOM, ray(), sandbox_template(), warm_pool())
    (head,) = (name for name in names(bench) if "head" in name)
    bench.send(ray(cpu="4"), sandbox_template("5"))
    assert head in names(bench) and sizes(bench) == {1: 1, 4: 3, 5: 2}


def test_a_manifest_without_replicas_takes_no_running_pod_from_an_autoscaler():
    bench = Bench(ROOM, deployment(5), autoscaler(), running(5))
    bench.send(deployment(None))
    assert len(names(bench)) == 5


def test_an_autoscaler_cannot_ask_for_pods_without_end():
    assert "the most is 1,000,000" in Bench(MOST).submit(deployment(1), autoscaler(most=2**31 - 1)).error


TRAINER = manifest(
    "example.com/v1",
    "Trainer",
    "x",
    spec={
        "password": "hunter2",
        "chief": pod_spec("3"),
        "tasks": [{"count": 2, "pod": template()}, {"pod": template("2")}],
    },
)


def configured(*pods):
    kinds = [{"apiVersion": "example.com/v1", "kind": "Trainer", "pods": list(pods)}]
    return build_config(
        {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "workloadKinds": kinds,
        }
    )


def test_an_operators_kind_is_read_by_its_paths_even_from_a_client_that_does_not_know_it():
    config = configured(
        {"template": "spec.chief"}, {"each": "spec.tasks", "template": "pod", "replicas": "count"}
    )
    body = request_body([Source("a.json", json.dumps(TRAINER).encode())])
    bench = Bench(ROOM, json.loads(body)["apply"], real("p", "1", "Trainer/x"), config=config)
    assert b"hunter2" not in body and sizes(bench) == {3: 1, 1: 2, 2: 1}
    bench.send(delete=["Trainer.example.com/x"])
    assert names(bench) == set()


def test_an_unread_kind_with_malformed_metadata_is_still_sent():
    body = request_body([Source("a.json", json.dumps(TRAINER | {"metadata": "x"}).encode())])
    assert json.loads(body)["apply"][0]["metadata"] == {}


def test_a_bad_path_in_the_configuration_is_refused():
    with pytest.raises(Invalid) as caught:
        configured({"template": "spec.tasks[*].pod"})
    assert caught.value.faults[0][0] == "workloadKinds[0].pods[0].template"


@pytest.mark.parametrize(
    ("sent", "words"),
    [
        (TRAINER, "holds a pod template"),
        (
            manifest("serving.knative.dev/v1", "Service", "x", spec={"template": template()}),
            "holds a pod template",
        ),
        (warm_pool(), "there is no SandboxTemplate t"),
        (ray(group={"numOfHost": 2}), "did you mean numOfHosts?"),
        ([MOST, autoscaler()], "its target Deployment/web is not in the input"),
        (
            job_set()
            | {
                "metadata": {
                    "name": "x",
                    "annotations": {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"},
                }
            },
            "exclusive-topology is not honoured",
        ),
    ],
)
def test_what_leaves_pods_or_rules_out_fails_strict(sent, words):
    (warning,) = plan(ROOM, sent)["warnings"]
    assert words in warning and fails_strict(warning)


@pytest.mark.parametrize(
    ("sent", "words"),
    [
        (ray("3"), "spec.workerGroupSpecs[0].replicas"),
        (ray(cpu="much"), "spec.workerGroupSpecs[0].template.spec.containers[0].resources.requests.cpu"),
        (rollout(template=None), "spec.template"),
        (job_set(10**6), "PODSTOW_MAX_REPLICAS"),
        (autoscaler(least=7), "spec.minReplicas"),
        (pod("p") | {"metadata": {"generateName": "Big-"}}, "metadata.generateName"),
    ],
)
def test_bad_input_names_its_field(sent, words):
    assert words in refusal(changes, sent)


@pytest.mark.parametrize("named", [pod("p"), workload("Job", "j"), rollout(1)])
def test_each_object_with_a_generate_name_is_a_new_one(named):
    sent = named | {"metadata": {"generateName": "run-"}}
    bench = Bench(node("a"), sent, sent)
    assert bench.send(sent)["warnings"] == []
    assert len(names(bench)) == 3
    assert all(name.startswith("run-") and name.replace("-", "").isalnum() for name in names(bench))


def pods_after(base, *change, delete=()):
    bench = Bench()
    bench.decide(overlay(changes(ROOM, base), changes(*change, delete=delete)))
    return sizes(bench)


def test_a_comparison_rolls_a_change_out_over_the_running_pods():
    worker = {"ray.io/node-type": "worker", "ray.io/group": "w"}
    base = [ray(), real("h", "1", "RayCluster/x", **{"ray.io/node-type": "head"})]
    base += [real(f"w{n}", "2", "RayCluster/x", **worker) for n in range(3)]
    assert pods_after(base, ray(cpu="4")) == {1: 1, 4: 3}
    assert pods_after(base, ray(1)) == {1: 1, 2: 1}
    assert pods_after(base, delete=["RayCluster/x"]) == {}


def test_a_comparison_keeps_the_scale_that_an_autoscaler_has_reached():
    base = [deployment(5), autoscaler(), *running(5)]
    assert pods_after(base, deployment(None)) == {1: 5}
    assert pods_after(base, deployment(None, cpu="2")) == {2: 5}


def test_plan_takes_the_flags_and_the_configuration(tmp_path):
    kinds = [{"apiVersion": "example.com/v1", "kind": "Trainer", "pods": [{"template": "spec.chief"}]}]
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "workloadKinds": kinds,
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    flags = ("--hpa", "max", "--surge", "--strict", "--config", tmp_path / "config.json")
    result = podstow_json("plan", "-", *flags, stdin=documents(ROOM, deployment(1), autoscaler(), TRAINER))
    assert len(result["placements"]) == 6 + 2 + 1

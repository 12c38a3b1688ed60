"""The table of the kinds that become a CustomWorkload, with how each counts its pods."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

from msgspec.structs import replace

from models.gangs import GangRule
from models.labels import SAME, VOLCANO_TASK
from models.manifests.gangs import volcano_rule
from models.manifests.metadata import GANG_KEYS, Manifest
from models.manifests.parts import Part
from models.manifests.shapes import Notes, validate
from models.specs import Pace
from models.workloads import CustomWorkload, OperatorKind, PodPaths, PodSet, custom_name

_JOB_SET = "jobset.sigs.k8s.io"
_LEADER_WORKER = "leaderworkerset.sigs.k8s.io"
_TRAINING = "training.kubeflow.org"
_ENDINGS = ("Completed", "Succeeded", "Failed")
_RAY_AUTOSCALER = {
    "requests": {"cpu": "500m", "memory": "512Mi"},
    "limits": {"cpu": "500m", "memory": "512Mi"},
}
_NO_CLAIMS = "where its volumes can be reached is not checked"


def _job_size(job: Part) -> int:
    parallelism = job["parallelism"].count(1)
    return 0 if job["suspend"].flag() else min(parallelism, job["completions"].count(parallelism))


def _cron_job(spec: Part) -> Iterator[PodSet]:
    job = spec["jobTemplate.spec"]
    _note_inner_gang(spec["jobTemplate"])
    yield PodSet("", job["template"].template(), _job_size(job))


def _job_set(spec: Part) -> Iterator[PodSet]:
    for jobs in spec["replicatedJobs"].required().items().values():
        name, job = jobs["name"].name(), jobs["template.spec"]
        _note_exclusive_topology(jobs["template"])
        _note_inner_gang(jobs["template"])
        labels = {f"{_JOB_SET}/replicatedjob-name": name}
        replicas = jobs["replicas"].count(1)
        yield PodSet(
            name, job["template"].template(), replicas, _job_size(job), labels, f"{_JOB_SET}/job-index"
        )


def _leader_worker_set(spec: Part) -> Iterator[PodSet]:
    group = spec["leaderWorkerTemplate"]
    group["volumeClaimTemplates"].unhonoured(_NO_CLAIMS)
    if not (size := group["size"].count(1)):
        group["size"].refuse("must be 1 or more")
    worker = group["workerTemplate"].template()
    leader = group["leaderTemplate"].template() if group["leaderTemplate"].value else worker
    each = PodSet(
        replicas=spec["replicas"].count(1), index_label=f"{_LEADER_WORKER}/group-index", scales=True
    )
    yield replace(each, name="leader", template=leader, labels={f"{_LEADER_WORKER}/worker-index": "0"})
    yield replace(each, name="worker", template=worker, size=size - 1)


def _ray_cluster(spec: Part) -> Iterator[PodSet]:
    sidecars = []
    if spec["enableInTreeAutoscaling"].flag():
        resources = spec["autoscalerOptions.resources"].value or _RAY_AUTOSCALER
        sidecars.append({"name": "autoscaler", "resources": resources})
    head = spec["headGroupSpec.template"].template(*sidecars)
    head = replace(head, labels=head.labels | {"ray.io/group": "headgroup"})
    yield PodSet("head", head, labels={"ray.io/node-type": "head"})
    for group in spec["workerGroupSpecs"].items().values():
        least, most = group["minReplicas"].count(0), group["maxReplicas"].count(2**31)
        if least > most:
            group["minReplicas"].refuse("must not be above maxReplicas")
        replicas = 0 if group["suspend"].flag() else min(max(group["replicas"].count(0), least), most)
        name = group["groupName"].name()
        labels = {"ray.io/node-type": "worker", "ray.io/group": name}
        yield PodSet(
            f"{name}-worker", group["template"].template(), replicas, group["numOfHosts"].count(1), labels
        )


def _pytorch_job(spec: Part) -> Iterator[PodSet]:
    for role, each in spec["pytorchReplicaSpecs"].required().items().items():
        if (name := role.lower()) not in ("master", "worker"):
            each.refuse("is not a replica type; the choices are Master, Worker")
        labels = {f"{_TRAINING}/replica-type": name}
        yield PodSet(
            name, each["template"].template(), each["replicas"].count(1), 1, labels, scales=name == "worker"
        )


def _training_gang(spec: Part) -> GangRule | None:
    if (policy := spec["runPolicy.schedulingPolicy"]).value is None:
        return None
    _note_queue(policy["queue"])
    return GangRule(
        policy["minAvailable"].count(0) or None,
        timeout=timedelta(seconds=policy["scheduleTimeoutSeconds"].count(0)) or None,
        priority_class=policy["priorityClass"].name() if policy["priorityClass"].value else "",
    )


def _volcano_tasks(spec: Part) -> dict[str, Part]:
    tasks = spec["tasks"].required().items().items()
    return {task["name"].name() if task["name"].value else f"default{number}": task for number, task in tasks}


def _volcano_job(spec: Part) -> Iterator[PodSet]:
    inherited = spec["priorityClassName"].name() if spec["priorityClassName"].value else ""
    for name, task in _volcano_tasks(spec).items():
        template = task["template"].template()
        template = replace(template, priority_class=template.priority_class or inherited)
        yield PodSet(name, template, task["replicas"].count(0), 1, {VOLCANO_TASK: name})


def _volcano_gang(spec: Part) -> GangRule:
    _note_queue(spec["queue"])
    spec["networkTopology"].unhonoured(f"HyperNodes are not read; {SAME} keeps a gang within a node label")
    tasks = {
        name: task["minAvailable"].count(task["replicas"].count(0))
        for name, task in _volcano_tasks(spec).items()
    }
    return volcano_rule(spec["minAvailable"].count(0) or sum(tasks.values()), tasks, "")


def _note_queue(queue: Part) -> None:
    if queue.value != "default":
        queue.unhonoured("that queue's limits do not hold")


def _note_inner_gang(template: Part) -> None:
    for key, annotation in template["metadata.annotations"].items().items():
        if key in GANG_KEYS:
            annotation.warn("counts only for Jobs that are sent too; put it in the object's own annotations")


def _rollout(spec: Part) -> Iterator[PodSet]:
    template = None if spec["workloadRef"].value else spec["template"].template()
    yield PodSet("", template, spec["replicas"].count(1), scales=True)


def _rollout_fields(spec: Part) -> dict[str, Any]:
    canary, reference = spec["strategy.canary"], spec["workloadRef"]
    # Behind a traffic router, the stable pods all stay until the new ones have all the traffic.
    keeps_stable = canary["trafficRouting"].value is not None and not canary["dynamicStableScale"].flag()
    runs_twice = keeps_stable or spec["strategy.blueGreen"].value is not None
    return {
        "surge": Pace(100) if runs_twice else canary["maxSurge"].pace(Pace()),
        "source": f"{reference['kind'].name()}/{reference['name'].name()}" if reference.value else "",
        "retires_source": reference["scaleDown"].value in ("onsuccess", "progressively"),
    }


def _sandbox(spec: Part) -> Iterator[PodSet]:
    spec["volumeClaimTemplates"].unhonoured(_NO_CLAIMS)
    replicas = 0 if spec["operatingMode"].value == "Suspended" else min(1, spec["replicas"].count(1))
    yield PodSet("", spec["podTemplate"].template(), replicas)


def _by_paths(sources: tuple[PodPaths, ...], whole: Part) -> Iterator[PodSet]:
    for number, paths in enumerate(sources):
        for key, item in (whole[paths.each].items() if paths.each else {"": whole}).items():
            # Of several templates, some may be optional.
            if len(sources) == 1 or item[paths.template].value is not None:
                replicas = item[paths.replicas].count(1) if paths.replicas else 1
                is_alone = len(sources) == 1 and not paths.each
                labels = {} if is_alone else {"podstow.io/pod-set": f"{number}-{key}".rstrip("-")}
                yield PodSet(
                    "", item[paths.template].template(), replicas, 1, labels, scales=bool(paths.replicas)
                )


@dataclass(frozen=True, slots=True)
class Row:
    pod_sets: Callable[[Part], Iterable[PodSet]]
    name_label: str = ""
    suspend: str = ""  # the path of a flag that means no pods
    finishes: bool = False
    fields: Callable[[Part], dict[str, Any]] = lambda _: {}  # the rest of its record
    gang: Callable[[Part], GangRule | None] = lambda _: None  # what its own fields declare
    phase: str = ""  # the path, from the top, of a field that may say that it has ended
    start: str = "spec"  # where the paths begin


# By API group and kind.
Table = dict[tuple[str, str], Row]
TABLE: Table = {
    ("batch", "CronJob"): Row(_cron_job, suspend="suspend"),
    ("jobset.x-k8s.io", "JobSet"): Row(_job_set, f"{_JOB_SET}/jobset-name", "suspend", finishes=True),
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): Row(
        _leader_worker_set,
        f"{_LEADER_WORKER}/name",
        fields=lambda spec: {
            "surge": spec["rolloutStrategy.rollingUpdateConfiguration.maxSurge"].pace(Pace(0))
        },
    ),
    ("ray.io", "RayCluster"): Row(_ray_cluster, "ray.io/cluster", "suspend"),
    ("kubeflow.org", "PyTorchJob"): Row(
        _pytorch_job, f"{_TRAINING}/job-name", "runPolicy.suspend", finishes=True, gang=_training_gang
    ),
    ("batch.volcano.sh", "Job"): Row(
        _volcano_job, "volcano.sh/job-name", finishes=True, gang=_volcano_gang, phase="status.state.phase"
    ),
    ("argoproj.io", "Rollout"): Row(_rollout, fields=_rollout_fields),
    ("agents.x-k8s.io", "Sandbox"): Row(_sandbox, finishes=True),
    ("extensions.agents.x-k8s.io", "SandboxTemplate"): Row(
        lambda spec: (replace(each, replicas=0) for each in _sandbox(spec))
    ),
    ("extensions.agents.x-k8s.io", "SandboxWarmPool"): Row(
        lambda spec: [PodSet(replicas=spec["replicas"].count(1), scales=True)],
        fields=lambda spec: {"source": f"SandboxTemplate/{spec['sandboxTemplateRef.name'].name()}"},
    ),
}


def with_operators_kinds(kinds: Iterable[OperatorKind]) -> Table:
    return TABLE | {
        (each.api_version.rpartition("/")[0], each.kind): Row(partial(_by_paths, each.pods), start="")
        for each in kinds
    }


def row_of(table: Table, kind: str, api_version: str) -> Row | None:
    if api_version:
        return table.get((api_version.rpartition("/")[0], kind))
    return next((row for (_, name), row in table.items() if name == kind), None)


class _AnyObject(Manifest):
    gang_keys = GANG_KEYS

    @classmethod
    def _judge(cls, key: str) -> str | None:
        """Another project's fields are not ours to doubt."""
        return None


def read_workload(row: Row, kind: str, raw: dict[str, Any], notes: Notes) -> CustomWorkload:
    """Raises Invalid."""
    metadata = validate(_AnyObject, raw, notes).metadata
    whole = Part(raw, "", metadata.home, notes)
    spec = whole[row.start].required()
    _note_exclusive_topology(whole)
    if not (pod_sets := tuple(row.pod_sets(spec))):
        notes.warnings.append("has no pod template where one is expected, so it makes no pods")
    conditions = whole["status.conditions"].items().values() if row.finishes else ()
    has_ended = any(
        each["type"].value in _ENDINGS and each["status"].value in ("True", True) for each in conditions
    )
    has_ended |= bool(row.phase) and whole[row.phase].value in (*_ENDINGS, "Aborted", "Terminated")
    if has_ended or (row.suspend and spec[row.suspend].flag()):
        pod_sets = tuple(replace(each, replicas=0) for each in pod_sets)
    name = custom_name(kind, metadata.full_name)
    gang = row.gang(spec)
    if gang and (stated := metadata.gang):
        gang = replace(gang, minimum=None if stated.minimum is None else gang.minimum, same=stated.same)
    return CustomWorkload(
        name,
        pod_sets,
        metadata.controller,
        row.name_label,
        finishes=row.finishes,
        gang=gang or metadata.gang,
        **row.fields(spec),
    )


def _note_exclusive_topology(holder: Part) -> None:
    for key, annotation in holder["metadata.annotations"].items().items():
        if key.endswith("exclusive-topology"):
            annotation.unhonoured("its groups of pods may span or share those domains")

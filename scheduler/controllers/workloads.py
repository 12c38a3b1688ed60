"""Makes the pods that Deployments, ReplicaSets, StatefulSets, Jobs and other workloads ask for.

Pods that were sent to us and name a workload as their controller count toward its replicas, so a dump
that holds a Deployment, its ReplicaSet and its pods asks for nothing more.
"""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from models.records import (
    Cluster,
    Deployment,
    Job,
    Pod,
    ReplicaSet,
    ReplicationController,
    StatefulSet,
    Workload,
)
from models.specs import PodSpec
from models.workloads import CustomWorkload, HorizontalPodAutoscaler, custom_name, owner_key
from scheduler.controllers import Controller
from scheduler.controllers.owners import (
    TEMPLATE_HASH,
    custom_above,
    deployment_above,
    find,
    keeper,
    top_workload,
)
from scheduler.controllers.pod_sets import PodSets, makes_the_same_pods, revision_of, with_late_fields
from scheduler.controllers.replicas import is_autoscaled, planned_pods, planned_replicas, stated_pods
from scheduler.framework.cycle import Cycle, Forbidden, RequestState
from scheduler.state import ClusterState
from scheduler.state.admission import admit
from scheduler.state.journal import Entry, Reader
from scheduler.state.workload_index import Key

_KINDS = (Deployment, ReplicaSet, ReplicationController, StatefulSet, Job)
# The limit on a request's replicas is checked as it is read, and cannot see what an autoscaler will add.
_MOST_ADDED_PODS = 1_000_000

_AnyWorkload = Workload | CustomWorkload


def _key(workload: _AnyWorkload) -> Key:
    return workload.key if isinstance(workload, CustomWorkload) else (workload.kind, workload.name)


def expand_workloads(
    cycle: Cycle, request: RequestState, entries: list[Entry], applied: Iterable[object]
) -> None:
    """Bring the workloads that a request touched, in these entries, to their number of pods."""
    state = cycle.state
    applied = list(applied)
    stated = {_key(each) for each in applied if isinstance(each, _AnyWorkload)}
    touched, earlier = _touched(state, entries, stated)
    for each in applied if state.settings.hpa_replicas == "Max" else ():
        if isinstance(each, HorizontalPodAutoscaler) and not find(_target(each), state):
            request.warnings.append(f"{each.kind} {each.name}: its target {each.target} is not in the input")
    if not touched:
        return
    present = [found for key in touched if (found := find(key, state))]
    added = sum(planned_pods(each, state) - stated_pods(each) for each in present)
    if added > _MOST_ADDED_PODS and state.settings.expand_workloads:
        raise Forbidden(
            f"Autoscalers and surges would add {added:,} pods, and the most is {_MOST_ADDED_PODS:,}."
        )
    sent = {each.name for each in applied if isinstance(each, Pod)}
    for key in sorted(touched):
        workload, previous = state.get(*key), earlier.get(key)
        previous = previous if isinstance(previous, Workload) else None
        if isinstance(workload, _KINDS):
            _Scaling(cycle, request, workload, sent).settle(previous, report=key in stated)
        elif previous:
            _Scaling(cycle, request, previous, sent).end()
    # These go last, to make up for what the workloads below them have lost.
    for key in sorted(touched):
        if custom := state.all(CustomWorkload).get(custom_name(*key)):
            PodSets(cycle, request, custom, sent).settle(earlier, report=key in stated)
        elif isinstance(deleted := earlier.get(key), CustomWorkload):
            PodSets(cycle, request, deleted, sent).end()


def _target(autoscaler: HorizontalPodAutoscaler) -> Key:
    return owner_key(autoscaler.name.partition("/")[0], autoscaler.target)


def _touched(
    state: ClusterState, entries: list[Entry], stated: set[Key]
) -> tuple[set[Key], dict[Key, _AnyWorkload]]:
    """The workloads whose pods may have to change, and how those that changed themselves were before."""
    earlier: dict[Key, _AnyWorkload] = {}
    touched, digests = set(stated), set[str]()
    for event, before in entries:
        if event.kind == "Pod":
            if type(before) is Pod:
                digests.add(before.spec)
            if type(event.record) is Pod:
                digests.add(event.record.spec)
            continue
        if isinstance(before, _AnyWorkload):
            earlier.setdefault(_key(before), before)
        for record in (before, event.record):
            if isinstance(record, _AnyWorkload):
                touched.add(_key(record))
                borrowers = state.index.workloads.borrowers.of(_key(record))
                touched.update(state.all(CustomWorkload)[name].key for name in borrowers)
                if above := custom_above(record, state):
                    touched.add(above.key)
                if isinstance(record, CustomWorkload) and record.retires_source:
                    touched.add(owner_key(record.namespace, record.source))
            elif isinstance(record, HorizontalPodAutoscaler):
                touched.add(_target(record))
            elif isinstance(record, Cluster):
                touched.update((kind.__name__, name) for kind in _KINDS for name in state.all(kind))
                touched.update(each.key for each in state.all(CustomWorkload).values())
    specs = map(state.specs.__getitem__, digests)
    touched.update(top_workload(spec, state) for spec in specs if spec.controller)
    return touched, earlier


class Workloads(Controller):
    """Makes up for the pods that anything but a request removes. A request settles its own workloads."""

    def __init__(self, cycle: Cycle) -> None:
        super().__init__(cycle)
        self._reader = Reader(cycle.state.journal, skipping=cycle.applied)

    def step(self) -> None:
        state = self._state
        gone = (before for event, before in self._reader.unread() if event.record is None)
        specs = map(state.specs.__getitem__, {pod.spec for pod in gone if type(pod) is Pod})
        for key in sorted({top_workload(spec, state) for spec in specs if spec.controller}):
            if isinstance(workload := find(key, state), Workload):
                _Scaling(self._cycle, None, workload, set()).settle(None, report=False)
            elif workload:
                PodSets(self._cycle, None, workload, set()).settle({}, report=False)


class _Scaling:
    def __init__(
        self, cycle: Cycle, request: RequestState | None, workload: Workload, sent: set[str]
    ) -> None:
        self._cycle = cycle
        self._state = cycle.state
        self._request = request or RequestState("", cycle.revision)
        self._request_id = request.id if request else None
        self._workload = workload
        self._sent = sent  # pods that the request itself applies: those are facts, whatever the workload says
        self._maker = f"{workload.kind}/{workload.name}"
        self._namespace, _, self._name = workload.name.partition("/")
        self._controller = f"{workload.kind}/{self._name}"

    def end(self) -> None:
        """The workload is deleted, and takes what it owns with it."""
        state = self._state
        if not state.settings.expand_workloads:
            return
        for pod in self._pods():
            self._remove(pod, f"{self._maker} is deleted")
        for replica_set in self._replica_sets():
            state.remove("replicaset.deleted", replica_set, self._request_id)
        if above := deployment_above(self._workload, state):
            deployment = state.all(Deployment)[above[1]]
            _Scaling(self._cycle, self._request, deployment, self._sent).settle(None, report=False)

    def settle(self, before: Workload | None, report: bool) -> None:
        state, workload = self._state, self._workload
        if (
            not state.settings.expand_workloads
            or deployment_above(workload, state)
            or custom_above(workload, state)
        ):
            for name in sorted(state.index.made.of(self._maker)):
                self._remove(state.all(Pod)[name], f"{self._maker} no longer makes pods")
            return
        if before and before.template != workload.template:
            self._take_up_template(before.template)
        scaled = is_autoscaled(_key(workload), workload.replicas, state)
        lowered = before is not None and workload.replicas < before.replicas and not scaled
        if isinstance(workload, StatefulSet):
            self._settle_ordinals(
                lowered or (before is not None and before.first_ordinal != workload.first_ordinal)
            )
        else:
            self._settle_count(lowered)
        if report:
            self._request.pods.update((pod.name, None) for pod in self._pods() if pod.maker and not pod.bound)

    def _take_up_template(self, before: PodSpec) -> None:
        state, template = self._state, self._workload.template
        is_same = makes_the_same_pods(before, template, state)
        changed: dict[str, Any] = {}
        if before.metered != template.metered:
            changed["metered"] = admit(template, state).metered
        for pod in self._pods():
            if not is_same:
                self._remove(pod, f"the template of {self._maker} changed")
            elif pod.name not in self._sent:
                spec = state.add_spec(replace(with_late_fields(state.specs[pod.spec], template), **changed))
                state.put("pod.updated", replace(pod, spec=spec), self._request_id)

    def _settle_count(self, lowered: bool) -> None:
        # A Job's pod that succeeds is not made again, and the Job's own status accounts for those it ran.
        done = "Succeeded" if isinstance(self._workload, Job) else None
        counted = [
            pod
            for pod in self._pods()
            if (not pod.phase or (pod.maker and pod.phase == done))
            and not self._state.specs[pod.spec].terminating
        ]
        surplus = len(counted) - planned_replicas(self._workload, self._state)
        if surplus < 0:
            self._make(
                (self._cycle.fresh_name("Pod", self._workload.name) for _ in range(-surplus)), -surplus
            )
            return
        # More pods than replicas is normal during a rollout, so real ones go only when asked to.
        spare = [pod for pod in counted if (pod.maker or lowered) and pod.name not in self._sent]
        for pod in sorted(spare, key=lambda pod: (not pod.maker, pod.node is not None, -pod.arrival))[
            :surplus
        ]:
            self._remove(pod, f"{self._maker} has enough pods")

    def _settle_ordinals(self, lowered: bool) -> None:
        workload, pods = self._workload, self._state.all(Pod)
        ordinals = range(
            workload.first_ordinal, workload.first_ordinal + planned_replicas(workload, self._state)
        )
        wanted = {f"{workload.name}-{ordinal}": None for ordinal in ordinals}
        own = self._pods()
        for pod in own:
            if pod.phase or (pod.name not in wanted and (pod.maker or lowered)):
                self._remove(pod, f"{self._maker} no longer wants it")
        if strangers := sorted((wanted.keys() & pods.keys()) - {pod.name for pod in own}):
            self._request.warnings.append(
                f"StatefulSet {workload.name}: no pod is made for {len(strangers)} of its names, such as "
                f"{strangers[0]}, since pods that it does not own have them"
            )
        absent = [name for name in wanted if name not in pods]
        self._make(absent, len(absent))
        self._make_claims(wanted.keys() - set(strangers))

    def _make_claims(self, pods: Iterable[str]) -> None:
        """They outlive their pods and the StatefulSet, as they do by default."""
        assert isinstance(self._workload, StatefulSet)
        for pod in sorted(pods) if self._workload.claims else ():
            for template in self._workload.claims:
                name = f"{self._namespace}/{template.name.partition('/')[2]}-{pod.partition('/')[2]}"
                if self._state.get(template.kind, name) is None:
                    claim = replace(template, name=name)
                    self._state.put("persistentvolumeclaim.created", claim, self._request_id)

    def _make(self, names: Iterable[str], count: int) -> None:
        state, workload = self._state, self._workload
        revision = revision_of(workload.template)
        # The labels that the controller would add, since rules such as matchLabelKeys read them.
        added = {
            "Deployment": {TEMPLATE_HASH: revision},
            "StatefulSet": {"controller-revision-hash": f"{self._name}-{revision}"},
            "Job": {"job-name": self._name, "batch.kubernetes.io/job-name": self._name},
        }.get(workload.kind, {})
        spec = replace(
            workload.template, labels=added | workload.template.labels, controller=self._controller
        )
        spec = admit(spec, state)
        shared = None if isinstance(workload, StatefulSet) or not count else state.add_spec(spec)
        for name, arrival in zip(names, state.take("arrivals", count), strict=True):
            key = shared or state.add_spec(self._with_identity(spec, name.partition("/")[2]))
            pod = Pod(name, key, arrival=arrival, request=self._request_id, maker=self._maker)
            state.put("pod.created", pod, self._request_id)
            self._request.pods[name] = None

    def _with_identity(self, spec: PodSpec, name: str) -> PodSpec:
        labels = {
            "statefulset.kubernetes.io/pod-name": name,
            "apps.kubernetes.io/pod-index": name.rpartition("-")[2],
        }
        claims = tuple(f"{template}-{name}" for template in self._workload.claim_templates)
        return replace(spec, labels=spec.labels | labels, claims=spec.claims + claims)

    def _remove(self, pod: Pod, cause: str) -> None:
        if pod.name not in self._sent:
            self._state.remove("pod.deleted", pod, self._request_id, {"cause": cause})

    def _replica_sets(self) -> list[ReplicaSet]:
        children = self._state.index.workloads.children.of(_key(self._workload))
        return [self._state.all(ReplicaSet)[name] for kind, name in sorted(children) if kind == "ReplicaSet"]

    def _pods(self) -> list[Pod]:
        """Those that we made for it and those that name it as their controller, oldest first."""
        index = self._state.index
        controllers = [
            self._controller,
            *(f"ReplicaSet/{each.name.partition('/')[2]}" for each in self._replica_sets()),
        ]
        classes = {
            each
            for controller in controllers
            for each in index.by_controller.of((self._namespace, controller))
        }
        if isinstance(self._workload, Deployment):
            key = "Deployment", self._workload.name
            classes.update(each for each in index.by_stem.of(key[1]) if keeper(each.spec, self._state) == key)
        names = index.made.of(self._maker) | {name for each in classes for name in each.pods}
        return sorted((self._state.all(Pod)[name] for name in names), key=lambda pod: pod.arrival)

"""Makes the pods that Deployments, ReplicaSets, StatefulSets and Jobs ask for.

Pods that were sent to us and name a workload as their controller count toward its replicas, so a dump
that holds a Deployment, its ReplicaSet and its pods asks for nothing more.
"""

from collections.abc import Iterable
from hashlib import blake2b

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
from models.specs import PodSpec, digest
from scheduler.controllers import Controller
from scheduler.framework.cycle import Cycle, RequestState
from scheduler.state import ClusterState
from scheduler.state.admission import admit
from scheduler.state.journal import Entry, Reader

_KINDS = (Deployment, ReplicaSet, ReplicationController, StatefulSet, Job)
_TEMPLATE_HASH = "pod-template-hash"

_Key = tuple[str, str]  # kind, and namespace/name


def _key(namespace: str, controller: str) -> _Key:
    kind, _, name = controller.partition("/")
    return kind, f"{namespace}/{name}"


def keeper(spec: PodSpec, state: ClusterState) -> _Key:
    """The workload whose replicas a pod counts toward: its controller, or the Deployment above that."""
    kind, name = key = _key(spec.namespace, spec.controller)
    if kind != "ReplicaSet":
        return key
    if replica_set := state.all(ReplicaSet).get(name):
        return _above(replica_set, state) or key
    # The dump may leave the ReplicaSet out. Its name is the Deployment's and the template's hash.
    suffix = f"-{spec.labels.get(_TEMPLATE_HASH)}"
    return ("Deployment", name.removesuffix(suffix)) if name.endswith(suffix) else key


def _above(workload: Workload, state: ClusterState) -> _Key | None:
    kind, name = key = _key(workload.template.namespace, workload.controller)
    return (
        key if isinstance(workload, ReplicaSet) and kind == "Deployment" and state.get(kind, name) else None
    )


def expand_workloads(
    cycle: Cycle, request: RequestState, entries: list[Entry], applied: Iterable[object]
) -> None:
    """Bring the workloads that a request touched, in these entries, to their number of pods."""
    state = cycle.state
    applied = list(applied)
    earlier: dict[_Key, Workload] = {}
    stated = {(each.kind, each.name) for each in applied if isinstance(each, Workload)}
    touched, digests = set(stated), set[str]()
    for event, before in entries:
        if event.kind == "Pod":
            if type(before) is Pod:
                digests.add(before.spec)
            if type(event.record) is Pod:
                digests.add(event.record.spec)
        elif isinstance(before, _KINDS):
            earlier.setdefault((event.kind, event.name), before)
        elif isinstance(event.record or before, Cluster):
            touched.update((kind.__name__, name) for kind in _KINDS for name in state.all(kind))
    touched.update(keeper(spec, state) for spec in map(state.specs.__getitem__, digests) if spec.controller)
    if not (touched := touched | earlier.keys()):
        return
    sent = {each.name for each in applied if isinstance(each, Pod)}
    for key in sorted(touched):
        workload, previous = state.get(*key), earlier.get(key)
        if isinstance(workload, _KINDS):
            _Scaling(cycle, request, workload, sent).settle(previous, report=key in stated)
        elif previous:
            _Scaling(cycle, request, previous, sent).end()


class Workloads(Controller):
    """Makes up for the pods that anything but a request removes. A request settles its own workloads."""

    def __init__(self, cycle: Cycle) -> None:
        super().__init__(cycle)
        self._reader = Reader(cycle.state.journal, skipping=cycle.applied)

    def step(self) -> None:
        state = self._state
        gone = (before for event, before in self._reader.unread() if event.record is None)
        specs = map(state.specs.__getitem__, {pod.spec for pod in gone if type(pod) is Pod})
        for key in sorted({keeper(spec, state) for spec in specs if spec.controller}):
            if isinstance(workload := state.get(*key), _KINDS):
                _Scaling(self._cycle, None, workload, set()).settle(None, report=False)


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
        if above := _above(self._workload, state):
            deployment = state.all(Deployment)[above[1]]
            _Scaling(self._cycle, self._request, deployment, self._sent).settle(None, report=False)

    def settle(self, before: Workload | None, report: bool) -> None:
        state, workload = self._state, self._workload
        if not state.settings.expand_workloads or _above(workload, state):
            for name in sorted(state.index.made.of(self._maker)):
                self._remove(state.all(Pod)[name], f"{self._maker} no longer makes pods")
            return
        if before and before.template != workload.template:
            self._take_up_template(before.template)
        lowered = before is not None and workload.replicas < before.replicas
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
        # Format 1 did not read do-not-disrupt, and sending the same manifest again must replace no pod.
        before = replace(before, do_not_disrupt=template.do_not_disrupt)
        is_same = replace(before, written=template.written) == template and admit(before, state) == admit(
            template, state
        )
        for pod in self._pods():
            if not is_same:
                self._remove(pod, f"the template of {self._maker} changed")
            elif pod.name not in self._sent:
                spec = state.add_spec(replace(state.specs[pod.spec], do_not_disrupt=template.do_not_disrupt))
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
        surplus = len(counted) - self._workload.replicas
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
        ordinals = range(workload.first_ordinal, workload.first_ordinal + workload.replicas)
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
        revision = blake2b(
            digest(replace(workload.template, written=None)).encode(), digest_size=5
        ).hexdigest()
        # The labels that the controller would add, since rules such as matchLabelKeys read them.
        added = {
            "Deployment": {_TEMPLATE_HASH: revision},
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
        names = self._state.index.replica_sets.of((self._namespace, self._controller))
        return [self._state.all(ReplicaSet)[name] for name in sorted(names)]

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

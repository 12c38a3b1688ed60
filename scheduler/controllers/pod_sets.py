"""Makes the pods of a CustomWorkload, set by set."""

from collections import defaultdict
from collections.abc import Mapping
from hashlib import blake2b

from msgspec.structs import replace

from models.records import Pod, Workload
from models.specs import PodSpec, digest
from models.workloads import CustomWorkload, PodSet, owner_key
from scheduler.controllers.owners import ROLLOUT_HASH, custom_above, descendants, find, pods_of
from scheduler.controllers.replicas import is_autoscaled, planned_set_replicas
from scheduler.framework.cycle import Cycle, RequestState
from scheduler.state import ClusterState
from scheduler.state.admission import admit, missing_class, missing_class_warning
from scheduler.state.workload_index import Key

Earlier = Mapping[Key, Workload | CustomWorkload]  # as they were before the request


def revision_of(template: PodSpec) -> str:
    return blake2b(digest(replace(template, written=None, metered=None)).encode(), digest_size=5).hexdigest()


def with_late_fields(spec: PodSpec, template: PodSpec) -> PodSpec:
    """With the fields that format 1 did not read."""
    return replace(
        spec, do_not_disrupt=template.do_not_disrupt, pod_group=template.pod_group, task=template.task
    )


def makes_the_same_pods(before: PodSpec, after: PodSpec, state: ClusterState) -> bool:
    """Format 1 read less of a template, and sending the same manifest again must replace no pod."""
    before = with_late_fields(before, after)
    if replace(before, written=after.written, metered=after.metered) != after:
        return False
    old, new = admit(before, state), admit(after, state)
    return (old if state.quotas.resource_quotas(new.namespace) else replace(old, metered=new.metered)) == new


def template_of(
    workload: CustomWorkload, pod_set: PodSet, state: ClusterState, earlier: Earlier
) -> PodSpec | None:
    if pod_set.template:
        return pod_set.template
    key = owner_key(workload.namespace, workload.source)
    source = earlier.get(key) or find(key, state)
    if isinstance(source, CustomWorkload):
        return next((each.template for each in source.pod_sets), None)
    return source.template if source else None


def set_of(spec: PodSpec, pod_sets: tuple[PodSet, ...]) -> PodSet | None:
    return next((each for each in pod_sets if each.labels.items() <= spec.labels.items()), None)


def _identity(pod_set: PodSet) -> tuple[str, ...]:
    return pod_set.name, *pod_set.labels.values()


class PodSets:
    def __init__(
        self, cycle: Cycle, request: RequestState | None, workload: CustomWorkload, sent: set[str]
    ) -> None:
        self._cycle = cycle
        self._state = cycle.state
        self._request = request or RequestState("", cycle.revision)
        self._request_id = request.id if request else None
        self._workload = workload
        self._sent = sent  # pods that the request itself applies: those are facts, whatever the workload says
        self._maker = "/".join(workload.key)

    def end(self) -> None:
        """The workload is deleted, and takes what it owns with it."""
        state, workload = self._state, self._workload
        if not state.settings.expand_workloads:
            return
        pods = pods_of(workload, state)
        # A leader pod, not its LeaderWorkerSet, owns the StatefulSet of its workers.
        keys = sorted(
            {owner_key(workload.namespace, state.specs[pod.spec].controller) for pod in pods} - {workload.key}
        )
        for pod in pods:
            self._remove(pod, f"{self._maker} is deleted")
        for child in (*descendants(workload.key, state), *filter(None, [find(key, state) for key in keys])):
            if record := state.get(child.kind, child.name):
                state.remove(f"{record.kind.lower()}.deleted", record, self._request_id)

    def settle(self, earlier: Earlier, report: bool) -> None:
        state, workload = self._state, self._workload
        if not state.settings.expand_workloads or custom_above(workload, state):
            for name in sorted(state.index.made.of(self._maker)):
                self._remove(state.all(Pod)[name], f"{self._maker} no longer makes pods")
            return
        if state.get(*workload.key):
            self._warn("has the kind and name of another workload, so their pods cannot be told apart")
            return
        before = earlier.get(workload.key)
        before = before if isinstance(before, CustomWorkload) else workload
        self._drop_outdated(before, earlier)
        counted, loose = self._sorted_pods()
        was = {_identity(each): each for each in before.pod_sets}
        for pod_set in workload.pod_sets:
            replicas = planned_set_replicas(workload, pod_set, state) if pod_set.size else 0
            if pod_set.index_label:
                wanted = dict.fromkeys(map(str, range(replicas)), pod_set.size)
            else:
                wanted = {"": replicas * pod_set.size}
            old, have = was.get(_identity(pod_set), pod_set), counted[_identity(pod_set)]
            scaled = pod_set.scales and is_autoscaled(workload.key, pod_set.replicas, state)
            lowered = pod_set.size < old.size or (pod_set.replicas < old.replicas and not scaled)
            for index, pods in have.items():
                self._trim(pods, len(pods) - wanted.get(index, 0), lowered)
            self._fill(pod_set, {index: count - len(have[index]) for index, count in wanted.items()}, loose)
        if report:
            pods = pods_of(workload, state)
            self._request.pods.update((pod.name, None) for pod in pods if pod.maker and not pod.bound)

    def _drop_outdated(self, before: CustomWorkload, earlier: Earlier) -> None:
        state, workload = self._state, self._workload
        now = {_identity(each): template_of(workload, each, state, {}) for each in workload.pod_sets}
        changed = set()
        for each in before.pod_sets:
            old, new = template_of(before, each, state, earlier), now.get(_identity(each))
            is_same = not (old and new) or (
                with_late_fields(old, new) == old and makes_the_same_pods(old, new, state)
            )
            if _identity(each) not in now or not is_same:
                changed.add(_identity(each))
        for pod in pods_of(workload, state):
            if pod.maker not in (None, self._maker):
                self._remove(pod, f"{pod.maker} no longer makes pods")
            elif (own := set_of(state.specs[pod.spec], before.pod_sets)) and _identity(own) in changed:
                self._remove(pod, f"the template of {self._maker} changed")

    def _sorted_pods(self) -> tuple[dict[tuple[str, ...], dict[str, list[Pod]]], list[PodSpec]]:
        """Those that count, by set and replica, and those whose labels name neither."""
        workload, loose = self._workload, []
        counted: dict[tuple[str, ...], dict[str, list[Pod]]] = defaultdict(lambda: defaultdict(list))
        for pod in pods_of(workload, self._state):
            spec = self._state.specs[pod.spec]
            is_done = pod.phase == "Succeeded" and (workload.finishes or pod.maker is not None)
            if spec.terminating or (pod.phase and not is_done):
                continue
            own = set_of(spec, workload.pod_sets)
            if own and (not own.index_label or own.index_label in spec.labels):
                counted[_identity(own)][spec.labels.get(own.index_label, "")].append(pod)
            else:
                loose.append(spec)
        return counted, loose

    def _trim(self, pods: list[Pod], surplus: int, lowered: bool) -> None:
        """More pods than replicas is normal during a rollout, so real ones go only when asked to."""
        spare = [pod for pod in pods if (pod.maker or lowered) and pod.name not in self._sent]
        spare.sort(key=lambda pod: (not pod.maker, pod.node is not None, -pod.arrival))
        for pod in spare[: max(0, surplus)]:
            self._remove(pod, f"{self._maker} has enough pods")

    def _fill(self, pod_set: PodSet, missing: dict[str, int], loose: list[PodSpec]) -> None:
        state, workload = self._state, self._workload
        if all(count <= 0 for count in missing.values()):
            return
        if (template := template_of(workload, pod_set, state, {})) is None:
            self._warn(f"there is no {workload.source.replace('/', ' ')}, so its pods are left out")
            return
        if name := missing_class(template, state):
            self._warn(missing_class_warning(name))
        kind, name = workload.as_controller.split("/", 1)
        labels = template.labels | pod_set.labels
        labels |= {workload.name_label: name} if workload.name_label else {}
        labels |= {ROLLOUT_HASH: revision_of(template)} if kind == "Rollout" else {}
        spec = admit(replace(template, labels=labels, controller=workload.as_controller), state)
        alike = [each for each in loose if self._resembles(each, pod_set)]
        for index, count in missing.items():
            while count > 0 and alike:
                loose.remove(alike.pop())
                count -= 1
            if count > 0:
                own = replace(spec, labels=labels | {pod_set.index_label: index}) if index else spec
                self._make("-".join(filter(None, (workload.key[1], pod_set.name, index))), own, count)

    def _resembles(self, spec: PodSpec, pod_set: PodSet) -> bool:
        """Whether no other set has a better claim to a pod that no label assigns."""

        def likeness(each: PodSet) -> tuple[bool, bool]:
            model = admit(each.template, self._state) if each.template else spec
            return model.images[:1] == spec.images[:1], model.requests == spec.requests

        return likeness(pod_set) == max(map(likeness, self._workload.pod_sets))

    def _make(self, prefix: str, spec: PodSpec, count: int) -> None:
        state, key = self._state, self._state.add_spec(spec)
        names = self._cycle.fresh_names("Pod", prefix, count)
        for name, arrival in zip(names, state.take("arrivals", count), strict=True):
            pod = Pod(name, key, arrival=arrival, request=self._request_id, maker=self._maker)
            state.put("pod.created", pod, self._request_id)
            self._request.pods[name] = None

    def _warn(self, message: str) -> None:
        self._request.warnings.append(f"{' '.join(self._workload.key)}: {message}")

    def _remove(self, pod: Pod, cause: str) -> None:
        if pod.name not in self._sent:
            self._state.remove("pod.deleted", pod, self._request_id, {"cause": cause})

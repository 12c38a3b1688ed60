"""Carries out one request's changes. An object replaces its namesake, but decisions stand."""

from msgspec.structs import replace

from models.batches import Changes, Reference
from models.disruption import EvictionFailure, Interruption, NodePoolPolicy
from models.gangs import POD_GROUPS
from models.labels import MADE
from models.overlays import NodeOverlay
from models.records import (
    BatchSandbox,
    BindFailure,
    Bridge,
    Cluster,
    DaemonSet,
    InstanceType,
    Launch,
    LaunchFailure,
    Node,
    NodePool,
    OpenRequest,
    Pod,
    Pool,
    Record,
)
from models.workloads import UNNAMED
from scheduler.config import Config
from scheduler.controllers.backoff import fail_bind
from scheduler.controllers.nodes.arrival import Arrivals
from scheduler.controllers.nodes.removal import displace, remove_node
from scheduler.controllers.nodes.repricing import reprice
from scheduler.controllers.nodes.revalidation import Intrusions, same_rules, unbound_pods
from scheduler.controllers.placer import is_ours
from scheduler.controllers.sandboxes import apply as sandboxes
from scheduler.controllers.sandboxes.fail_fast import check_pools
from scheduler.controllers.workloads import expand_workloads
from scheduler.disruption.adoption import adopt_launched
from scheduler.disruption.preemption.nominations import adopt_nominations
from scheduler.disruption.reports import fail_eviction, interrupt
from scheduler.framework.cycle import Cycle, Forbidden, RequestState
from scheduler.packing.overlays import Overlays
from scheduler.requests.admitting import admit_again, admit_sent
from scheduler.requests.claimants import check_cap, confine
from scheduler.requests.headroom import cover_buffers
from scheduler.state import ClusterState
from scheduler.state.admission import RULE_KINDS
from scheduler.state.bridging import as_bridged, consolidation, is_bridged, preemption
from scheduler.state.node_pools import LAST_POOL_DELETED, node_pools

_APPLIED_APART = (
    BatchSandbox,
    Node,
    Launch,
    LaunchFailure,
    BindFailure,
    Bridge,
    Interruption,
    EvictionFailure,
)


def apply_request(cycle: Cycle, request: RequestState, changes: Changes, config: Config) -> None:
    """Raises Forbidden, and leaves the undoing to the caller."""
    state = cycle.state
    if changes.claimant:
        changes = confine(cycle, request, changes, changes.claimant)
    state.specs.update(changes.specs)
    if any(UNNAMED in record.name for record in changes.apply):
        changes = replace(changes, apply=tuple(_named(cycle, record) for record in changes.apply))
    start, had_pools = len(state.journal), bool(state.all(NodePool))
    overlays = Overlays.of(state)
    pods = [record for record in changes.apply if isinstance(record, Pod)]
    others = [record for record in changes.apply if not isinstance(record, Pod)]
    if changes.clear:
        for record in state.records():
            if not isinstance(record, OpenRequest):
                state.remove(f"{record.kind.lower()}.deleted", record, request.id)
    for reference in changes.delete:
        _delete(cycle, request, reference)
    for record in others:
        if isinstance(record, Bridge):
            if not is_bridged(state):
                _find_strays(state, request)
            state.put("bridge.applied", record, request.id)
    if is_bridged(state):
        state.put("cluster.applied", as_bridged(state, state.settings), request.id)
    # Pools come before their pods, and pods before the sandboxes that may name them.
    for record in others:
        if not isinstance(record, _APPLIED_APART):
            _apply(cycle, request, record, config)
    request.warnings += [
        f"NodePoolPolicy {each.name}: no NodePool has that name, so it has no effect yet"
        for each in others
        if isinstance(each, NodePoolPolicy) and each.name not in node_pools(state)
    ]
    if had_pools and state.all(InstanceType) and not state.all(NodePool):
        request.warnings.append(LAST_POOL_DELETED)
    reprice(state, overlays.in_force, request.id)
    request.warnings += [
        f"NodeOverlay {name}: {fault}"
        for name, fault in Overlays.of(state).faults.items()
        if fault != overlays.faults.get(name) or state.all(NodeOverlay)[name] in others
    ]
    cover_buffers(state, request, others)
    arrivals = Arrivals(cycle, request)
    changed = {event.kind for event, _ in state.journal[start:]}
    if not changed.isdisjoint(RULE_KINDS):
        admit_again(state, request)
    pods = admit_sent(state, request, pods, others)
    if not changed.isdisjoint((DaemonSet.__name__, *RULE_KINDS)):
        arrivals.recharge_daemons()
    for record in others:
        if isinstance(record, Launch) and not record.adopt:
            arrivals.launch(record)
    for record in others:
        if isinstance(record, LaunchFailure):
            arrivals.fail(record)
    for record in others:
        if isinstance(record, Node):
            arrivals.apply(record)
    adopt_launched(cycle, request, [each for each in others if isinstance(each, Launch) and each.adopt])
    stored, is_joined = state.all(Pod), is_bridged(state)
    for pod, arrival in zip(pods, state.take("arrivals", len(pods)), strict=True):
        if pod.name in stored or pod.pool or pod.bound or is_joined:
            _apply_pod(cycle, request, pod, arrival)
        else:
            state.put("pod.applied", replace(pod, arrival=arrival, request=request.id), request.id)
            request.pods[pod.name] = None
    for record in others:
        if isinstance(record, BatchSandbox):
            sandboxes.apply_sandbox(cycle, request, record)
        elif isinstance(record, BindFailure):
            fail_bind(cycle, request, record)
        elif isinstance(record, Interruption):
            interrupt(cycle, request, record)
        elif isinstance(record, EvictionFailure):
            fail_eviction(cycle, request, record)
    if changes.claimant:
        check_cap(cycle, changes.claimant, start)
    check_pools(cycle, request, changes.claimant, start)
    adopt_nominations(cycle, request, [pod.name for pod in pods if pod.nominated])
    expand_workloads(cycle, request, state.journal[start:], changes.apply)
    profile = cycle.profile
    arrivals.recheck(profile)
    if is_bridged(state):
        if any(event.kind == Bridge.__name__ for event, _ in state.journal[start:]):
            _disown(state, request)
        Intrusions(state, state.journal[start:]).displace_misfits(profile, request)


def _named(cycle: Cycle, record: Record) -> Record:
    prefix, unnamed, _ = record.name.partition(UNNAMED)
    return replace(record, name=cycle.fresh_names(record.kind, prefix, 1, joint="")[0]) if unnamed else record


def _find_strays(state: ClusterState, request: RequestState) -> None:
    """A report in flight may land between a clearing and the Bridge's return, and its pod may be used."""
    held = {name for sandbox in state.all(BatchSandbox).values() for name in sandbox.pods}
    for pod in sorted(state.all(Pod).values(), key=lambda pod: pod.arrival):
        if MADE in state.specs[pod.spec].labels and not (pod.maker or pod.condemned or pod.name in held):
            if pod.node and not pod.bound:
                displace(state, pod, "this ledger did not make it", request.id)
            state.put("pod.applied", _as_stray(state.all(Pod)[pod.name]), request.id)


def _as_stray(pod: Pod) -> Pod:
    return replace(pod, stray=True, pool=None, pool_revision=None, waiting=None)


def _disown(state: ClusterState, request: RequestState) -> None:
    """Nobody would bind the pods that we placed under another scheduler's name."""
    for pod in sorted(unbound_pods(state, state.index.loads), key=lambda pod: pod.arrival):
        if not is_ours(pod, state):
            displace(state, pod, "it is not for this scheduler", request.id)


def _apply(cycle: Cycle, request: RequestState, record: Record, config: Config) -> None:
    state = cycle.state
    if isinstance(record, Pool):
        sandboxes.apply_pool(cycle, request, record)
        return
    if isinstance(record, NodePool) and not record.uid and (before := state.all(NodePool).get(record.name)):
        record = replace(record, uid=before.uid)
    if isinstance(record, Cluster) and record.profile not in config.profiles:
        raise Forbidden(f"Cluster: spec.profile: the workers have no profile named {record.profile!r}")
    if isinstance(record, Cluster) and (bridged := as_bridged(state, record)) != record:
        record = bridged
        request.warnings.append(
            "Cluster: readiness, expandWorkloads and schedulerNames stay as the Bridge has set them"
        )
    state.put(f"{record.kind.lower()}.applied", record, request.id)
    if isinstance(record, Cluster) and record.consolidation != consolidation(state):
        request.warnings.append(
            "Cluster: consolidation: Act only advises, since the bridge observes or lacks the right to evict."
            " The role in deploy/components/evictions grants that"
        )
    if isinstance(record, Cluster) and record.preemption != preemption(state):
        request.warnings.append(
            "Cluster: preemption stays off while the bridge observes or lacks the right to delete pods."
            " The role in deploy/components/preemption grants that"
        )


def _apply_pod(cycle: Cycle, request: RequestState, pod: Pod, arrival: int) -> None:
    state = cycle.state
    before = state.all(Pod).get(pod.name)
    if before and _is_another(state, before, pod):
        state.remove("pod.deleted", before, request.id, {"cause": "a new pod has taken its name"})
        before = None
    if before is None:
        pod = replace(pod, arrival=arrival, request=request.id)
    else:
        pod = _carry_over(state, before, pod, arrival, request.id)
    if before.stray if before else MADE in state.specs[pod.spec].labels and is_bridged(state):
        pod = _as_stray(pod)
    if pod.pool or (before and (before.recycling or before.condemned)):
        pod = sandboxes.apply_pool_pod(cycle, pod, before)
    detail = None
    if before and pod.bound and not before.bound and before.node not in (None, pod.node):
        detail = {"cause": f"it was bound to {pod.node}, though {before.node} was chosen"}
    state.put("pod.applied", pod, request.id, detail)
    if not pod.bound:
        request.pods[pod.name] = None


def _is_another(state: ClusterState, before: Pod, pod: Pod) -> bool:
    if before.uid and pod.uid:
        return before.uid != pod.uid
    # A pod never stops terminating, so this is the successor of the one that we evicted.
    was_ending = bool(before.evicting) and state.specs[before.spec].terminating
    return was_ending and not state.specs[pod.spec].terminating and pod.node != before.node


def _carry_over(state: ClusterState, before: Pod, pod: Pod, arrival: int, request: str) -> Pod:
    pod = replace(pod, uid=pod.uid or before.uid, maker=before.maker, ports=pod.ports or before.ports)
    spec, same_spec = state.specs[pod.spec], pod.spec == before.spec
    if before.backoff and not (pod.bound or pod.phase or spec.terminating):
        pod = replace(pod, backoff=before.backoff)
    # The API server and its webhooks add to a pod that we made, which is still the pod that we decided on.
    just_created = before.maker is not None and not before.uid and MADE in spec.labels
    if pod.is_parked or (just_created and before.node is pod.node is None and not same_spec):
        waiting = before.waiting if pod.is_parked else None
        return replace(pod, arrival=before.arrival, request=before.request, waiting=waiting)
    if pod.node is not None:
        stays = pod.node == before.node
    elif before.node is None:
        stays = same_spec and pod.phase == before.phase
    else:
        revived = before.phase and not pod.phase
        never_to_run = spec.terminating and not before.bound and is_bridged(state)
        alike = same_spec or just_created or same_rules(spec, state.specs[before.spec])
        stays = alike and not revived and not never_to_run
    if not stays:
        return replace(pod, arrival=arrival, request=request)
    return replace(
        pod,
        node=before.node,
        bound=pod.bound or before.bound,
        arrival=before.arrival,
        request=before.request,
        waiting=before.waiting,
        decision=before.decision,
        evicting=before.evicting,
        started=pod.started or before.started,
    )


def _delete(cycle: Cycle, request: RequestState, reference: Reference) -> None:
    # A deletion names no API group.
    kinds = POD_GROUPS if reference.kind == "PodGroup" else (reference.kind,)
    record = next(filter(None, (cycle.state.get(kind, reference.name) for kind in kinds)), None)
    if record is None:
        request.warnings.append(f"{reference.kind} {reference.name} was not deleted: there is none.")
    elif isinstance(record, Node):
        remove_node(cycle.state, record, "node.deleted", request.id)
    elif isinstance(record, Pool):
        sandboxes.delete_pool(cycle, request, record)
    elif isinstance(record, BatchSandbox):
        sandboxes.delete_sandbox(cycle, request, record)
    else:
        cycle.state.remove(f"{record.kind.lower()}.deleted", record, request.id)

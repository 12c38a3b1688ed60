"""Sandboxes with no pool, whose pods are made from their own template."""

from models.records import BatchSandbox, Pod
from models.specs import digest
from scheduler.controllers.sandboxes.holdings import delete_pods, receive, tell
from scheduler.controllers.sandboxes.making import PodMaker, spec_for
from scheduler.controllers.sandboxes.shortage import NO_SOURCE, pods_not_usable
from scheduler.state import ClusterState
from scheduler.state.sandbox_index import Stage, age, usable_stages


def tend_standalone(state: ClusterState, sandbox: BatchSandbox, maker: PodMaker) -> None:
    """As from a pool, a pod joins the sandbox's list only once it is usable."""
    journal_length = len(state.journal)
    coming = _prune(state, sandbox)
    usable = usable_stages(state.settings)
    arrived = [pod.name for pod in coming if Stage.of(pod) in usable]
    is_whole = sandbox.gang is not None and sandbox.gang.minimum is None
    if arrived and not (is_whole and len(arrived) < sandbox.missing):
        receive(state, sandbox, arrived)
    if sandbox.template is not None and sandbox.missing > len(coming):
        maker.for_sandbox(sandbox, sandbox.template, sandbox.missing - len(coming))
    if sandbox.missing and len(state.journal) == journal_length:
        tell(state, sandbox, pods_not_usable("Its", coming) if coming else NO_SOURCE)


def _prune(state: ClusterState, sandbox: BatchSandbox) -> list[Pod]:
    """Delete the pods that it will never receive, and give those that it still may."""
    unheld = state.sandbox_index.own_pods.get(sandbox.name, set()).difference(sandbox.pods)
    if not unheld:
        return []
    spec = digest(spec_for(sandbox, sandbox.template, state)) if sandbox.template else None
    coming: list[Pod] = []
    pods = (state.all(Pod)[name] for name in unheld)
    for pod in sorted(pods, key=lambda pod: (pod.node is None, not pod.ready, age(pod))):
        if state.specs[pod.spec].terminating:
            continue
        if pod.phase:
            delete_pods(state, [pod.name], "finished")
        elif pod.node is None and pod.spec != spec:
            delete_pods(state, [pod.name], "outdated")
        elif len(coming) == sandbox.missing:
            delete_pods(state, [pod.name], "excess")
        else:
            coming.append(pod)
    return coming

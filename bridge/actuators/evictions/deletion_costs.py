"""Has a ReplicaSet that scales down take its pods from the nodes that we would be rid of."""

import asyncio
import logging

import msgspec

from bridge.actuators.binding.states import is_refusal
from bridge.actuators.context import Context
from bridge.actuators.evictions.rights import acts
from bridge.actuators.holds import merge_patch
from bridge.actuators.node_claims.index import annotations_of
from bridge.actuators.patching import patch_as_seen
from bridge.actuators.queue import WorkQueue
from bridge.kube.client import KubeError
from bridge.kube.kinds import Object
from models.labels import DELETION_COST, OUR_DELETION_COST
from models.records import Node

log = logging.getLogger("podstow.bridge")

_CONCURRENCY = 4
# There are few steps, since each change of step is a write to every pod of the node.
_LEAVING = "-300"
_BY_PERCENT_USED = ((25, "-200"), (50, "-100"))
_SURVEY = "The survey of the nodes"


class _Load(msgspec.Struct):
    name: str
    requested: dict[str, int]
    allocatable: dict[str, int]

    def cost(self) -> str | None:
        shares = (self.requested.get(key, 0) * 100 // room for key, room in self.allocatable.items() if room)
        used = max(shares, default=100)
        return next((cost for below, cost in _BY_PERCENT_USED if used < below), None)


class _Page(msgspec.Struct):
    items: list[_Load]
    next: str | None


def with_cost(annotations: dict[str, str], cost: str | None) -> dict[str, str]:
    """A value that is not the one that we wrote is a user's, and stays."""
    rest = dict(annotations)
    if rest.pop(OUR_DELETION_COST, None) != rest.get(DELETION_COST) and DELETION_COST in rest:
        return rest
    rest.pop(DELETION_COST, None)
    return rest | {DELETION_COST: cost, OUR_DELETION_COST: cost} if cost else rest


class DeletionCosts:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._pods = WorkQueue(self._reconcile, _CONCURRENCY)
        self._surveys = WorkQueue(self._survey, 1)
        self._underused: dict[str, str] = {}  # the cost, by node
        self._closed: set[str] = set()
        self._is_surveyed = False  # until then, a restart would take every cost away
        self._has_complained = False
        context.cluster.on_change("Pod", self._note)
        context.ledger.on_change("Node", self._node_changed)
        # A search for moves follows each spell of changes, so it sets the pace here too.
        for kind in ("Consolidation", "Cluster", "Bridge"):
            context.ledger.on_change(kind, lambda _: self._surveys.add(_SURVEY))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._pods.run())
            tasks.create_task(self._surveys.run())

    def _node_changed(self, name: str) -> None:
        node = self._context.ledger.get(Node, name)
        if (is_closed := bool(node and node.is_closed)) != (name in self._closed):
            (self._closed.add if is_closed else self._closed.remove)(name)
            self._surveys.add(_SURVEY)

    async def _survey(self, _: str) -> None:
        context, underused = self._context, {}
        await context.sender.in_step()
        query: dict[str, str | int] = {"limit": 1000}
        while acts(context):
            page = await context.service.read(_Page, "nodes", query)
            for load in page.items:
                node = context.ledger.get(Node, load.name)
                if node and node.purchase and not node.keep and (cost := load.cost()):
                    underused[load.name] = cost
            if page.next is None:
                break
            query["after"] = page.next
        self._underused, self._is_surveyed = underused, True
        for name in context.cluster.names("Pod"):
            self._note(name)

    def _cost(self, pod: Object) -> str | None:
        spec = pod.get("spec") or {}
        node = spec.get("nodeName", "")
        cost = _LEAVING if node in self._closed else self._underused.get(node)
        if not cost or spec.get("schedulerName") != self._context.options.scheduler_name:
            return None
        kinds = {each["kind"] for each in pod["metadata"].get("ownerReferences") or ()}
        return cost if acts(self._context) and kinds & {"ReplicaSet", "ReplicationController"} else None

    def _change(self, pod: Object | None) -> dict[str, str | None]:
        if pod is None or not self._is_surveyed or pod["metadata"].get("deletionTimestamp"):
            return {}
        before, cost = annotations_of(pod), self._cost(pod)
        return merge_patch(before, with_cost(before, cost)) if cost or OUR_DELETION_COST in before else {}

    def _note(self, name: str) -> None:
        if self._change(self._context.cluster.get("Pod", name)):
            self._pods.add(name)

    async def _reconcile(self, name: str) -> None:
        await self._context.sender.in_step()
        if (pod := self._context.cluster.get("Pod", name)) and (change := self._change(pod)):
            try:
                await patch_as_seen(self._context.kube, pod, change)
            except KubeError as error:
                if not is_refusal(error):
                    raise
                if not self._has_complained:
                    self._has_complained = True
                    log.warning("Some pods get no %s: %s", DELETION_COST, error)

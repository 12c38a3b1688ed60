"""Has Karpenter launch each planned node, and end each node that the ledger gives up."""

import asyncio
import logging
import math
import time
from http import HTTPStatus
from typing import Any

import msgspec

from bridge.actuators.binding.notices import clipped
from bridge.actuators.binding.states import condition_of, is_refusal, words_of
from bridge.actuators.context import Context
from bridge.actuators.evictions.rights import acts
from bridge.actuators.holds import lifted, merge_patch
from bridge.actuators.node_claims.index import NodeClaimIndex, annotations_of, is_tenant
from bridge.actuators.node_claims.manifest import claim_manifest, why_no_claim
from bridge.actuators.node_claims.nodes import NodeReports, is_ending, is_initialized, is_unregistered
from bridge.actuators.node_claims.reserving import marks_patch
from bridge.actuators.node_claims.sharing import Sharing, pool_of
from bridge.actuators.patching import patch_as_seen
from bridge.actuators.queue import WorkQueue
from bridge.kube.client import JSON, MERGE_PATCH, KubeError
from bridge.kube.handover import clashes, may_disrupt
from bridge.kube.kinds import RESOURCES, Object
from bridge.service.ledger_view import LedgerEvent
from models.errors import printable
from models.kinds import OUR_VERSION
from models.labels import ADOPT, CLAIM, CLUSTER, DO_NOT_DISRUPT, HOLD, KEPT, PLANNED_NODE
from models.records import Node, Packing, Purchase

_CONCURRENCY = 16
# A claim may come and go between two lists, and a report may be lost with a restored ledger.
_RECHECK_SECONDS = 30
_FAULT_PAUSE_SECONDS = 30
_ADOPTION_RETRY_SECONDS = 300  # the catalog may come to have a price for the node
_REASON_BYTES = 253  # the ledger takes no more, and no control character
_GIVEN_UP = "node.released,node.expired,node.launch_failed"

_claim_path = RESOURCES["NodeClaim"].path
log = logging.getLogger("podstow.bridge")


class _Items(msgspec.Struct):
    items: list[dict[str, Any]]


def _is_pinned(manifest: Object | None) -> bool:
    return lifted(annotations_of(manifest)).get(DO_NOT_DISRUPT) == "true"


class NodeClaims:
    """Works on one claim's name at a time. The ledger knows that name before the claim is made."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._queue = WorkQueue(self._reconcile, _CONCURRENCY)
        self._index = NodeClaimIndex(context, self._queue.add)
        self._nodes = NodeReports(context, self._index)
        self._sharing = Sharing(context, self._index, self._retry_the_unmade)
        self._pools = WorkQueue(self._review_pool, 1)
        self._unmade: set[str] = set()  # of planned nodes, and not known to have been created
        self._made: set[str] = set()  # of planned nodes, and created or seen by this process
        self._complaints: dict[str, str] = {}  # Karpenter's last word on a launch that it keeps trying
        self._terms: dict[str, object] = {}  # by NodePool: what its claims were last reviewed under
        self._faults: dict[str, tuple[int, float]] = {}  # by NodePool: the revision and time of its last
        context.ledger.on_relist(self._doubt_the_forgotten)
        context.ledger.on_relist(self._faults.clear)
        context.ledger.on_event("Node", self._note_ending)
        context.cluster.on_change("NodePool", self._pools.add)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._pools.run())
            await self._queue.run()

    async def _review_pool(self, name: str) -> None:
        await self._context.sender.in_step()
        self._sharing.warn_of(name)
        self._retry_the_unmade()
        pool = self._context.cluster.get("NodePool", name)
        terms = pool and (may_disrupt(pool), clashes(pool), annotations_of(pool))
        if self._terms.get(name) != terms:  # its status changes with every node
            self._terms[name] = terms
            for claim in self._context.cluster.names("NodeClaim"):
                self._queue.add(claim)

    def _note_ending(self, event: LedgerEvent, _before: object, after: object) -> None:
        """An empty node may be adopted and released in one revision, so that its record is never seen."""
        if after is None and (claim := (event.detail or {}).get("launch")):
            self._nodes.forgotten.discard(claim)
            self._queue.add(claim)

    def _doubt_the_forgotten(self) -> None:
        while self._nodes.forgotten:
            self._queue.add(self._nodes.forgotten.pop())

    def _retry_the_unmade(self) -> None:
        for name in self._unmade:
            self._queue.add(name)

    async def _reconcile(self, name: str) -> None:
        await self._context.sender.in_step()
        claim, record = self._index.claim(name), self._index.record(name)
        if record or not claim:
            self._nodes.forgotten.discard(name)
        if claim or not record:
            self._unmade.discard(name)
        self._nodes.review(name)
        if record and record.planned:
            self._queue.add_after(name, _RECHECK_SECONDS)
            await self._launch(name, record, claim)
            if claim:
                await self._mark(name, claim, record)
            return
        self._complaints.pop(name, None)
        self._made.discard(name)
        if claim is None:
            await self._take_over(name)
        elif is_ending(claim):
            return
        elif record is None and not self._is_kept(name, claim) and name not in self._nodes.forgotten:
            await self._settle(name, claim)
        else:
            await self._mark(name, claim, record)
            node = self._context.ledger.get(Node, self._index.machine(name) or "")
            if node and not record and self._may_adopt(claim):
                self._report("Launch", node, id=name, adopt=True)
                self._queue.add_after(name, _ADOPTION_RETRY_SECONDS)

    def _is_kept(self, name: str, claim: Object) -> bool:
        """A node that was kept is left to Karpenter, unless it is empty and Karpenter may remove none."""
        if KEPT not in annotations_of(claim):
            return False
        cluster, machine = self._context.cluster, self._index.machine(name) or ""
        pool = cluster.get("NodePool", pool_of(claim))
        is_used = self._index.tenants(machine) or self._index.awaited_pods(machine)
        return bool(not pool or may_disrupt(pool) or is_used or _is_pinned(cluster.get("Node", machine)))

    def _may_adopt(self, claim: Object) -> bool:
        pool = self._context.cluster.get("NodePool", pool_of(claim))
        if not pool or annotations_of(pool).get(ADOPT) != self._context.service.cluster or clashes(pool):
            return False
        has_started = condition_of(claim, "Initialized").get("status") == "True"
        return has_started and not is_ending(claim) and KEPT not in annotations_of(claim)

    async def _take_over(self, name: str) -> None:
        """A claim is marked before the ledger adopts its node, so that no release can go unnoticed."""
        claim = self._context.cluster.get("NodeClaim", name)
        if claim and CLUSTER not in annotations_of(claim) and self._may_adopt(claim):
            marks = {CLAIM: name, CLUSTER: self._context.service.cluster}
            await patch_as_seen(self._context.kube, claim, marks)

    async def _mark(self, name: str, claim: Object, record: Node | None) -> None:
        """Karpenter knows none of our rules, so a node is held for as long as Karpenter may disrupt it."""
        cluster, machine = self._context.cluster, self._index.machine(name) or ""
        is_new = bool(record and (record.planned or self._index.awaited_pods(record.name)))
        marks = annotations_of(claim)
        if HOLD in marks and not is_new:
            await patch_as_seen(self._context.kube, claim, merge_patch(marks, lifted(marks, HOLD)))
        node, pool = cluster.get("Node", machine), cluster.get("NodePool", pool_of(claim))
        if node is None or is_unregistered(node):
            return
        is_held = bool(record and pool and may_disrupt(pool)) or (is_new and HOLD in annotations_of(node))
        needed = () if is_initialized(node) else cluster.names("DaemonSet")
        daemon_sets = filter(None, (cluster.get("DaemonSet", each) for each in needed))
        if patch := marks_patch(node, is_held=is_held, is_reserved=is_new, daemon_sets=daemon_sets):
            await self._change("PATCH", RESOURCES["Node"].path(machine), patch)

    def _report(self, kind: str, node: Node, **spec: object) -> None:
        self._context.sender.report(
            {"apiVersion": OUR_VERSION, "kind": kind, "metadata": {"name": node.name}, "spec": spec}
        )

    async def _launch(self, name: str, node: Node, claim: Object | None) -> None:
        assert node.purchase is not None
        failure = None
        if not node.purchase.launch:
            self._report("Launch", node, id=name)
        elif claim is not None:
            self._made.add(name)
            failure = self._why_failed(name, claim)
        elif name not in self._made and not node.purchase.arrived:
            # An earlier bridge may have died before making it, which says nothing against the offering.
            self._unmade.add(name)
            if self._sharing.is_karpenters_to_buy(node.name):
                return
            failure = await self._create(name, node)
            if failure and not self._may_fail(node.purchase):
                log.warning("Node %s waits to be launched: %s", node.name, failure)
                return
        elif not await self._exists(name):
            failure = f"NodeClaim {name} is gone{self._complaints.get(name, '')}"
        if failure:
            log.warning("Node %s was not launched: %s", node.name, failure)
            self._report("LaunchFailure", node, reason=clipped(printable(failure), _REASON_BYTES))

    def _may_fail(self, purchase: Purchase) -> bool:
        """Whether a claim that cannot be made is reported now.

        Each report sets an offering aside, though none is at fault. At full speed a hundred would be,
        and the node bought once the fault is mended would be of the hundredth cheapest type.
        """
        revision, when = self._faults.get(purchase.node_pool, (-1, -math.inf))
        if purchase.revision > revision:
            if time.monotonic() < when + _FAULT_PAUSE_SECONDS:
                return False
            self._faults[purchase.node_pool] = self._context.ledger.revision, time.monotonic()
        return True

    def _why_failed(self, name: str, claim: Object) -> str | None:
        for step in ("Launched", "Registered"):
            condition = condition_of(claim, step)
            words = words_of(condition)
            if condition.get("status") == "False":
                return f"NodeClaim {name} was not {step.lower()}: {words}"
            if condition.get("status") != "True":
                if words and condition.get("reason") != "AwaitingReconciliation":
                    self._complaints[name] = f", after {words}"
                break
            self._complaints.pop(name, None)
        return f"NodeClaim {name} was deleted{self._complaints.get(name, '')}" if is_ending(claim) else None

    async def _exists(self, name: str) -> bool:
        """The watch may not have shown it yet."""
        try:
            await self._context.kube.request("GET", _claim_path(name))
        except KubeError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return False
        return True

    async def _create(self, name: str, node: Node) -> str | None:
        """Gives the reason if it cannot be made."""
        context = self._context
        assert node.purchase is not None
        listed = await context.service.read(_Items, "nodes", {"node": node.name})
        packing = context.ledger.get(Packing, node.purchase.packing)
        if not listed.items or packing is None:
            return None  # it has been given up meanwhile
        pool = context.cluster.get("NodePool", node.purchase.node_pool)
        if (obstacle := why_no_claim(node.purchase.node_pool, pool)) or pool is None:
            return obstacle
        requests = listed.items[0]["requested"]
        manifest = claim_manifest(context.service.cluster, node, packing.options, requests, pool)
        if acts(context):
            # The ledger replaces it in time. Karpenter would drain it at that same moment, and buy too.
            manifest["spec"]["expireAfter"] = "Never"
        try:
            await context.kube.request("POST", _claim_path(), manifest)
            log.info("Created NodeClaim %s for node %s (%s)", name, node.name, node.purchase.instance_type)
        except KubeError as error:
            if not is_refusal(error):
                raise
            if error.status != HTTPStatus.CONFLICT:  # else an earlier try had gone through
                return f"The API server refused NodeClaim {name}: {error}"
        self._unmade.discard(name)
        self._made.add(name)
        return None

    async def _settle(self, name: str, claim: Object) -> None:
        """Deal with a claim that the ledger does not hold. Its absence there proves nothing."""
        status = claim.get("status", {})
        machine = self._index.machine(name) or status.get("nodeName")
        planned = claim["metadata"].get("labels", {}).get(PLANNED_NODE)
        ending = await self._ending(name, machine) or await self._ending(name, planned)
        use = await self._use_of(machine, claim) if ending and machine else None
        await self._context.sender.in_step()
        if self._index.record(name) or self._index.claim(name) is not claim:
            pass  # look again at what is there now
        elif ending is None:
            if not self._may_adopt(claim):
                log.warning(
                    "NodeClaim %s is left to Karpenter: the ledger has no record of releasing it", name
                )
            self._nodes.forgotten.add(name)
        elif use:
            log.warning("NodeClaim %s is left to Karpenter despite %s: %s", name, ending, use)
            await self._change("PATCH", _claim_path(name), {"metadata": {"annotations": {KEPT: "true"}}})
            return
        else:
            only_as_seen = {key: claim["metadata"][key] for key in ("uid", "resourceVersion")}
            if await self._change("DELETE", _claim_path(name), {"preconditions": only_as_seen}):
                log.info("Deleted NodeClaim %s after %s", name, ending)
            return
        self._queue.add(name)

    async def _ending(self, claim: str, node: str | None) -> str | None:
        """The type of the event by which the ledger gave up this very claim, as a node of that name."""
        if node is None:
            return None
        events = await self._context.service.read(
            _Items, "events", {"node": node, "type": _GIVEN_UP, "limit": 1000}
        )
        return next((e["type"] for e in events.items if (e["detail"] or {}).get("launch") == claim), None)

    async def _use_of(self, machine: str, claim: Object) -> str | None:
        """Why the machine must stay. The API server is asked, since the watch may be behind."""
        reply = await self._context.kube.request(
            "GET", RESOURCES["Pod"].path(), params={"fieldSelector": f"spec.nodeName={machine}"}
        )
        pods = msgspec.json.decode(reply, type=_Items).items
        if any(map(is_tenant, pods)) or self._index.awaited_pods(machine):
            return f"node {machine} has pods"
        node = self._context.cluster.get("Node", machine)
        # A template pins every node of its pool. Nobody else would end one that never started.
        if node and _is_pinned(node) and (is_initialized(node) or not _is_pinned(claim)):
            return f"node {machine} is annotated {DO_NOT_DISRUPT}"
        return None

    async def _change(self, method: str, path: str, body: Object) -> bool:
        """False if the object is no longer as we saw it. The watch will then bring it up again."""
        overtaken = [HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT]
        content_type = MERGE_PATCH if method == "PATCH" else JSON
        try:
            await self._context.kube.request(method, path, body, content_type=content_type)
        except KubeError as error:
            if error.status not in overtaken:
                raise
            return False
        return True

"""What a run of the journal means for the gangs."""

from collections.abc import Iterator
from functools import cached_property

from models.gangs import Gang, KubernetesWorkload, PodGroup, gang_name, named_gang
from models.records import BatchSandbox, Bridge, Cluster, Node, Pod, Pool, Workload
from models.workloads import CustomWorkload, HorizontalPodAutoscaler, owner_key
from scheduler.controllers.gangs.members import Members, gang_of
from scheduler.controllers.gangs.seating import slots_by_node
from scheduler.controllers.owners import descendants
from scheduler.framework.cycle import Cycle
from scheduler.framework.refusal import Change, Hint
from scheduler.placement.backlog import LIMIT_EASED
from scheduler.placement.changes import Changes
from scheduler.state.index import declared_name
from scheduler.state.journal import Entry


def _standing(pod: Pod | None) -> object:
    """What the gangs read of a pod, besides its node."""
    return pod and (pod.spec, pod.phase, pod.is_parked, pod.evicting, pod.pool)


class News:
    def __init__(self, cycle: Cycle, entries: list[Entry]) -> None:
        self._cycle, self._state, self._entries = cycle, cycle.state, entries
        self.changed: set[str] = set()  # gangs whose rule or members have, so that no earlier answer holds
        self.touched: set[str] = set()  # others that need a look
        self.left: list[Pod] = []  # each as it was on its node
        self.launch_failed: set[str] = set()  # gangs that lost a node so
        self.kinds = {event.kind for event, _ in entries}
        self._failed_nodes: set[str] = set()
        self._pools: dict[str, bool] = {}  # with whether more has changed than that a pod was told or placed
        for event, before in entries:
            after = event.record
            if event.kind == "Pod":
                self._note_pod(before if type(before) is Pod else None, after if type(after) is Pod else None)
            elif event.type == "node.launch_failed":
                self._failed_nodes.add(event.name)
            elif event.type == "gang.given_back":
                self.changed.add(event.name)
            elif event.type != "sandbox.waiting":
                for record in filter(None, (before, after)):
                    self.changed.update(self._concerned(record))
        for pool, has_changed in self._pools.items():
            claims = (
                gang_name("BatchSandbox", name) for _, name in self._state.sandbox_index.book(pool).whole
            )
            (self.changed if has_changed else self.touched).update(claims)
        if "Node" in self.kinds:
            self.touched.update(name for _, name in self._state.index.gangs.deadlines)

    def _note_pod(self, before: Pod | None, after: Pod | None) -> None:
        state, index = self._state, self._state.index.gangs
        has_left = bool(before and before.node and not before.phase) and not (
            after and after.node and not after.phase
        )
        if before and has_left:
            self.left.append(before)
        is_untold = after is not None and after.node is None and after.waiting is None and not after.phase
        has_changed = has_left or is_untold or _standing(before) != _standing(after)
        # What else holds a member back is news, since the other members are told of it.
        is_told = (
            before
            and after
            and before.node == after.node
            and (after.node or (after.waiting and after.waiting.gang))
        )
        if is_told and not has_changed:
            return
        for pod in filter(None, (before, after)):
            if pod.pool:
                self._pools[pod.pool] = has_changed or self._pools.get(pod.pool, False)
            names = {gang_of(pod, state), pod.waiting.gang if pod.waiting else "", *index.held.of(pod.name)}
            if (named := named_gang(state.specs[pod.spec])) in index.known:
                names.add(named)
            names.discard("")
            (self.changed if has_changed else self.touched).update(names)
            if pod.node in self._failed_nodes:
                self.launch_failed |= names

    def _concerned(self, record: object) -> Iterator[str]:
        state, index = self._state, self._state.index.gangs
        if isinstance(record, PodGroup):
            yield gang_name(record.kind, record.name)
        elif isinstance(record, KubernetesWorkload):
            prefix = f"{gang_name(record.kind, record.name)}:"
            yield from (name for name in index.named if name.startswith(prefix))
        elif isinstance(record, Workload | CustomWorkload) and record.gang:
            key = record.key if isinstance(record, CustomWorkload) else (record.kind, record.name)
            yield from map(declared_name, (record, *descendants(key, state)))
        elif isinstance(record, BatchSandbox):
            yield from [declared_name(record)] if record.gang else ()
            if record.pool:
                self._pools[record.pool] = True
        elif isinstance(record, Pool):
            self._pools[record.name] = True
        elif isinstance(record, HorizontalPodAutoscaler):
            yield gang_name(*owner_key(record.name.partition("/")[0], record.target))
        elif isinstance(record, Cluster | Bridge):
            yield from (*index.named, *index.declared, *state.all(Gang))

    @cached_property
    def changes(self) -> Changes:
        return Changes(self._state, self._entries)

    @cached_property
    def _hints(self) -> tuple[set[Hint], set[Hint]]:
        return self.changes.hints()

    @property
    def may_help(self) -> bool:
        """False for most batches, which then cost the waiting gangs nothing."""
        changes = self.changes
        is_room = changes.everything or changes.moved or changes.new_nodes or changes.changed_nodes
        return bool(is_room or self._state.quotas.least or self.kinds - {"Pod", "Gang", "OpenRequest"})

    @property
    def has_other_nodes(self) -> bool:
        return bool(self.changes.new_nodes or self.changes.changed_nodes)

    def overturns(self, gang: Members) -> bool:
        """Whether the packer might now answer otherwise, even with no more room on the existing nodes."""
        for_filters, for_purchases = self._hints
        if self.changes.everything or LIMIT_EASED in for_purchases:
            return True
        profile, classes = self._cycle.profile, self._state.index.classes
        return any(
            hint in for_filters and (hint.topic is not None or hint.change is Change.OBJECT)
            for spec in {pod.spec for pod in gang.pending}
            for refusal in profile.refusals(classes[spec])
            for hint in refusal.hints
        )

    def makes_room(self, gang: Members) -> bool:
        changes = self.changes
        if not (names := changes.freed_nodes | changes.new_nodes | changes.changed_nodes):
            return False
        touched = self._state.table.named(names)
        return any(slots[touched].any() for slots, _ in slots_by_node(self._cycle, gang))

    def clears_part_of_a_node(self, gang: Members) -> bool:
        """Whether a pod has left one that is large enough for a member, so that victims may free the rest."""
        state = self._state
        nodes = filter(None, (state.all(Node).get(pod.node or "") for pod in self.left))
        sizes = [state.specs[spec].requests for spec in {pod.spec for pod in gang.pending}]
        return any(
            all(amount <= node.allocatable.get(name, 0) for name, amount in size.items())
            for node in nodes
            for size in sizes
        )

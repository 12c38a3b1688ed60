"""Keeps each Headroom true as pods take its room, and asks the packer for what is then missing."""

from collections.abc import Set

from msgspec.structs import replace

from models.disruption import Eviction
from models.headroom import CapacityBuffer, Headroom
from models.records import IdleNode, InstanceType, Node, Pod
from scheduler.controllers import Controller
from scheduler.controllers.headroom.seating import Seating
from scheduler.controllers.headroom.sizing import wanted_headroom
from scheduler.controllers.nodes.removal import has_pods, set_aside
from scheduler.framework.cycle import Cycle
from scheduler.packing.refusals import refusal
from scheduler.placement.changes import Changes
from scheduler.state.journal import Entry, Reader
from scheduler.state.placeholders import add_placeholders, seats

_ARRIVALS = ("node.renamed", "node.starting", "node.arrived")


def _landed_on(entries: list[Entry]) -> set[str | None]:
    """The nodes that may have less room."""
    found: set[str | None] = set()
    for event, before in entries:
        if type(after := event.record) is Pod:
            if type(before) is not Pod or (before.node, before.spec, before.phase) != (
                after.node,
                after.spec,
                after.phase,
            ):
                found.add(after.node)
        elif type(after) is Eviction:
            found.add(after.held_node)
    return found


def _arrivals(entries: list[Entry]) -> dict[str, Node]:
    """The nodes that came, by their real name, each as it was planned."""
    return {
        (event.detail or {}).get("node", event.name): before
        for event, before in entries
        if event.type in _ARRIVALS
        and type(before) is Node
        and before.purchase
        and not before.purchase.arrived
    }


class Buffers(Controller):
    waits_for_the_others = True  # real pods have the first choice of room

    def __init__(self, cycle: Cycle) -> None:
        super().__init__(cycle)
        self._reader = Reader(cycle.state.journal)

    def step(self) -> None:
        state, stored = self._state, self._state.all(Headroom)
        if (not stored and not state.all(CapacityBuffer)) or not (entries := self._reader.unread()):
            return
        changes, arrivals = Changes(state, entries), _arrivals(entries)
        roomier = changes.freed_nodes | changes.new_nodes | changes.changed_nodes
        drafts = [self._carried_over(each, arrivals) for _, each, _ in wanted_headroom(state) if each]
        seated = {node for each in drafts for node in each.nodes}
        bought = filter(None, map(state.all(Node).get, {*seated, *roomier, *state.all(IdleNode)}))
        podless = {node.name for node in bought if node.purchase and not has_pods(state, node.name)}
        drafts = [_without_surplus(each, podless) for each in drafts]
        is_new = changes.everything or {each.name: each for each in drafts} != stored
        doubted = (
            seated if is_new else seated & {*_landed_on(entries), *changes.new_nodes, *changes.changed_nodes}
        )
        if is_new or doubted or (roomier and (seated & podless or any(each.missing for each in drafts))):
            drafts = self._seated(drafts, doubted, podless)
        # Without this, a type that comes with other labels would be bought and released without end.
        for name in sorted((arrivals.keys() & seated & podless).difference(*(each.nodes for each in drafts))):
            if any(each.missing for each in drafts):
                set_aside(self._cycle, arrivals[name], "the node that came held none of its headroom", None)
        ask_again = changes.everything or any(
            event.kind == "Node" and not event.record for event, _ in entries
        )
        for name in sorted(stored.keys() - {each.name for each in drafts}):
            state.remove("headroom.ended", stored[name])
        for each in drafts:
            state.put("headroom.updated", self._with_purchase(each, ask_again))

    def _carried_over(self, wanted: Headroom, arrivals: dict[str, Node]) -> Headroom:
        if (before := self._state.all(Headroom).get(wanted.name)) is None:
            return wanted
        real = {planned.name: name for name, planned in arrivals.items()}
        renamed = ((real.get(node, node), count) for node, count in before.nodes.items())
        nodes = {node: count for node, count in renamed if node in self._state.all(Node)}
        told = before.refusal if before.unit == wanted.unit else ""
        return replace(wanted, nodes=nodes, packing=before.packing, refusal=told)

    def _seated(self, drafts: list[Headroom], doubted: Set[str], podless: Set[str]) -> list[Headroom]:
        state = self._state
        with state.trial():
            names = add_placeholders(state, drafts, missing=True)
            seating = Seating(self._cycle, podless)
            seating.recheck(doubted)
            seating.seat(name for own in names.values() for name in own)
            seating.vacate()
            return [replace(each, nodes=seats(state, names[each.name])) for each in drafts]

    def _with_purchase(self, headroom: Headroom, ask_again: bool) -> Headroom:
        state, now = self._state, self._cycle.now
        if not headroom.missing:
            return replace(headroom, packing=False, refusal="")
        if not state.all(InstanceType):
            return replace(headroom, packing=False, refusal=refusal("the cluster has no instance types"))
        if headroom.packing or (headroom.refusal and not ask_again):
            return headroom
        state.counters = replace(
            state.counters, pack_opened=state.counters.pack_opened or now, pack_joined=now
        )
        return replace(headroom, packing=True, refusal="")


def _without_surplus(headroom: Headroom, podless: Set[str]) -> Headroom:
    """Units go first from the nodes that could then be released."""
    nodes, surplus = dict(headroom.nodes), -headroom.missing
    for node in (
        sorted(nodes, key=lambda each: (each not in podless, nodes[each], each)) if surplus > 0 else ()
    ):
        taken = min(surplus, nodes[node])
        nodes[node] -= taken
        surplus -= taken
    return replace(headroom, nodes={node: count for node, count in nodes.items() if count})

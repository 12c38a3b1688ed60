"""Notes what a search for moves needs to know of the past, and when the next search is due."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from models.batches import Search
from models.disruption import Consolidation, Move, NodeActivity
from models.labels import DRIFTED
from models.records import Node, Pod
from scheduler.controllers import Controller
from scheduler.controllers.nodes.removal import goes_with_its_node
from scheduler.disruption.adoption import advises_on_others
from scheduler.framework.cycle import Cycle
from scheduler.state import ClusterState
from scheduler.state.bridging import consolidation
from scheduler.state.index import pool_name
from scheduler.state.journal import Entry, Reader
from scheduler.state.node_pools import fingerprints, node_pools

_ACTIVITY_STEP_SECONDS = 10  # times are rounded up to it, so that a busy node is not written at each pod
_NO_NEWS = ("Consolidation", "NodeActivity", "OpenRequest", "PoolStatus", "IdleNode", "Packing")
_NO_NEWS_EVENTS = ("move.advised", "move.withdrawn", "move.forgotten", "eviction.forgotten")


def search_at(state: ClusterState) -> datetime | None:
    counters = state.counters
    times = [counters.search_at] if counters.search_at else []
    if counters.search_opened and counters.search_joined:
        times.append(counters.search_joined + state.settings.consolidation_idle)
        times.append(counters.search_opened + state.settings.consolidation_max)
    return min(times, default=None)


def search_now(cycle: Cycle) -> None:
    cycle.state.counters = replace(cycle.state.counters, search_at=cycle.now)


def note_search(cycle: Cycle, search: Search) -> None:
    """Changes that came after the search's snapshot get a search of their own."""
    state = cycle.state
    # An interruption that came meanwhile has asked for a search at once.
    is_urgent = state.counters.search_at not in (None, search.asked_at)
    unseen = None if state.counters.search_joined == search.covers else state.counters.search_joined
    state.counters = replace(
        state.counters, search_opened=unseen, search_joined=unseen, search_at=search.again_at
    )
    if search.found:
        state.put("consolidation.searched", search.found)
    if is_urgent:
        search_now(cycle)


def _is_marked_drifted(node: object) -> bool:
    return type(node) is Node and node.labels.get(DRIFTED) == "true"


class Watch(Controller):
    waits_for_the_others = True

    def __init__(self, cycle: Cycle) -> None:
        super().__init__(cycle)
        self._reader = Reader(cycle.state.journal)

    def step(self) -> None:
        state, now = self._state, self._cycle.now
        if state.settings.consolidation == "Never" or not (state.index.packed or advises_on_others(state)):
            self._rest()
            return
        entries = self._reader.unread()
        if any(event.kind in ("Cluster", "Bridge") for event, _ in entries):
            self._begin()
        self._note_pods(entries)
        if any(event.type == "offering.restored" for event, _ in entries):
            purchases = filter(None, (node.purchase for node in state.all(Node).values()))
            if any(each.interrupted and not each.retiring for each in purchases):
                search_now(self._cycle)
        if any(_is_marked_drifted(event.record) and not _is_marked_drifted(was) for event, was in entries):
            search_now(self._cycle)  # the node must go however the pods settle
        if any(map(self._is_news, entries)):
            state.counters = replace(
                state.counters, search_opened=state.counters.search_opened or now, search_joined=now
            )

    def _is_news(self, entry: Entry) -> bool:
        """A pod that comes, or becomes ready, makes no waste. It can only end what blocks a move."""
        event, before = entry
        if event.kind == "Pod" and self._home(before) in (None, self._home(event.record)):
            is_resized = (
                type(before) is Pod and type(event.record) is Pod and before.spec != event.record.spec
            )
            return is_resized or any(each.blocked for each in self._state.all(Consolidation).values())
        return event.kind not in _NO_NEWS and event.type not in _NO_NEWS_EVENTS

    def _rest(self) -> None:
        state, counters = self._state, self._state.counters
        if counters.search_at or counters.search_opened:
            state.counters = replace(counters, search_opened=None, search_joined=None, search_at=None)
        for _, activity in sorted(state.all(NodeActivity).items()):
            state.remove("node.activity_ended", activity)
        for found in list(state.all(Consolidation).values()):
            state.remove("consolidation.ended", found)
        self._withdraw_advice()

    def _withdraw_advice(self) -> None:
        for name in sorted(self._state.index.moves.by_phase.of("Advised")):
            self._state.remove("move.withdrawn", self._state.all(Move)[name])

    def _begin(self) -> None:
        """What was not noted while consolidation was off counts from now."""
        state = self._state
        if consolidation(state) == "Act":
            self._withdraw_advice()
        for _, node in sorted(state.all(Node).items()):
            if self._may_move(node) and node.name not in state.all(NodeActivity):
                self._note_activity(node.name)
                pool = node_pools(state).get(pool_name(node) or "")
                if pool and node.purchase and node.purchase.time is None:
                    purchase = replace(node.purchase, time=self._cycle.now, **fingerprints(pool))
                    state.put("node.dated", replace(node, purchase=purchase))
        timed = (each for each in state.index.placed if isinstance(each.spec.do_not_disrupt, timedelta))
        for name in sorted(name for each in timed for name in each.pods):
            self._date(state.all(Pod)[name])

    def _note_pods(self, entries: list[Entry]) -> None:
        state, nodes, active = self._state, self._state.all(Node), set[str]()
        for event, before in entries:
            if event.type == "node.arrived":
                active.add(event.name)
            elif event.kind == "Pod":
                was, now = self._home(before), self._home(event.record)
                active.update(filter(None, (was, now)) if was != now else ())
                if pod := state.all(Pod).get(event.name):
                    self._date(pod)
        for name in sorted(active):
            if name in nodes and self._may_move(nodes[name]) and not nodes[name].is_closed:
                self._note_activity(name)

    def _may_move(self, node: Node) -> bool:
        return bool(node.purchase or (pool_name(node) and advises_on_others(self._state)))

    def _home(self, pod: object) -> str | None:
        if type(pod) is not Pod or pod.phase or goes_with_its_node(pod, self._state):
            return None
        return pod.node

    def _note_activity(self, node: str) -> None:
        now = self._cycle.now
        ahead = timedelta(seconds=-now.timestamp() % _ACTIVITY_STEP_SECONDS)
        time = (now + ahead + timedelta(milliseconds=1)).replace(microsecond=0)
        self._state.put("node.active", NodeActivity(node, time))

    def _date(self, pod: Pod) -> None:
        """A do-not-disrupt that is a duration needs a start, and not every pod is reported with one."""
        state = self._state
        runs = pod.node and (pod.ready or state.settings.readiness == "Assumed")
        if runs and pod.started is None and isinstance(state.specs[pod.spec].do_not_disrupt, timedelta):
            state.put("pod.updated", replace(pod, started=self._cycle.now), pod.request)

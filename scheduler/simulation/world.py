"""The cloud and the kubelets: they read the engine's events, and report back as real ones would."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count

from msgspec.structs import replace

from models.batches import Changes, Event, Reference
from models.disruption import Eviction
from models.gangs import Gang
from models.labels import ZONE
from models.records import Node, Pod, Record
from models.simulations import BilledNode, Stay
from scheduler.controllers.nodes.removal import goes_with_its_node
from scheduler.controllers.placer import is_ours
from scheduler.state import ClusterState

_NOTICE_SECONDS = 120  # from an interruption until the cloud takes the node


@dataclass(slots=True)
class Life:
    """A pod from when it comes to when it goes, through all its evictions."""

    since: float
    until: float | None = None
    first_ran: float | None = None
    stay: Stay | None = None


class World:
    def __init__(self, state: ClusterState, boot: float, restart: float) -> None:
        self._state = state
        self._boot = boot
        self._restart = restart
        self._due: list[tuple[float, int, Callable[[], None]]] = []
        self._order = count()
        self._applied: list[Record] = []
        self._deleted: list[Reference] = []
        self._reclaimed: list[Reference] = []
        self._returning: set[str] = set()
        self._held: dict[str, tuple[str, ...]] = {}  # by gang
        self._alive: dict[str, Life] = {}
        self.lives: list[Life] = []
        self.nodes: dict[str, BilledNode] = {}
        self.stays: list[Stay] = []
        self.evictions = 0
        self.moves = 0

    @property
    def due_at(self) -> float | None:
        return self._due[0][0] if self._due else None

    def report(self, now: float) -> list[Changes]:
        """What has happened by now. Nodes end last, since the other reports may be of their pods."""
        while self._due and self._due[0][0] <= now:
            heapq.heappop(self._due)[2]()
        applied, deleted, self._applied, self._deleted = self._applied, self._deleted, [], []
        specs = {each.spec: self._state.specs[each.spec] for each in applied if type(each) is Pod}
        reports = [Changes(tuple(applied), tuple(deleted), specs=specs), Changes(delete=(*self._reclaimed,))]
        self._reclaimed.clear()
        return [each for each in reports if each.apply or each.delete]

    def see(self, events: list[Event], now: float) -> None:
        """A batch's events, once it is committed."""
        pods: dict[str, None] = {}
        for event in events:
            if event.kind == "Pod":
                pods[event.name] = None
                if event.type == "pod.evicting":
                    self._later(now, partial(self._evict, event.name))
                elif event.type == "pod.restarting":
                    self._later(now + self._restart, partial(self._recycle, event.name))
                elif event.record is None:
                    self._leave(event.name, now)
            elif event.kind == "Gang":
                pods.update(dict.fromkeys(self._held.pop(event.name, ())))
                if isinstance(event.record, Gang):
                    self._held[event.name] = event.record.held
            elif event.kind == "Node":
                self._see_node(event, now)
                if load := self._state.index.loads.get(event.name):
                    pods.update(dict.fromkeys(sorted(load.pods)))
            self.evictions += event.type == "eviction.asked" or self._is_replaced_warm_pod(event)
            self.moves += event.type == "move.done"
        for name in pods:
            self._see_pod(name, now)
        self._returning.clear()

    def _is_replaced_warm_pod(self, event: Event) -> bool:
        return (
            isinstance(done := event.record, Eviction)
            and done.phase == "Done"
            and done.reason != "Preemption"
            and done.spec.controller.startswith("Pool/")
        )

    def _later(self, time: float, happening: Callable[[], None]) -> None:
        heapq.heappush(self._due, (time, next(self._order), happening))

    def _see_node(self, event: Event, now: float) -> None:
        if event.type == "node.planned" and isinstance(node := event.record, Node) and node.purchase:
            self.nodes[node.name] = {
                "name": node.name,
                "instance_type": node.purchase.instance_type,
                "zone": node.labels.get(ZONE),
                "price": node.purchase.price,
                "launched": now,
                "terminated": None,
            }
            self._later(now + self._boot, partial(self._arrive, node.name))
        elif event.type == "node.interrupted":
            self._later(now + _NOTICE_SECONDS, partial(self._reclaim, event.name))
        elif event.record is None and event.name in self.nodes:
            self.nodes[event.name]["terminated"] = now

    def _see_pod(self, name: str, now: float) -> None:
        state = self._state
        pod, life = state.all(Pod).get(name), self._alive.get(name)
        if (
            pod is None
            or pod.phase
            or goes_with_its_node(pod, state)
            or not (pod.node or is_ours(pod, state))
        ):
            self._leave(name, now)
            return
        if life is None:
            self.lives.append(life := self._alive.setdefault(name, Life(now)))
        node = state.all(Node).get(pod.node or "")
        home = node.name if node and not node.planned and name not in state.index.gangs.held else None
        if life.stay and life.stay["node"] != home:
            life.stay["until"], life.stay = now, None
        if home and life.stay is None:
            life.stay = {"pod": name, "node": home, "since": now, "until": None}
            self.stays.append(life.stay)
            life.first_ran = now if life.first_ran is None else life.first_ran
        if life.stay and not pod.ready:
            self._later(max(now, life.stay["since"] + self._restart), partial(self._start, name, life.stay))

    def _leave(self, name: str, now: float) -> None:
        if (life := self._alive.get(name)) is None:
            return
        if life.stay:
            life.stay["until"], life.stay = now, None
        if name in self._returning:
            self._returning.remove(name)
        else:
            self._alive.pop(name).until = now

    def _arrive(self, name: str) -> None:
        if node := self._state.all(Node).get(name):
            self._applied.append(replace(node, purchase=None, planned=False))

    def _start(self, name: str, stay: Stay) -> None:
        if stay["until"] is None and not (pod := self._state.all(Pod)[name]).ready:
            self._applied.append(replace(pod, ready=True))

    def _recycle(self, name: str) -> None:
        if (pod := self._state.all(Pod).get(name)) and pod.recycling:
            restarts = tuple(each + 1 for each in pod.restarts or (0,))
            self._applied.append(replace(pod, ready=True, restarts=restarts))

    def _reclaim(self, name: str) -> None:
        if name in self._state.all(Node):
            self._reclaimed.append(Reference("Node", name))

    def _evict(self, name: str) -> None:
        """The pod ends at once, and its controller makes another of the same name. A pool makes its own."""
        if (pod := self._state.all(Pod).get(name)) and pod.evicting:
            self._deleted.append(Reference("Pod", name))
            self._applied = [each for each in self._applied if (each.kind, each.name) != ("Pod", name)]
            if self._state.specs[pod.spec].controller and not pod.pool:
                self._returning.add(name)
                self._applied.append(Pod(name, pod.spec, maker=pod.maker, admitted=True))

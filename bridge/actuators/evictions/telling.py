"""What the log and `kubectl describe` say of moves and victims."""

import logging
import socket
from datetime import UTC, datetime

from bridge.actuators.binding.notices import clipped, event_name
from bridge.actuators.binding.states import is_refusal
from bridge.actuators.context import Context
from bridge.actuators.queue import WorkQueue
from bridge.kube.client import KubeError
from bridge.kube.kinds import Object
from bridge.service.ledger_view import LedgerView
from models.disruption import PURPOSES, Eviction, Move, MovedNode
from models.records import SETTINGS_NAME, Cluster, Pod

log = logging.getLogger("podstow.bridge")

_CONCURRENCY = 4
_NOTE_BYTES = 1024
_NAMED = 3
_REASONS = {"Advised": "MoveAdvised", "Moving": "MoveStarted", "Failed": "MoveFailed"}


def _types(nodes: tuple[MovedNode, ...]) -> str:
    more = f" and {len(nodes) - _NAMED} more" if len(nodes) > _NAMED else ""
    return ", ".join(each.instance_type for each in nodes[:_NAMED]) + more


def in_words(move: Move) -> str:
    what = f"replace {_types(move.old)} with {_types(move.new)}" if move.new else f"retire {_types(move.old)}"
    if move.phase == "Failed":
        return f"Move {move.name} set out to {what} {PURPOSES[move.reason]}, and failed: {move.cause}."
    will = "would" if move.phase == "Advised" else "will"
    effect = f"{'save' if move.saving >= 0 else 'add'} {abs(move.saving):g} an hour"
    return f"Move {move.name} {will} {what} {PURPOSES[move.reason]}, and {effect}."


def log_moves(ledger: LedgerView) -> None:
    """This is all that an observer shows of them."""
    told: dict[str, str] = {}

    def tell(name: str) -> None:
        if (move := ledger.get(Move, name)) is None or move.phase == "Done":
            told.pop(name, None)
        elif told.get(name) != (words := in_words(move)):
            told[name] = words
            log.info("%s Its nodes: %s", words, ", ".join(each.name for each in move.old))

    ledger.on_change("Move", tell)


def log_reach_of_advice(ledger: LedgerView) -> None:
    """Silence about a node that is left out must not pass for "nothing to save"."""
    has_told = False

    def tell(_: str) -> None:
        nonlocal has_told
        settings = ledger.get(Cluster, SETTINGS_NAME)
        if settings and settings.consolidation != "Never" and not has_told:
            has_told = True
            log.warning(
                "Moves are advised for the nodes of NodePools that the catalog has a price for, as if "
                "Podstow scheduled all their pods. To see what other nodes could save, run: "
                "podstow plan --kubeconfig FILE --catalog FILE --repack"
            )

    ledger.on_change("Cluster", tell)


def _event_name(subject: Object, reason: str, time: datetime) -> str:
    return event_name(f"{reason.lower()}.{subject['metadata']['name']}", subject["metadata"]["uid"], time)


class Teller:
    """An event's name comes from the ledger's times, so that a restart writes no second one."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._instance = f"{context.options.scheduler_name}-{socket.gethostname()}"[:128]
        self._queue = WorkQueue(self._write, _CONCURRENCY)
        self._unwritten: dict[str, Object] = {}
        self._told: dict[str, set[str]] = {}  # event names, by move
        context.ledger.on_change("Move", self._move_changed)
        context.ledger.on_change("Eviction", self._eviction_changed)

    async def run(self) -> None:
        await self._queue.run()

    def waits(self, pod: Object, name: str, cause: str) -> None:
        if move := self._context.ledger.get(Move, name):
            self._tell(pod, move, "EvictionWaits", f"Move {name} waits to evict it: {cause}")

    def preempted(self, pod: Object, record: Pod) -> None:
        preemptor = self._context.ledger.get(Pod, record.evicting)
        note = f"Preempted by pod {preemptor.uid if preemptor else record.evicting} on node {record.node}"
        self._post(_event_name(pod, "Preempted", datetime.now(UTC)), pod, "Preempted", "Preempting", note)

    def _move_changed(self, name: str) -> None:
        if (move := self._context.ledger.get(Move, name)) is None:
            self._told.pop(name, None)
        elif reason := _REASONS.get(move.phase):
            for each in move.old:
                self._tell(self._context.cluster.get("Node", each.name), move, reason, in_words(move))

    def _eviction_changed(self, name: str) -> None:
        cluster, eviction = self._context.cluster, self._context.ledger.get(Eviction, name)
        if eviction is None or (move := self._context.ledger.get(Move, eviction.move)) is None:
            return
        if eviction.phase in ("Planned", "Evicting"):
            note = f"It is to leave node {eviction.node} for {eviction.target}. {in_words(move)}"
            self._tell(cluster.get("Pod", name), move, "Moving", note)
        if eviction.successor:
            note = f"It takes the place of {name}, from node {eviction.node}. {in_words(move)}"
            self._tell(cluster.get("Pod", eviction.successor), move, "Moved", note)

    def _tell(self, subject: Object | None, move: Move, reason: str, note: str) -> None:
        if subject is None:
            return
        name, told = _event_name(subject, reason, move.started), self._told.setdefault(move.name, set())
        if name not in told:
            told.add(name)
            self._post(name, subject, reason, "Moving", note)

    def _post(self, name: str, subject: Object, reason: str, action: str, note: str) -> None:
        about = {
            key: value for key in ("namespace", "name", "uid") if (value := subject["metadata"].get(key))
        }
        self._unwritten[name] = {
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            "metadata": {"namespace": about.get("namespace", "default"), "name": name},
            "regarding": {"apiVersion": "v1", "kind": subject["kind"], **about},
            "type": "Warning" if reason == "MoveFailed" else "Normal",
            "reason": reason,
            "action": action,
            "note": clipped(note, _NOTE_BYTES),
            "eventTime": datetime.now(UTC).isoformat(timespec="microseconds"),
            "reportingController": self._context.options.scheduler_name,
            "reportingInstance": self._instance,
        }
        self._queue.add(name)

    async def _write(self, name: str) -> None:
        await self._context.sender.in_step()
        event = self._unwritten[name]
        path = f"/apis/events.k8s.io/v1/namespaces/{event['metadata']['namespace']}/events"
        try:
            await self._context.kube.request("POST", path, event)
        except KubeError as error:
            if not is_refusal(error):
                raise
            if error.reason != "AlreadyExists":
                log.warning("The event %s is left out: %s", name, error)
        del self._unwritten[name]

"""Which sandbox a pod belongs to, and which pods are being made for a sandbox with no pool."""

from collections.abc import Callable

from bridge.actuators.context import Context
from bridge.kube.kinds import Object
from models.records import BatchSandbox, Pod

_MAKER = "BatchSandbox/"


class PodIndex:
    def __init__(self, context: Context, on_change: Callable[[str], object]) -> None:
        """It calls back with a sandbox's name when one of its pods changes."""
        self._context = context
        self._on_change = on_change
        self._held: dict[str, tuple[str, ...]] = {}
        self._holders: dict[str, str] = {}
        self._made: dict[str, set[str]] = {}
        self._makers: dict[str, str] = {}
        context.ledger.on_change("BatchSandbox", self._note_sandbox)
        context.ledger.on_change("Pod", self._note_record)
        context.cluster.on_change("Pod", self._note_pod)

    def pods_of(self, sandbox: BatchSandbox) -> dict[str, Object]:
        """The real pods, without those on their way out."""
        pods = {}
        for name in (*sandbox.pods, *sorted(self._made.get(sandbox.name, ()))):
            record, real = self._context.ledger.get(Pod, name), self._context.cluster.get("Pod", name)
            metadata = real["metadata"] if real else {}
            if record and real and metadata["uid"] == record.uid and not metadata.get("deletionTimestamp"):
                pods[name] = real
        return pods

    def _note_sandbox(self, name: str) -> None:
        for pod in self._held.pop(name, ()):
            if self._holders.get(pod) == name:
                del self._holders[pod]
        if record := self._context.ledger.get(BatchSandbox, name):
            self._held[name] = record.pods
            self._holders.update(dict.fromkeys(record.pods, name))

    def _note_record(self, name: str) -> None:
        self._note_pod(name)
        if maker := self._makers.pop(name, None):
            self._made[maker].remove(name)
            if not self._made[maker]:
                del self._made[maker]
        record = self._context.ledger.get(Pod, name)
        if record and record.maker and record.maker.startswith(_MAKER) and not record.condemned:
            maker = self._makers[name] = record.maker.removeprefix(_MAKER)
            self._made.setdefault(maker, set()).add(name)
            self._on_change(maker)

    def _note_pod(self, name: str) -> None:
        if sandbox := self._holders.get(name) or self._makers.get(name):
            self._on_change(sandbox)

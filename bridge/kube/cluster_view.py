"""The cluster's objects as the watches last saw them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

from bridge.kube.kinds import Object


class ClusterView:
    """Objects are trimmed manifests, by kind and name. They are shared, so a reader must not change them."""

    def __init__(self, kinds: Iterable[str] = ()) -> None:
        self._objects: defaultdict[str, dict[str, Object]] = defaultdict(dict)
        self._served: set[str] = set()
        self._stale = set(kinds)
        self._callbacks: defaultdict[str, list[Callable[[str], object]]] = defaultdict(list)
        self._freshness_callbacks: list[Callable[[], object]] = []

    def get(self, kind: str, name: str) -> Object | None:
        return self._objects[kind].get(name)

    def names(self, kind: str) -> Collection[str]:
        """A live view: copy it before an await."""
        return self._objects[kind].keys()

    def serves(self, kind: str) -> bool:
        return kind in self._served

    def on_change(self, kind: str, callback: Callable[[str], object]) -> None:
        """Call back with the name of each object that appears, changes or goes."""
        self._callbacks[kind].append(callback)

    @property
    def is_fresh(self) -> bool:
        """Every kind has been listed, and no watch is known to be broken."""
        return not self._stale

    def on_freshness(self, callback: Callable[[], object]) -> None:
        self._freshness_callbacks.append(callback)

    def put(self, kind: str, name: str, manifest: Object | None) -> None:
        if manifest is None:
            self._objects[kind].pop(name, None)
        else:
            self._objects[kind][name] = manifest
        for callback in self._callbacks[kind]:
            callback(name)

    def replace(self, kind: str, listed: dict[str, Object] | None) -> None:
        """Take a whole list, or None for a kind that the API server does not serve."""
        if listed is None:
            self._served.discard(kind)
        else:
            self._served.add(kind)
        before, now = self._objects[kind], listed or {}
        self._objects[kind] = now
        changed = [name for name, manifest in now.items() if before.get(name) != manifest]
        for name in [*(name for name in before if name not in now), *changed]:
            for callback in self._callbacks[kind]:
                callback(name)
        if kind in self._stale:
            self._stale.remove(kind)
            self._tell_freshness()

    def mark_stale(self, kind: str) -> None:
        if kind not in self._stale:
            self._stale.add(kind)
            self._tell_freshness()

    def _tell_freshness(self) -> None:
        for callback in self._freshness_callbacks:
            callback()

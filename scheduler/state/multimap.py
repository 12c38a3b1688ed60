"""Sets filed under keys."""

from collections.abc import Hashable, Iterator, Set
from typing import Generic, TypeVar

from models.specs import Labels, Selector

K = TypeVar("K", bound=Hashable)
V = TypeVar("V", bound=Hashable)


class MultiMap(dict[K, set[V]]):
    """A key goes with its last value, so a long-lived index does not grow."""

    def of(self, key: K) -> Set[V]:
        return self.get(key) or frozenset()

    def file(self, key: K, value: V, present: bool) -> None:
        if present:
            self.setdefault(key, set()).add(value)
        elif values := self.get(key):
            values.discard(value)
            if not values:
                del self[key]


class SelectorIndex(Generic[V]):
    """Finds the things whose selector might match some labels, without trying every selector."""

    def __init__(self) -> None:
        self._by_label: MultiMap[tuple[str, str] | None, V] = MultiMap()

    def __bool__(self) -> bool:
        return bool(self._by_label)

    def file(self, selector: Selector | None, value: V, present: bool) -> None:
        if selector is None:
            return
        anchor = next((each for each in reversed(selector) if each.operator == "In"), None)
        for label in [(anchor.key, option) for option in anchor.values] if anchor else [None]:
            self._by_label.file(label, value, present)

    def candidates(self, labels: Labels) -> Iterator[V]:
        for label in (None, *labels.items()):
            yield from self._by_label.of(label)

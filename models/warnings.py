"""Warnings, grouped by what they say, so that their length does not grow with the request."""

from dataclasses import dataclass, field

from models.errors import printable

EXPIRED = "spec.expireTime has passed, so it is deleted"
_SKIPPED = "Skipped "
_MOST_OBJECTS_NAMED = 10
_MOST_WARNINGS = 100


def fails_strict(warning: str) -> bool:
    """Every warning does, except that a kind or pod which is not ours to decide was skipped."""
    return not warning.startswith(_SKIPPED)


@dataclass(slots=True)
class _Affected:
    count: int = 0
    names: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        more = self.count - len(self.names)
        return ", ".join(self.names) + (f" and {more:,} more" if more else "")


class Warnings:
    def __init__(self) -> None:
        self._strict: dict[str, _Affected] = {}
        self._skipped: dict[str, _Affected] = {}

    def add(self, message: str, name: str) -> None:
        _count(self._strict, message, name)

    def skip(self, kind: str, name: str) -> None:
        self.leave(f"{kind}, a kind that is not read", name)

    def leave(self, what: str, name: str) -> None:
        """Note something that is none of our business. It does not fail --strict."""
        _count(self._skipped, what, name)

    def lines(self) -> tuple[str, ...]:
        # The objects come first, so no field that a user names can pass for a skipped kind.
        strict = [f"{affected}: {message}" for message, affected in self._strict.items()]
        skipped = [f"{_SKIPPED}{what}: {names}" for what, names in self._skipped.items()]
        if len(strict) > _MOST_WARNINGS:
            strict[_MOST_WARNINGS:] = [f"{len(strict) - _MOST_WARNINGS:,} more warnings are not shown"]
        if len(skipped) > _MOST_WARNINGS:
            skipped[_MOST_WARNINGS:] = [f"{_SKIPPED}{len(skipped) - _MOST_WARNINGS:,} more kinds"]
        return tuple(map(printable, strict + skipped))


def _count(groups: dict[str, _Affected], key: str, name: str) -> None:
    affected = groups.setdefault(key, _Affected())
    affected.count += 1
    if len(affected.names) < _MOST_OBJECTS_NAMED:
        affected.names.append(name)

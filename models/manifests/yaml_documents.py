"""YAML to plain values, from the events of PyYAML's C parser.

PyYAML's own loader recurses in C, so deep nesting kills the process; it also lets a repeated key drop the
first, reads fractions as floats, and quotes the input in its errors.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import yaml

from models.manifests.limits import Limits
from models.spelling import shorten

_WORDS: dict[str, bool | None] = {"": None, "~": None} | {
    spelling: value
    for words, value in (("true yes on", True), ("false no off", False), ("null", None))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}
_NUMBER = re.compile(
    r"[-+]?(?:(?P<octal>0[0-7_]+)|(?P<integer>0x[0-9a-fA-F]+|0o[0-7]+|0|[1-9][0-9_]*)"
    r"|(?P<fraction>(?:[0-9][0-9_]*\.[0-9_]*|\.[0-9][0-9_]*)(?:[eE][-+]?[0-9]{1,9})?)"
    r"|(?P<endless>\.(?:inf|Inf|INF|nan|NaN|NAN)))"
)
_LONGEST_NUMBER = 100
_CORE_TAG = "tag:yaml.org,2002:"
_TYPED_TAGS = {_CORE_TAG + name for name in ("int", "float", "bool", "null")}
_TEXT_TAGS = {None, "!", *(_CORE_TAG + name for name in ("str", "binary", "timestamp", "merge"))}
_BYTES_A_VALUE = 8  # so that aliases of empty values count too


class Unreadable(Exception):
    """A source that is not well-formed. The message quotes no value."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.place = f"line {line}" if line else ""


def repeated_key(key: str) -> str:
    return f"the key {shorten(key)!r} is given twice with different values"


def _plain(text: str) -> Any:
    """An unquoted scalar as kubectl reads it: times, such as 12:30 and 2030-01-01, stay text."""
    if text in _WORDS:
        return _WORDS[text]
    if len(text) > _LONGEST_NUMBER or not (number := _NUMBER.fullmatch(text)):
        return text
    if number.lastgroup == "endless":
        raise ValueError("NaN and infinity are not allowed")
    digits = text.replace("_", "")
    return Decimal(digits) if number.lastgroup == "fraction" else int(digits, 8 if number["octal"] else 0)


@dataclass(slots=True)
class _Open:
    """A map or list whose end has not come yet."""

    value: Any
    anchor: str | None
    size_before: int
    height: int = 1
    key: str | None = None  # of a map, while it waits for the value
    merged: list[Any] = field(default_factory=list)

    def add(self, value: Any) -> None:
        if type(self.value) is list:
            self.value.append(value)
        elif self.key is None:
            if not isinstance(value, str):
                raise ValueError("a key must be text; is this a template that was not rendered?")
            self.key = value
        else:
            if self.key == "<<":
                self.merged += value if isinstance(value, list) else [value]
            elif (first := self.value.setdefault(self.key, value)) is not value and first != value:
                raise ValueError(f"{repeated_key(self.key)}; is a --- missing between two objects?")
            self.key = None

    def close(self) -> Any:
        for other in self.merged:
            if not isinstance(other, dict):
                raise ValueError("<< merges only maps")
            for key, value in other.items():
                self.value.setdefault(key, value)
        return self.value


class _Builder:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self.documents: list[Any] = []
        self._open = [_Open(self.documents, None, 0)]
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # the value, its expanded size and its height
        self._size = 0
        self._aliased = 0

    def scalar(self, event: Any) -> None:
        parent, value = self._open[-1], event.value
        if event.tag not in _TEXT_TAGS and event.tag not in _TYPED_TAGS:
            raise ValueError("this tag is not supported; put text that starts with ! in quotes")
        is_key = parent.key is None and type(parent.value) is dict
        if not is_key and (event.tag in _TYPED_TAGS if event.tag else event.implicit[0]):
            value = _plain(value)
        size = len(event.value) + _BYTES_A_VALUE
        self._size += size
        if event.anchor:
            self._anchors[event.anchor] = value, size, 0
        parent.add(value)

    def start(self, event: Any) -> None:
        self._check_depth(1)
        self._open.append(
            _Open({} if type(event) is yaml.MappingStartEvent else [], event.anchor, self._size)
        )
        self._size += _BYTES_A_VALUE

    def end(self, _: Any) -> None:
        done = self._open.pop()
        if done.anchor:
            self._anchors[done.anchor] = done.value, self._size - done.size_before, done.height
        self._attach(done.close(), done.height)

    def alias(self, event: Any) -> None:
        if event.anchor not in self._anchors:
            raise ValueError(
                "this alias has no finished anchor before it; put text that starts with * in quotes"
            )
        value, size, height = self._anchors[event.anchor]
        self._size += size
        self._aliased += size
        if self._aliased > self._limits.alias_bytes:
            raise ValueError(
                f"aliases expand to more than {self._limits.alias_bytes:,} bytes (PODSTOW_MAX_ALIAS_MIB)"
            )
        self._check_depth(height)
        self._attach(value, height)

    def _attach(self, value: Any, height: int) -> None:
        parent = self._open[-1]
        parent.height = max(parent.height, height + 1)
        parent.add(value)

    def _check_depth(self, height: int) -> None:
        if len(self._open) - 1 + height > self._limits.depth:
            raise ValueError(self._limits.too_deep)


def yaml_documents(data: bytes, limits: Limits) -> Iterator[Any]:
    """Each document as it ends. Raises Unreadable."""
    builder = _Builder(limits)
    handlers = {
        yaml.ScalarEvent: builder.scalar,
        yaml.MappingStartEvent: builder.start,
        yaml.SequenceStartEvent: builder.start,
        yaml.MappingEndEvent: builder.end,
        yaml.SequenceEndEvent: builder.end,
        yaml.AliasEvent: builder.alias,
    }
    event: Any
    try:
        for event in iter(yaml.CSafeLoader(data).get_event, None):
            if handler := handlers.get(type(event)):
                try:
                    handler(event)
                except ValueError as error:
                    raise Unreadable(str(error), event.start_mark.line + 1) from None
            elif builder.documents:
                yield builder.documents.pop()
    except yaml.MarkedYAMLError as error:
        message = " ".join(filter(None, ("not valid YAML:", error.problem, error.context)))
        if "nesting depth" in message:  # newer libyaml looks ahead, and so meets its own limit first
            message = limits.too_deep
        raise Unreadable(message, error.problem_mark.line + 1 if error.problem_mark else None) from None
    except yaml.reader.ReaderError as error:
        raise Unreadable(f"not UTF-8 text: {error.reason} at byte {error.position}") from None

"""From a source's bytes to its documents, with every fraction kept as a Decimal."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import msgspec

from models.manifests.limits import Limits
from models.manifests.yaml_documents import Unreadable, repeated_key, yaml_documents

_decoder = msgspec.json.Decoder(float_hook=Decimal)
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_items = msgspec.json.Decoder(list[msgspec.Raw]).decode
_ITEMS_AT_ONCE = 250
_UNDECODABLE = (msgspec.DecodeError, RecursionError, ValueError, ArithmeticError)
encode_json = msgspec.json.Encoder(decimal_format="number").encode
_STARTS_LIKE_JSON = re.compile(rb"\s*[{\[]")
_STARTS_LIKE_AN_ARRAY = re.compile(rb"\s*\[")
_LOG_START, _LOG_END = b"\n==== START logs for container ", b"==== END logs for container "
_SPACE = re.compile(r"\s*")
_SQUARE_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"{}[]'))


@dataclass(frozen=True, slots=True)
class Source:
    name: str
    data: bytes
    catalog: bool = False  # a CSV catalog, whatever its name

    @property
    def is_catalog(self) -> bool:
        return self.catalog or self.name.lower().endswith(".csv")


@dataclass(frozen=True, slots=True)
class LazyItems:
    """A JSON array that is decoded as it is read. Decoded whole, it would take ten times its size."""

    texts: list[msgspec.Raw]
    decode_whole: Callable[[], list[Any]]  # the slow way, which can name a fault

    def __len__(self) -> int:
        return len(self.texts)

    def __iter__(self) -> Iterator[Any]:
        for start in range(0, len(self.texts), _ITEMS_AT_ONCE):
            try:
                plain = _one_plain_document(encode_json(self.texts[start : start + _ITEMS_AT_ONCE]))
            except _UNDECODABLE:
                plain = None
            if plain is None:
                yield from self.decode_whole()[start:]
                return
            yield from plain[0]


def documents(source: Source, limits: Limits) -> Iterable[Any]:
    """Raises Unreadable, also while it is iterated."""
    if source.is_catalog:
        from models.manifests.catalog import catalog_documents  # most commands read no catalog

        return catalog_documents(source.data)
    data = _without_logs(source.data.removeprefix(BOM_UTF8))
    return _lazy_document(source, data, limits) or _whole_documents(source, data, limits)


def _without_logs(data: bytes) -> bytes:
    """`kubectl cluster-info dump` puts each container's log between its lists. Line numbers are kept."""
    kept, position = [], 0
    while (start := data.find(_LOG_START, position)) >= 0:
        named = start + len(_LOG_START)
        title = data[named : data.find(b" ====", named) + 1]
        # A log may lack its last line end, or quote another's marks.
        end = data.find(closing := _LOG_END + title + b"====", named)
        if end < 0:
            line = data.count(b"\n", 0, start) + 2
            raise Unreadable(
                "a log of `kubectl cluster-info dump` has no end, so the dump is cut short", line
            )
        kept += [data[position:start], b"\n" * data.count(b"\n", start, end)]
        position = end + len(closing)
    return b"".join([*kept, data[position:]]) if kept else data


def _lazy_document(source: Source, data: bytes, limits: Limits) -> list[Any] | None:
    """A list or an envelope in plain JSON, with its objects still to be decoded. None for all else."""

    def whole() -> Any:
        return next(iter(_whole_documents(source, data, limits)))

    try:
        if _STARTS_LIKE_AN_ARRAY.match(data):
            texts = _decode_items(data)
            return None if _deeper_than(data, limits.depth) else [LazyItems(texts, whole)]
        fields = _decode_fields(data)
        key = "items" if "kind" in fields else "apply"
        if key not in fields or _repeats_a_key(data, fields) or _deeper_than(data, limits.depth):
            return None
        texts = _decode_items(fields.pop(key))
        rest = _one_plain_document(encode_json(fields))
    except _UNDECODABLE:
        return None
    if rest is None or not str(rest[0].get("kind", "List")).endswith("List"):
        return None
    return [rest[0] | {key: LazyItems(texts, lambda: whole()[key])}]


def _whole_documents(source: Source, data: bytes, limits: Limits) -> Iterable[Any]:
    if _STARTS_LIKE_JSON.match(data):
        try:
            return _json_documents(data, limits)
        except json.JSONDecodeError as error:
            # YAML's flow style starts in the same way.
            if source.name.lower().endswith(".json"):
                raise Unreadable(
                    f"not valid JSON: {error.msg} at column {error.colno}", error.lineno
                ) from None
    return yaml_documents(data, limits)


def _json_documents(data: bytes, limits: Limits) -> list[Any]:
    try:
        values = _one_plain_document(data) or _document_stream(data.decode())
    except json.JSONDecodeError:
        raise
    except RecursionError:
        values = None
    except UnicodeDecodeError as error:
        raise Unreadable(f"not UTF-8 text: {error.reason} at byte {error.start}") from None
    except (ValueError, ArithmeticError):
        raise Unreadable("holds a number that is too large") from None
    if values is None or _deeper_than(data, limits.depth):
        raise Unreadable(limits.too_deep)
    return values


def _one_plain_document(data: bytes) -> list[Any] | None:
    """The fast way. None leaves a stream, a repeated key or a fault to the decoder that can name them."""
    try:
        value = _decoder.decode(data)
    except msgspec.DecodeError:
        return None
    return None if _repeats_a_key(data, value) else [value]


def _repeats_a_key(data: bytes, decoded: object) -> bool:
    """A repeated key is dropped together with its colon."""
    return _colons(encode_json(decoded)) != _colons(data)


def _colons(data: bytes) -> int:
    escaped = data.count(rb"\u003a") + data.count(rb"\u003A") if b"\\" in data else 0
    return data.count(b":") + escaped


def _document_stream(text: str) -> list[Any]:
    decoder = json.JSONDecoder(
        parse_float=Decimal, parse_constant=_refuse_constant, object_pairs_hook=_unique
    )
    values = []
    position = 0
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        value, position = decoder.raw_decode(text, space.end())
        values.append(value)
    return values


def _refuse_constant(_: str) -> None:
    raise Unreadable("NaN and infinity are not allowed")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        for key, value in pairs:
            if values[key] != value:
                raise Unreadable(repeated_key(key))
    return values


def _deeper_than(valid_json: bytes, depth: int) -> bool:
    """Works on the bytes, since a walk over the values would take longer than decoding them."""
    unescaped = valid_json.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = unescaped.translate(_SQUARE_BRACKETS, _NOT_STRUCTURE).replace(b'""', b"")
    brackets = b"".join(marks.split(b'"')[::2])
    for _ in range(depth):
        brackets = brackets.replace(b"[]", b"")  # the innermost level
    return bool(brackets)

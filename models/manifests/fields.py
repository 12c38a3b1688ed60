"""The types of single fields: names, labels, numbers, times and resource lists."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Annotated, Any

from pydantic import AfterValidator, Field, PlainValidator, StringConstraints

from models.manifests.quantities import Thousandths, in_units, thousandths
from models.moments import instant
from models.specs import Pace, Resources
from models.spelling import meant, shorten


class FieldError(ValueError):
    """A fault in a field below the one that is being validated."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


_DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_WORD = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_NAME = rf"^{_DNS_LABEL}(?:\.{_DNS_LABEL})*$"
_NAMESPACE = rf"^(?:{_DNS_LABEL})?$"
_KEY = rf"^(?:[a-z0-9](?:[-a-z0-9.]*[a-z0-9])?/)?{_WORD}$"
_VALUE = rf"^(?:{_WORD})?$"
_FILLED_VALUE = rf"^{_WORD}$"
_TEXT = r"^[^\x00-\x1f\x7f-\x9f]*$"
_WORD_RULE = "at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"
PATTERN_RULES = {
    _NAME: "must be lower-case letters, digits, '-' and '.', with a letter or digit at each end",
    _NAMESPACE: "must be lower-case letters, digits and '-', with a letter or digit at each end",
    _KEY: f"must be a key like example.com/name, where the name is {_WORD_RULE}",
    _VALUE: f"must be {_WORD_RULE}",
    _FILLED_VALUE: f"must be {_WORD_RULE}",
    _TEXT: "must not hold control characters",
}
_LONGEST_KEY = 317
_LONGEST_MESSAGE = 1000
_key = re.compile(_KEY)
is_object_name = re.compile(r"[A-Za-z0-9][-A-Za-z0-9_.]{0,252}").fullmatch


def is_key(text: str) -> bool:
    return len(text) <= _LONGEST_KEY and _key.fullmatch(text) is not None


Name = Annotated[str, StringConstraints(max_length=253, pattern=_NAME)]
NamespaceName = Annotated[str, StringConstraints(max_length=63, pattern=_NAMESPACE)]
Key = Annotated[str, StringConstraints(max_length=_LONGEST_KEY, pattern=_KEY)]
Value = Annotated[str, StringConstraints(pattern=_VALUE)]
Word = Annotated[str, StringConstraints(pattern=_FILLED_VALUE)]
Text = Annotated[str, StringConstraints(max_length=253, pattern=_TEXT)]
Image = Annotated[str, StringConstraints(max_length=4096, pattern=_TEXT, strip_whitespace=True)]
LabelMap = Annotated[dict[Key, Value], Field(default_factory=dict)]

Flag = Annotated[bool, Field(strict=True)]
Int32 = Annotated[int, Field(strict=True, ge=-(2**31), le=2**31 - 1)]
Count = Annotated[int, Field(strict=True, ge=0, le=2**31 - 1)]
Positive = Annotated[int, Field(strict=True, ge=1, le=2**31 - 1)]
Weight = Annotated[int, Field(strict=True, ge=1, le=100)]

_HIGHEST_PRICE = 10**9


def _money(value: object) -> float:
    rule = f"must be a number from 0 to {_HIGHEST_PRICE:,}"
    if isinstance(value, str) and value.endswith("%"):
        raise ValueError("must be a plain number, such as 0.25 for 25%")
    if isinstance(value, bool) or not isinstance(value, str | int | float | Decimal):
        raise ValueError(rule)
    try:
        amount = float(value)
    except (ValueError, OverflowError):
        raise ValueError(rule) from None
    if not 0 <= amount <= _HIGHEST_PRICE:
        raise ValueError(rule)
    return abs(amount)  # -0.0 would be shown with its sign


Money = Annotated[float, PlainValidator(_money)]


Instant = Annotated[datetime, PlainValidator(instant)]

_NANOSECONDS = {
    "ns": 1,
    "us": 10**3,
    "µs": 10**3,
    "ms": 10**6,
    "s": 10**9,
    "m": 60 * 10**9,
    "h": 3600 * 10**9,
}
_DURATION_PART = re.compile(rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_NANOSECONDS)})")


def duration(value: object) -> timedelta:
    """A Go duration that is not negative."""
    if value in ("0", 0) and value is not False:
        return timedelta(0)
    if not isinstance(value, str) or not 0 < len(value) <= 64 or _DURATION_PART.sub("", value):
        raise ValueError("must be a duration with its unit, such as 500ms, 10s or 1h30m")
    total = sum(Decimal(number) * _NANOSECONDS[unit] for number, unit in _DURATION_PART.findall(value))
    if total >= 2**63:
        raise ValueError("is too long a duration")
    return timedelta(microseconds=int(total) // 1000)


Duration = Annotated[timedelta, PlainValidator(duration)]


def _duration_or_never(value: object) -> timedelta | None:
    return None if value == "Never" else duration(value)


DurationOrNever = Annotated[timedelta | None, PlainValidator(_duration_or_never)]


def pace(value: object) -> Pace:
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,9}%?", value):
        return Pace(int(value.removesuffix("%")), percent=value.endswith("%"))
    if type(value) is int and 0 <= value < 2**31:
        return Pace(value, percent=False)
    raise ValueError("must be a whole number or a percentage, such as 3 or 25%")


def _one_line(reason: object) -> str:
    """It is another program's message. Refusing it would lose the report that it is part of."""
    if not isinstance(reason, str):
        raise ValueError("must be text")
    printable = "".join(char if char.isprintable() else " " for char in reason[:_LONGEST_MESSAGE])
    return " ".join(printable.split())


Message = Annotated[str, PlainValidator(_one_line)]

STANDARD_RESOURCES = ("cpu", "memory", "ephemeral-storage", "pods")


def _resource_list(*plain_names: str, closed: bool = True) -> Callable[[object], Thousandths]:
    """A reader of resource lists. A closed one takes no other name that lacks a domain."""

    @lru_cache(maxsize=1024)
    def check_name(name: str) -> None:
        if not _key.fullmatch(name):
            raise ValueError(PATTERN_RULES[_KEY])
        if name in plain_names or "/" in name or name.startswith("hugepages-"):
            return
        if likely := meant(name, plain_names):
            raise ValueError(f"is not a resource; did you mean {likely}?")
        if closed:
            raise ValueError(
                f"is not a resource: use {', '.join(plain_names)}, hugepages-SIZE "
                "or a name with a domain, such as nvidia.com/gpu"
            )

    def read(raw: object) -> Thousandths:
        if not isinstance(raw, dict):
            raise ValueError("must be a map of resource names to quantities")
        amounts = {}
        for name, quantity in raw.items():
            try:
                if not isinstance(name, str) or len(name) > _LONGEST_KEY:
                    raise ValueError(PATTERN_RULES[_KEY])
                check_name(name)
                # The API server reads a null quantity as 0.
                amounts[name] = 0 if quantity is None else thousandths(quantity)
            except ValueError as error:
                raise FieldError(shorten(str(name)), str(error)) from None
        return amounts

    return read


_empty: Any = Field(default_factory=dict)
_units = AfterValidator(in_units)
Requests = Annotated[
    Thousandths, PlainValidator(_resource_list("cpu", "memory", "ephemeral-storage")), _empty
]
BoundAmounts = Annotated[
    Thousandths, PlainValidator(_resource_list("cpu", "memory", "ephemeral-storage", "storage")), _empty
]
NodeAmounts = Annotated[
    Resources, PlainValidator(_resource_list(*STANDARD_RESOURCES, closed=False)), _units, _empty
]
TypeAmounts = Annotated[Resources, PlainValidator(_resource_list(*STANDARD_RESOURCES)), _units]
PoolLimits = Annotated[
    Resources, PlainValidator(_resource_list(*STANDARD_RESOURCES, "nodes")), _units, _empty
]

"""Numbers, amounts and lists as a person would write them."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

BYTE_UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")


def count(number: int, noun: str) -> str:
    ending = "" if number == 1 else "es" if noun.endswith(("x", "ch")) else "s"
    return f"{number:,} {noun}{ending}"


def some(names: Sequence[str], most: int | None) -> str:
    if most is None or len(names) <= most + 1:
        return ", ".join(names)
    return f"{', '.join(names[:most])} and {len(names) - most:,} more"


def profile(resolved: Mapping[str, Any]) -> str:
    scorers = ", ".join(f"{name} x{weight}" for name, weight in resolved["scorers"].items())
    return f"{resolved['name']} (filters: {', '.join(resolved['filters'])}; scorers: {scorers or 'none'})"


def price(amount: float) -> str:
    """Two to four decimals. A catalog names no currency, so neither do we."""
    text = f"{amount:z,.4f}"
    return text[:-2] + text[-2:].rstrip("0")


def amount(resource: str, units: int) -> str:
    if resource == "cpu":
        return _trimmed(units / 1000, 3)
    if _in_bytes(resource):
        return share(resource, None, units)
    return f"{units:,}"


def in_one_unit(resource: str, *parts: int) -> list[str]:
    """Amounts that are read side by side, in the unit that suits the least of them."""
    if not _in_bytes(resource):
        return [amount(resource, part) for part in parts]
    power = _power(min(filter(None, parts), default=0))
    return [f"{_trimmed(part / 1024**power, 1)} {BYTE_UNITS[power]}" for part in parts]


def share(resource: str, used: int | None, whole: int) -> str:
    """Such as "1.5/16 GiB": both amounts in the unit that suits the whole."""
    parts = [whole] if used is None else [used, whole]
    if not _in_bytes(resource):
        return "/".join(amount(resource, part) for part in parts)
    power = _power(max(parts))
    return "/".join(_trimmed(part / 1024**power, 1) for part in parts) + f" {BYTE_UNITS[power]}"


def percentages(fullness: Mapping[str, float]) -> str:
    """Pod slots are left out unless they are what runs short."""
    fullest = max(fullness.values(), default=0)
    shown = {name: part for name, part in fullness.items() if part and (name != "pods" or part == fullest)}
    return ", ".join(f"{name} {part:.0%}" for name, part in shown.items())


def moment(text: str) -> str:
    return f"{datetime.fromisoformat(text):%Y-%m-%d %H:%M:%S}"


def _in_bytes(resource: str) -> bool:
    return resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")


def _power(size: int) -> int:
    return max(0, min((size.bit_length() - 1) // 10, len(BYTE_UNITS) - 1))


def _trimmed(number: float, decimals: int) -> str:
    return f"{number:,.{decimals}f}".rstrip("0").removesuffix(".")

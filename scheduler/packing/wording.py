"""Amounts as a person would spell them. Bytes are rounded to two places."""

from collections.abc import Mapping

_BINARY = (("Ti", 2**40), ("Gi", 2**30), ("Mi", 2**20), ("Ki", 2**10))


def amount_text(resource: str, amount: int) -> str:
    if resource == "cpu":
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if amount and (resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")):
        for unit, size in _BINARY:
            if amount >= size:
                return f"{amount / size:.2f}".rstrip("0").rstrip(".") + unit
    return str(amount)


def shortfall_text(real: Mapping[str, int], listed: Mapping[str, int]) -> str:
    """Empty if nothing falls short."""
    parts = []
    for name, amount in sorted(listed.items()):
        if (has := real.get(name, 0)) < amount:
            texts = amount_text(name, has), amount_text(name, amount)
            less, more = texts if texts[0] != texts[1] else (str(has), str(amount))
            parts.append(f"{less} {name}, not {more}")
    return "; ".join(parts)

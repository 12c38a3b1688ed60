"""Amounts as a person would spell them. Bytes are rounded to two places."""

from collections.abc import Mapping

_BINARY = (("Ti", 2**40), ("Gi", 2**30), ("Mi", 2**20), ("Ki", 2**10))


def in_one_unit(resource: str, *amounts: int) -> list[str]:
    """Amounts that one sentence compares: CPU in cores, bytes in the largest unit that tells them apart."""
    if resource == "cpu":
        return [_trimmed(f"{each // 1000}.{each % 1000:03}") for each in amounts]
    if resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-"):
        least = min(filter(None, amounts), default=0)
        for unit, size in _BINARY:
            texts = [_trimmed(f"{each / size:.2f}") + unit for each in amounts]
            if least >= size and len(set(texts)) == len(set(amounts)):
                return texts
    return [str(each) for each in amounts]


def _trimmed(decimal: str) -> str:
    return decimal.rstrip("0").rstrip(".")


def shortfall_text(real: Mapping[str, int], listed: Mapping[str, int]) -> str:
    """Empty if nothing falls short."""
    parts = []
    for name, amount in sorted(listed.items()):
        if (has := real.get(name, 0)) < amount:
            less, more = in_one_unit(name, has, amount)
            parts.append(f"{less} {name}, not {more}")
    return "; ".join(parts)

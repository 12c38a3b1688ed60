"""Whether one set of labels meets a selector."""

import re
from collections.abc import Mapping
from operator import ge, gt, le, lt

from models.specs import Requirement, Selector

_COMPARISONS = {"Gt": gt, "Lt": lt, "Gte": ge, "Lte": le}
_INTEGER = re.compile(r"[+-]?0*[0-9]{1,19}")


def _int64(text: str | None) -> int | None:
    if text is None or not _INTEGER.fullmatch(text):
        return None
    return number if -(2**63) <= (number := int(text)) < 2**63 else None


def decimal_integer(text: str) -> int | None:
    """As tolerations read a number: unlike selectors, they take no plus sign or leading zero."""
    number = _int64(text)
    return number if str(number) == text else None


def admits(requirement: Requirement, value: str | None) -> bool:
    """Whether a label with this value, or a missing one, meets the requirement."""
    match requirement.operator:
        case "In":
            return value in requirement.values
        case "NotIn":
            return value not in requirement.values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
    left, right = _int64(value), _int64(requirement.values[0] if requirement.values else None)
    return left is not None and right is not None and _COMPARISONS[requirement.operator](left, right)


def matches(selector: Selector | None, labels: Mapping[str, str]) -> bool:
    return selector is not None and all(admits(each, labels.get(each.key)) for each in selector)


def well_formed(requirement: Requirement) -> bool:
    if requirement.operator in _COMPARISONS:
        return len(requirement.values) == 1 and _int64(requirement.values[0]) is not None
    return bool(requirement.values) == (requirement.operator in ("In", "NotIn"))

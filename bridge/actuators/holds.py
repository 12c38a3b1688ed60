"""Our own `do-not-disrupt`, which keeps Karpenter off a node, and how it is told from a user's.

A marker stands beside it. That is "true", or else the value of the user's that the hold has displaced.
"""

from collections.abc import Mapping

from models.labels import DO_NOT_DISRUPT, HOLD, MOVE_HOLD


def holding(annotations: Mapping[str, str], marker: str) -> dict[str, str]:
    """What to add. Karpenter honours only "true" on a node."""
    mark = annotations.get(DO_NOT_DISRUPT)
    return {} if mark == "true" else {DO_NOT_DISRUPT: "true", marker: mark or annotations.get(marker, "true")}


def lifted(annotations: Mapping[str, str], *markers: str) -> dict[str, str]:
    """The annotations without these holds, or without any. A mark that a user has since changed stays."""
    left = dict(annotations)
    for marker in markers or (MOVE_HOLD, HOLD):
        if (displaced := left.pop(marker, None)) and left.get(DO_NOT_DISRUPT) == "true":
            del left[DO_NOT_DISRUPT]
            left |= {} if displaced == "true" else {DO_NOT_DISRUPT: displaced}
    return left


def merge_patch(before: Mapping[str, str], after: Mapping[str, str]) -> dict[str, str | None]:
    return {key: after.get(key) for key in {*before, *after} if before.get(key) != after.get(key)}

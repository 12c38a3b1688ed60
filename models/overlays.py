"""What a user pays for a machine, and what it has, where that differs from the catalog."""

from collections.abc import Iterable

from models.selectors import matches
from models.specs import Labels, Named, Resources, Selector


class NodeOverlay(Named, frozen=True):
    requirements: Selector = ()
    weight: int = 0
    # The price becomes `factor` times the catalog's, plus `amount`. None leaves it to other overlays.
    factor: float | None = None
    amount: float = 0.0
    capacity: Resources = {}
    uid: str = ""


def by_precedence(overlays: Iterable[NodeOverlay]) -> list[NodeOverlay]:
    """By weight and then name, both falling, as Karpenter applies them."""
    return sorted(overlays, key=lambda each: (each.weight, each.name), reverse=True)


def overlaid_price(price: float, labels: Labels, overlays: Iterable[NodeOverlay]) -> float:
    """The first overlay that prices a node with these labels decides alone."""
    for each in overlays:
        if each.factor is not None and matches(each.requirements, labels):
            return max(0.0, round(price * each.factor + each.amount, 9))
    return price

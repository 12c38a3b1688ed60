"""Label selectors and tolerations, for one set of labels at a time."""

from collections.abc import Iterable

from models.selectors import admits as admits
from models.selectors import matches as matches
from models.selectors import well_formed as well_formed
from models.specs import Requirement, Taint, Toleration


def describe(requirement: Requirement) -> str:
    values = f" [{', '.join(requirement.values)}]" if requirement.values else ""
    return f"{requirement.key} {requirement.operator}{values}"


def tolerates(tolerations: Iterable[Toleration], taint: Taint) -> bool:
    return any(
        toleration.effect in ("", taint.effect)
        and toleration.key in ("", taint.key)
        and (toleration.exists or toleration.value == taint.value)
        for toleration in tolerations
    )

"""Label selectors and tolerations, for one set of labels at a time."""

from collections.abc import Iterable

from models.selectors import admits as admits
from models.selectors import decimal_integer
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
        and (toleration.exists or _takes_value(toleration, taint.value))
        for toleration in tolerations
    )


def _takes_value(toleration: Toleration, value: str) -> bool:
    if toleration.comparison is None:
        return toleration.value == value
    bound = Requirement(toleration.key, toleration.comparison, (toleration.value,))
    return decimal_integer(value) is not None and admits(bound, value)

"""Kubernetes quantities, read exactly.

Amounts stay in thousandths until a pod's total is known, because that is where Kubernetes rounds.
"""

import re
from decimal import Decimal
from functools import lru_cache

from models.sizing import in_units as in_units
from models.specs import MAX_AMOUNT
from models.specs import Thousandths as Thousandths

_BINARY = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_FORM = re.compile(
    r"([+-]?)(?=\.?[0-9])([0-9]*)(?:\.([0-9]*))?(?:[eE]([+-]?[0-9]+)|([KMGTPE]i|[numkMGTPE]?))"
)
_LONGEST = 100
_LARGEST_EXPONENT = 100


def thousandths(quantity: object) -> int:
    """A quantity that is not negative, rounded up. Raises ValueError."""
    if isinstance(quantity, str):
        text = quantity
    elif isinstance(quantity, bool) or not isinstance(quantity, int | float | Decimal):
        raise ValueError("must be a quantity, such as 2, 500m or 1.5Gi")
    elif isinstance(quantity, int) and abs(quantity) > MAX_AMOUNT:
        raise ValueError("is too large")
    else:
        text = str(quantity)
    if len(text) > _LONGEST:
        raise ValueError("is too long for a quantity")
    return _parse(text)


@lru_cache(maxsize=16384)
def _parse(text: str) -> int:
    if not (form := _FORM.fullmatch(text.strip())):
        raise ValueError(f"{text!r} is not a quantity, such as 2, 500m, 4G or 1.5Gi")
    sign, whole, fraction, exponent, suffix = form.groups("")
    if exponent and abs(int(exponent)) > _LARGEST_EXPONENT:
        raise ValueError(f"{text!r} has an exponent that is out of range")
    digits = int(whole + fraction) << _BINARY.get(suffix, 0)
    if digits and sign == "-":
        raise ValueError("must not be negative")
    power = (int(exponent) if exponent else _DECIMAL.get(suffix, 0)) + 3 - len(fraction)
    amount: int = digits * 10**power if power >= 0 else -(-digits // 10**-power)
    if amount > MAX_AMOUNT * 1000 and suffix not in _BINARY:
        raise ValueError(f"{text!r} is too large")
    return min(amount, MAX_AMOUNT * 1000)

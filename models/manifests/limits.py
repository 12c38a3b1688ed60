"""How much input we take at once, and the variables that change it."""

import os
import re
from dataclasses import dataclass

from models.errors import InputError, Problem

_MIB = 2**20


@dataclass(frozen=True, slots=True)
class Limits:
    """The defaults leave room for a raw dump of 5,000 nodes and 150,000 pods."""

    size_bytes: int = 4096 * _MIB
    objects: int = 1_000_000
    replicas: int = 1_000_000
    depth: int = 100
    alias_bytes: int = 64 * _MIB
    backlog: int = 10_000

    @property
    def too_deep(self) -> str:
        return f"nested more than {self.depth} deep (PODSTOW_MAX_NESTING)"


DEFAULT_LIMITS = Limits()

# Each variable's field, unit, highest value and what it counts. Deeper nesting would exhaust Python's stack.
VARIABLES = {
    "PODSTOW_MAX_BODY_MIB": ("size_bytes", _MIB, 65_536, "A request's body, or all of a command's files"),
    "PODSTOW_MAX_OBJECTS": ("objects", 1, 10**9, "Objects that a request applies, deletes or skips"),
    "PODSTOW_MAX_REPLICAS": ("replicas", 1, 10**9, "Replicas of a request's workloads, pools and sandboxes"),
    "PODSTOW_MAX_NESTING": ("depth", 1, 200, "Levels of nested maps and lists"),
    "PODSTOW_MAX_ALIAS_MIB": ("alias_bytes", _MIB, 65_536, "What YAML aliases add to one file"),
    "PODSTOW_MAX_BACKLOG": ("backlog", 1, 10**9, "Queued requests of one cluster"),
}


def read_limits() -> Limits:
    """Raises InputError. Apart from the service's settings, which commands are too short-lived to import."""
    values, problems = {}, []
    for variable, (field, unit, highest, _) in VARIABLES.items():
        if not (text := os.environ.get(variable, "").strip()):
            continue
        if re.fullmatch(r"[0-9]{1,10}", text) and 1 <= int(text) <= highest:
            values[field] = int(text) * unit
        else:
            problems.append(Problem(field=variable, message=f"must be a whole number from 1 to {highest}"))
    if problems:
        raise InputError(problems)
    return Limits(**values)

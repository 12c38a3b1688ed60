"""Reads a timeline: one request a line, each with its time."""

from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from decimal import Decimal
from typing import Any

from models.errors import InputError, Problem
from models.manifests import Limits, Source, parse_changes
from models.manifests.documents import documents
from models.manifests.yaml_documents import Unreadable
from scheduler.config import Config
from scheduler.simulation.running import Step

# Far below today's Unix time, which is the likely mistake.
_MOST_DAYS = 1000
_SHAPE = 'must be one JSON object, such as {"at": 60, "apply": [...], "delete": [...]}'


def read_timeline(source: Source, config: Config, limits: Limits) -> list[Step]:
    """Raises InputError for the first line that is wrong. Each line is held to a request's limits."""
    if len(source.data) > limits.size_bytes:
        message = f"the input is over {limits.size_bytes:,} bytes (PODSTOW_MAX_BODY_MIB)"
        raise InputError([Problem(source.name, message=message)])
    if source.data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        raise InputError([Problem(source.name, message="is UTF-16 text; save it as UTF-8")])
    steps: list[Step] = []
    for number, line in enumerate(source.data.splitlines(), 1):
        if not (line := line.removeprefix(BOM_UTF8).strip()):
            continue
        try:
            request = _request(line, limits)
            at = _time(request.pop("at", None), steps[-1].at if steps else 0)
            changes = parse_changes(
                [{"apply": []} | request],
                profiles=config.profiles,
                limits=limits,
                kinds=config.workload_kinds,
            )
        except InputError as error:
            raise InputError(_located(each, source.name, number) for each in error.problems) from None
        except Unreadable as error:
            raise InputError([Problem(source.name, f"line {number}", message=str(error))]) from None
        steps.append(Step(at, changes, f"{source.name}: line {number}"))
    if not steps or not steps[-1].at:
        message = 'covers no time; a timeline ends at its last "at", so add a line such as {"at": 86400}'
        raise InputError([Problem(source.name, message=message)])
    return steps


def _request(line: bytes, limits: Limits) -> dict[str, Any]:
    found = list(documents(Source("line.json", line), limits)) if line.startswith(b"{") else []
    if len(found) != 1 or "kind" in found[0]:
        raise InputError([Problem(message=_SHAPE)])
    return dict(found[0])


def _time(at: object, earliest: float) -> float:
    if at is None:
        fault = "is required"
    elif isinstance(at, bool) or not isinstance(at, int | Decimal):
        fault = "must be a number of seconds, without quotes"
    elif not 0 <= at <= _MOST_DAYS * 86400:
        fault = f"must be from 0 to {_MOST_DAYS * 86400:,}: it counts seconds from the timeline's start"
    # The engine's clock counts microseconds.
    elif (seconds := at if isinstance(at, int) else round(float(at), 6)) < earliest:
        fault = f"{seconds} is out of order: the line before is at {earliest}"
    else:
        return seconds
    raise InputError([Problem(field="at", message=fault)])


def _located(problem: Problem, file: str, line: int) -> Problem:
    within = problem.object.removeprefix("document 1").removeprefix(", ")
    return Problem(file, f"line {line}: {within}".removesuffix(": "), problem.field, problem.message)

"""Reads an extender's reply into one number for each node that it was offered."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, TypeVar

import msgspec

from models.errors import printable
from models.specs import Frozen

T = TypeVar("T")

_LONGEST_TEXT = 200
# A reason that names its node would otherwise make a pod's message as long as the cluster.
_MOST_REASONS = 20
_LARGEST_SCORE = 2**31


class Answer(Frozen, frozen=True):
    """What one call came to. It is stored with the batch, so it is small and its shape must last."""

    # A number for each node offered, in name order; "7x3 0" is 7, 7, 7, 0. It is the score or, from a
    # filter, 0 for a node that passes, and else the place of its reason, counted from 1.
    nodes: str = ""
    reasons: tuple[str, ...] = ()  # an empty one stands for none given
    error: str = ""
    seconds: float = 0.0  # that a failed call took
    down: bool = False  # it could not be reached

    def numbers(self) -> list[int]:
        numbers = []
        for run in self.nodes.split():
            number, _, times = run.partition("x")
            numbers += [int(number)] * int(times or 1)
        return numbers


class _Bad(Exception):
    pass


def tidy(text: str) -> str:
    return printable(text[:_LONGEST_TEXT])


def _runs(numbers: Sequence[int]) -> str:
    counted = ((number, len(list(run))) for number, run in groupby(numbers))
    return " ".join(f"{number}x{times}" if times > 1 else str(number) for number, times in counted)


def _as(kind: type[T], value: object, what: str) -> T:
    """As in Go, null is the empty value."""
    if value is None:
        return kind()
    if type(value) is not kind:
        raise _Bad(f"{what} has the wrong type")
    return value


def _fields(value: object, what: str) -> dict[str, Any]:
    return {key.lower(): each for key, each in _as(dict, value, what).items()}


def read_reply(body: bytes, offered: Sequence[str], *, filtering: bool, by_name: bool) -> Answer:
    try:
        reply = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        return Answer(error="bad reply: not JSON")
    try:
        return (
            _verdicts(_fields(reply, "the body"), offered, by_name) if filtering else _scores(reply, offered)
        )
    except _Bad as bad:
        return Answer(error=f"bad reply: {bad}")


def _survivors(reply: dict[str, Any], by_name: bool) -> set[str]:
    if by_name and reply.get("nodenames") is not None:
        names = _as(list, reply["nodenames"], "NodeNames")
    else:
        items = _as(list, _fields(reply.get("nodes"), "Nodes").get("items"), "Nodes.items")
        names = [_fields(_fields(each, "a node").get("metadata"), "metadata").get("name") for each in items]
    return {_as(str, name, "a node's name") for name in names}


def _verdicts(reply: dict[str, Any], offered: Sequence[str], by_name: bool) -> Answer:
    if error := _as(str, reply.get("error"), "Error"):
        return Answer(error=tidy(error))
    survivors = _survivors(reply, by_name)
    if strangers := survivors.difference(offered):
        raise _Bad(f"node {tidy(min(strangers))!r} was not offered")
    given: dict[str, object] = {}
    for field in ("FailedNodes", "FailedAndUnresolvableNodes"):
        given |= _as(dict, reply.get(field.lower()), field)
    places: dict[str, int] = {}

    def place(name: str) -> int:
        reason = tidy(_as(str, given.get(name), "a reason"))
        if reason not in places and len(places) >= _MOST_REASONS:
            reason = ""
        return places.setdefault(reason, len(places) + 1)

    numbers = [0 if name in survivors else place(name) for name in offered]
    return Answer(_runs(numbers), tuple(places))


def _scores(reply: object, offered: Sequence[str]) -> Answer:
    scores = dict.fromkeys(offered, 0)
    for entry in _as(list, reply, "the body"):
        fields = _fields(entry, "an entry")
        host, score = _as(str, fields.get("host"), "Host"), _as(int, fields.get("score"), "Score")
        if abs(score) > _LARGEST_SCORE:
            raise _Bad("a Score is too large")
        if host in scores:
            scores[host] += score
    return Answer(_runs(list(scores.values())))

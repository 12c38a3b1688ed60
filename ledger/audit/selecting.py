"""The events that pass a label selector, and a short way to them where few do."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import gt, lt

from ledger.event_index.tags import AnyOf, Scope, Source, Tagged, tag_number
from models.specs import Requirement

NEGATIVE = ("NotIn", "DoesNotExist")
# Each costs a query. With more distinct values or sets of keys than this, the batches are gone through.
_MOST_TAGS = 64
# Each tells whether a label's value passes, given the bound first.
_COMPARISONS = {"Gt": lt, "Lt": gt}


def labelled(scope: Scope, requirement: Requirement) -> Source:
    """The events that pass a requirement or, if it is negative, those that fail it."""
    key, operator, values = requirement.key, requirement.operator, requirement.values
    if operator in ("In", "NotIn"):
        return AnyOf([Tagged(scope, ("label", f"{key}={value}")) for value in values])
    admits = partial(_COMPARISONS[operator], int(values[0])) if values else None
    return Tagged(scope, ("label key", key), admits)


def shortcuts(scope: Scope, selector: Sequence[Requirement], revision: int) -> Iterator[Source]:
    """Sources that each hold every event which passes, from a revision on, and may be far rarer.

    A term that names no value to look for is turned into the values and sets of keys that could pass it.
    """
    absent = {term.key for term in selector if term.operator == "DoesNotExist"}
    present = {term.key for term in selector if term.operator not in NEGATIVE}
    if absent & present:
        yield AnyOf([])
        return
    if absent and (lacking := _lacking(scope, absent, revision)) is not None:
        yield AnyOf(lacking)
    for key in sorted({term.key for term in selector if term.operator == "NotIn"} - absent):
        refused = {
            tag_number(scope.cluster_id, ("label", f"{key}={value}"))
            for term in selector
            if term.key == key and term.operator == "NotIn"
            for value in term.values
        }
        others = [tag for tag in scope.family(key, _MOST_TAGS + len(refused) + 1) if tag not in refused]
        if len(others) <= _MOST_TAGS:
            lacking = [] if key in present else _lacking(scope, {key}, revision)
            if lacking is not None:
                yield AnyOf([*lacking, *(Tagged(scope, tag) for tag in others)])
    for term in selector:
        if term.operator in _COMPARISONS:
            passing = _sampled(scope, term.key, revision, partial(_includes, labelled(scope, term)))
            if passing is not None:
                yield AnyOf(passing)


def _lacking(scope: Scope, keys: set[str], revision: int) -> list[Source] | None:
    having = AnyOf([Tagged(scope, ("label key", key)) for key in keys])
    return _sampled(scope, "", revision, lambda batch, positions: not _includes(having, batch, positions))


def _includes(source: Source, revision: int, positions: set[int]) -> bool:
    return positions <= source.positions(revision)


def _sampled(
    scope: Scope, key: str, revision: int, passes: Callable[[int, set[int]], bool]
) -> list[Source] | None:
    """Of a family, those tags whose events pass. A tag is only a hash, so its next batch speaks for it."""
    tags = scope.family(key, _MOST_TAGS + 1)
    if len(tags) > _MOST_TAGS:
        return None
    sources = [Tagged(scope, tag) for tag in tags]
    samples = [(batch, source) for source in sources if (batch := source.seek(revision)) is not None]
    samples.sort(key=lambda sample: sample[0])
    return [source for batch, source in samples if passes(batch, source.positions(batch))]

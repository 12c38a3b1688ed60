"""The names that our kinds go by, and their shapes."""

import re
from functools import cache, lru_cache
from importlib import import_module

from models.batches import Reference
from models.kinds import KINDS, OUR_GROUP, OUR_VERSION, plural
from models.manifests.fields import NamespaceName, Text, is_object_name
from models.manifests.metadata import Manifest
from models.manifests.shapes import Invalid, Notes, Own, names, validate
from models.manifests.workload_kinds import TABLE, Table
from models.records import SETTINGS_NAME
from models.spelling import hint, meant, shorten
from models.workloads import CustomWorkload, custom_name


def group_of(api_version: str) -> str:
    return api_version.rpartition("/")[0]


_GROUPS = {group_of(kind.api_version) for kind in KINDS.values()}
_BY_ALIAS = {
    alias: name
    for name, kind in KINDS.items()
    for word in (name.lower(), plural(name), kind.short_name)
    if word
    for alias in (word, f"{word}.{group_of(kind.api_version)}".removesuffix("."))
} | {"sandbox": "BatchSandbox", "sandboxes": "BatchSandbox"}
_NAMESAKES = {
    (group_of(kind.api_version), kind.written): name for name, kind in KINDS.items() if kind.written
}
_BY_ALIAS |= {
    f"{word}.{group}": name
    for (group, written), name in _NAMESAKES.items()
    for word in (written.lower(), plural(written))
} | {"workload": "KubernetesWorkload"}


def our_name(kind: str, api_version: str) -> str:
    """What we call a kind, which differs from what is written where several API groups share the name."""
    return _NAMESAKES.get((group_of(api_version), kind), kind) if kind in ("PodGroup", "Workload") else kind


@cache
def shape_of(kind: str) -> type[Manifest]:
    """For any kind but Pod. Defining shapes is slow, so a command pays only for the kinds that it meets."""
    shape: type[Manifest] = getattr(import_module(f"models.manifests.{KINDS[kind].module}"), kind)
    return shape


def is_read(kind: str, api_version: str) -> bool:
    """Whether this is one of our kinds, and not a namesake from another API group. Raises Invalid."""
    known = KINDS.get(kind)
    if known and api_version in (known.api_version, ""):
        return True
    group = group_of(api_version)
    if group == OUR_GROUP:
        if known:
            raise Invalid(("apiVersion", f"must be {known.api_version}"))
        ours = [name for name, each in KINDS.items() if each.api_version == OUR_VERSION]
        raise Invalid(("kind", f"is not a kind of {OUR_GROUP}; {hint(kind, ours)}"))
    return known is not None and group == group_of(known.api_version)


@lru_cache(maxsize=1024)
def likely_kind(kind: str, api_version: str) -> str | None:
    """For an object that we skip, the kind that its author probably meant."""
    group = group_of(api_version)
    if name := meant(kind, [name for each, name in TABLE if each == group]):
        return f"{name} in {api_version}" if abs(len(name) - len(kind)) < 2 else None
    if "." in group and not any(group[:3] == each[:3] and meant(group, [each]) for each in _GROUPS):
        return None
    name = _BY_ALIAS.get(kind.lower()) or meant(kind, KINDS)
    return f"{name} in {KINDS[name].api_version}" if name else None


class _Deletion(Own):
    unread = names("apiVersion")
    kind: Text
    name: Text
    namespace: NamespaceName = ""


def _custom_kind(word: str, table: Table) -> str | None:
    """A client knows none of the operator's kinds, so it may name any as Kind.group."""
    for group, kind in table:
        if word.lower().removesuffix(f".{group}") in (kind.lower(), plural(kind)):
            return kind
    return (
        named[1] if (named := re.fullmatch(r"([A-Z][A-Za-z0-9]*)\.[-a-z0-9]+\.[-a-z0-9.]+", word)) else None
    )


def read_reference(raw: object, table: Table = TABLE) -> Reference:
    """Raises Invalid."""
    written = validate(_Deletion, raw, Notes())
    kind = _BY_ALIAS.get(written.kind.lower())
    custom = None if kind else _custom_kind(written.kind, table)
    if custom or written.kind == CustomWorkload.__name__:
        kind = CustomWorkload.__name__
    if not kind:
        known = {*KINDS, *(name for _, name in table)}
        raise Invalid(
            ("kind", f"{shorten(written.kind)!r} is not a kind that we keep; {hint(written.kind, known)}")
        )
    if kind in ("Cluster", "Bridge"):
        return Reference(kind, SETTINGS_NAME)
    namespace, slash, name = written.name.rpartition("/")
    if not is_object_name(name) or (slash and not is_object_name(namespace)):
        raise Invalid(("name", "must be an object's name, or namespace/name"))
    if kind in KINDS and not KINDS[kind].namespaced:
        if slash:
            raise Invalid(("name", f"a {kind} has no namespace"))
        return Reference(kind, name)
    if namespace and written.namespace not in ("", namespace):
        raise Invalid(("namespace", "differs from the namespace in the name"))
    name = f"{namespace or written.namespace or 'default'}/{name}"
    return Reference(kind, custom_name(custom, name) if custom else name)

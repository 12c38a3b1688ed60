"""From a KubeSchedulerConfiguration file to the engine's Config."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from models.configuration import DEFAULT_SCHEDULER, Configuration, WrittenExtender
from models.errors import InputError, Problem
from models.manifests.documents import Source, documents
from models.manifests.limits import Limits
from models.manifests.shapes import Invalid
from models.manifests.yaml_documents import Unreadable
from scheduler.config import Config
from scheduler.framework.extenders.calls import Extender
from scheduler.framework.profile import Profile
from scheduler.placement.filters.resources import NodeResourcesFit
from scheduler.placement.profiles import BUILT_IN
from tasks.config.plugins import strictly, within
from tasks.config.profiles import build_profile
from tasks.config.secrets import without_secrets

_KIND = "KubeSchedulerConfiguration"
_LIMITS = Limits(size_bytes=2**20, alias_bytes=2**20)


def read_config(path: Path) -> Config:
    try:
        document = _document(path)
        config = build_config(document)
        recorded, plugin_args = without_secrets(document)
        return replace(config, recorded=recorded, plugin_args=plugin_args)
    except OSError as error:
        problems = [Problem(str(path), message=f"cannot be read: {error.strerror}")]
    except Unreadable as error:
        problems = [Problem(str(path), error.place, message=str(error))]
    except Invalid as error:
        problems = [Problem(str(path), "", field, message) for field, message in error.faults]
    raise InputError(problems)


def _document(path: Path) -> Any:
    with path.open("rb") as file:
        data = file.read(_LIMITS.size_bytes + 1)
    if len(data) > _LIMITS.size_bytes:
        raise Unreadable("is larger than 1 MiB")
    found = [each for each in documents(Source(path.name, data), _LIMITS) if each is not None]
    if len(found) != 1:
        raise Unreadable(f"must hold one {_KIND}, and holds {len(found)} documents")
    if isinstance(found[0], dict) and found[0].get("kind", _KIND) != _KIND:
        raise Invalid(("kind", f"must be {_KIND}"))
    return found[0]


def build_config(document: Any) -> Config:
    """Raises Invalid."""
    written = strictly(Configuration, document)
    configured: dict[str, Profile] = {}
    for index, each in enumerate(written.profiles):
        with within(f"profiles[{index}]"):
            if not each.scheduler_name and len(written.profiles) > 1:
                raise Invalid(("schedulerName", "is required when there are several profiles"))
            name = "default" if each.scheduler_name in ("", DEFAULT_SCHEDULER) else each.scheduler_name
            if name in configured:
                raise Invalid(("schedulerName", f"an earlier profile is also {name}"))
            configured[name] = build_profile(each)
    ignored = frozenset(
        resource.name
        for extender in written.extenders
        for resource in extender.managed_resources
        if resource.ignored_by_scheduler
    )
    profiles = {name: _ignoring(ignored, each) for name, each in (BUILT_IN | configured).items()}
    # Every pod that names no scheduler says default-scheduler, so that name leaves the choice to the cluster.
    chosen, kinds = (
        frozenset(configured) - {"default"},
        tuple(each.operator_kind() for each in written.workload_kinds),
    )
    return Config(profiles, chosen, _extenders(written.extenders), workload_kinds=kinds)


def _ignoring(resources: frozenset[str], profile: Profile) -> Profile:
    filters = (
        replace(each, ignored=each.ignored | resources) if isinstance(each, NodeResourcesFit) else each
        for each in profile.filters
    )
    return replace(profile, filters=tuple(filters))


def _extenders(written: Sequence[WrittenExtender]) -> tuple[Extender, ...]:
    if not written:
        return ()
    from tasks.config.extender_client import make_extender

    extenders: dict[str, Extender] = {}
    for index, each in enumerate(written):
        with within(f"extenders[{index}]"):
            extender = make_extender(each)
        if extender.name in extenders:
            extender = replace(extender, name=f"{extender.name} ({index + 1})")
        extenders[extender.name] = extender
    # As upstream does, ask the ignorable ones last.
    return tuple(sorted(extenders.values(), key=lambda each: each.ignorable))

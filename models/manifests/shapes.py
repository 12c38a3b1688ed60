"""The base of every part of a manifest, and the one way in which a part is validated."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from threading import Lock
from typing import Any, ClassVar, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, model_validator
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails

from models.manifests.fields import PATTERN_RULES, FieldError
from models.spelling import hint, meant, shorten

_POD_SPEC = "a pod's spec"
# Where the scheduling fields belong that people put at the wrong level.
_HOMES = {
    **dict.fromkeys(
        (
            *(
                "nodeSelector",
                "nodeName",
                "affinity",
                "tolerations",
                "topologySpreadConstraints",
                "containers",
            ),
            *("initContainers", "priorityClassName", "schedulerName", "schedulingGates", "hostNetwork"),
            *("runtimeClassName", "volumes"),
        ),
        _POD_SPEC,
    ),
    **dict.fromkeys(("nodeAffinity", "podAffinity", "podAntiAffinity"), f"affinity, in {_POD_SPEC}"),
    **dict.fromkeys(("requests", "limits"), "a container's resources"),
    **dict.fromkeys(("cpu", "memory"), "a list of resources, such as resources.requests"),
    **dict.fromkeys(("labels", "annotations", "namespace"), "metadata"),
    **dict.fromkeys(("taints", "unschedulable"), "a Node's spec, or for taints a NodePool's template.spec"),
    **dict.fromkeys(("allocatable", "capacity"), "a Node's status or an InstanceType's spec"),
    **dict.fromkeys(("matchLabels", "matchExpressions"), "a selector"),
    **dict.fromkeys(("replicas", "parallelism", "poolRef", "expireTime"), "the object's own spec"),
    "resources": "a container",
    "hostPort": "a container's ports",
    "requirements": "a NodePool's template.spec",
}
_MOST_STRAYS_A_PART = 20
_EXPECTED = {
    "missing": "is required",
    "string_type": "must be text; put a number, true or false in quotes",
    "string_unicode": "must be valid Unicode",
    "int_type": "must be a whole number, without quotes or a point",
    "bool_type": "must be true or false, without quotes",
    **dict.fromkeys(("model_type", "dict_type"), "must be a map"),
    **dict.fromkeys(("tuple_type", "list_type"), "must be a list"),
}


class Invalid(Exception):
    """An object is refused for these faults, each a field and a message."""

    def __init__(self, *faults: tuple[str, str]) -> None:
        self.faults = faults


@dataclass(slots=True)
class Remark:
    """Something to say of one key of a map. Validators do not know their path, so it is found later."""

    part: dict[str, Any]
    key: str
    message: str
    fatal: bool = False


@dataclass(slots=True)
class Notes:
    """What reading one object gives besides its record."""

    warnings: list[str] = field(default_factory=list)
    remarks: list[Remark] = field(default_factory=list)


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


class Shape(BaseModel):
    """A map in a manifest. A null is the same as a missing field."""

    model_config = ConfigDict(alias_generator=to_camel, defer_build=True, hide_input_in_errors=True)

    # Real fields that scheduling does not read.
    unread: ClassVar[frozenset[str]] = frozenset()
    # Real scheduling rules that we do not follow, each with what happens in its place.
    unhonoured: ClassVar[dict[str, str]] = {}
    # What any other field gets. Kubernetes keeps adding fields, so most shapes warn only of likely typos.
    strays: ClassVar[Literal["suspect", "warn", "refuse"]] = "suspect"
    read: ClassVar[frozenset[str]]
    known: ClassVar[frozenset[str]]

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        cls.read = frozenset(each.alias or to_camel(name) for name, each in cls.model_fields.items())
        cls.known = cls.read | cls.unread

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, raw: Any, info: ValidationInfo) -> Any:
        if not isinstance(raw, dict):
            return raw
        if not cls.known.issuperset(raw) and isinstance(info.context, Notes):
            for key in [key for key in raw if key not in cls.known][:_MOST_STRAYS_A_PART]:
                if key in cls.unhonoured:
                    if raw[key]:
                        info.context.warnings.append(f"{key} is not honoured, so {cls.unhonoured[key]}")
                elif message := cls._judge(str(key)):
                    info.context.remarks.append(Remark(raw, str(key), message, cls.strays == "refuse"))
        if None in raw.values():
            return {key: value for key, value in raw.items() if value is not None}
        return raw

    @classmethod
    def _judge(cls, key: str) -> str | None:
        likely = meant(key, cls.known | cls.unhonoured.keys())
        if cls.strays == "refuse":
            return f"is not a field; {hint(key, cls.known if likely else cls.read)}"
        if key not in _HOMES and likely and (likely not in cls.unread or cls.strays == "warn"):
            return f"is not a field; did you mean {likely}?"
        if misplaced := key if key in _HOMES else not likely and meant(key, _HOMES):
            return f"is not read here; {misplaced} belongs in {_HOMES[misplaced]}"
        return f"is not a field; {hint(key, cls.read)}" if cls.strays == "warn" else None


class Rule(Shape):
    """A map that is all about scheduling, so that any field we do not know is worth a warning."""

    strays = "warn"


class Own(Shape):
    """A map that Podstow defines, so that any field we do not know is an error."""

    strays = "refuse"


S = TypeVar("S", bound=Shape)
_building = Lock()


@cache
def _validator(shape: type[Shape]) -> Callable[..., Any]:
    # Shapes are built on first use, to keep imports quick, and two threads must not build at once.
    with _building:
        shape.model_rebuild()
        return shape.__pydantic_validator__.validate_python


def validate(shape: type[S], raw: object, notes: Notes) -> S:
    """Raises Invalid. Warnings go in the notes."""
    try:
        value: S = _validator(shape)(raw, context=notes)
    except ValidationError as error:
        # A typo is often why a required field is missing, so the remarks are shown too.
        strays = [(path, remark.message) for path, remark in _placed(raw, notes)]
        raise Invalid(*faults_of(error), *strays) from None
    if notes.remarks:
        remarks = _placed(raw, notes)
        if fatal := [(path, remark.message) for path, remark in remarks if remark.fatal]:
            raise Invalid(*fatal)
        notes.warnings += [f"{path} {remark.message}" for path, remark in remarks]
    return value


def faults_of(error: ValidationError) -> list[tuple[str, str]]:
    return [_fault(details) for details in error.errors(include_url=False)]


def _fault(details: ErrorDetails) -> tuple[str, str]:
    context = details.get("ctx", {})
    steps = [step for step in details["loc"] if step != "[key]"]
    if cause := context.get("error"):
        return path_text([*steps, cause.field] if isinstance(cause, FieldError) else steps), str(cause)
    if details["input"] is None:
        return path_text(steps), "must not be null"
    if "pattern" in context:
        return path_text(steps), PATTERN_RULES[context["pattern"]]
    general = details["msg"].replace("Input should", "must").replace("String should", "must")
    return path_text(steps), _EXPECTED.get(details["type"], general)


def path_text(steps: Sequence[str | int]) -> str:
    parts = (f"[{step}]" if isinstance(step, int) else f".{shorten(step)}" for step in steps)
    return "".join(parts).removeprefix(".")


def _placed(raw: object, notes: Notes) -> list[tuple[str, Remark]]:
    remarks, notes.remarks = notes.remarks, []
    paths = dict(_map_paths(raw, ())) if remarks else {}
    return [(path_text([*paths.get(id(each.part), ()), each.key]), each) for each in remarks]


_Path = tuple[str | int, ...]
_DEEPEST_SHAPE = 16


def _map_paths(value: object, path: _Path) -> Iterator[tuple[int, _Path]]:
    if len(path) > _DEEPEST_SHAPE:
        return
    if isinstance(value, dict):
        yield id(value), path
        for key, child in value.items():
            yield from _map_paths(child, (*path, str(key)))
    elif isinstance(value, list | tuple):
        for index, child in enumerate(value):
            yield from _map_paths(child, (*path, index))

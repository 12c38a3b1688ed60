"""Reads a manifest by dotted paths, for the kinds that have no shape. Everything here raises Invalid."""

from dataclasses import dataclass
from typing import Any, NoReturn

from models.manifests.fields import is_object_name, pace
from models.manifests.pod_specs import PodTemplate
from models.manifests.shapes import Invalid, Notes, validate
from models.specs import Pace, PodSpec
from models.spelling import meant, shorten


@dataclass(frozen=True, slots=True)
class Part:
    value: Any  # None if it is missing
    path: str
    namespace: str
    notes: Notes

    def __getitem__(self, path: str) -> "Part":
        part = self
        for key in filter(None, path.split(".")):
            if not isinstance(part.value, dict | None):
                part.refuse("must be a map")
            fields = part.value or {}
            if key not in fields:
                # Only a slip is this close: minReplicas is no misspelling of replicas.
                for other in fields:
                    if abs(len(str(other)) - len(key)) < 2 and meant(str(other), [key]):
                        part._below(f".{other}", None).warn(f"is not a field; did you mean {key}?")
            part = part._below(f".{key}", fields.get(key))
        return part

    def _below(self, step: str, value: object) -> "Part":
        return Part(value, f"{self.path}{shorten(step)}".removeprefix("."), self.namespace, self.notes)

    def refuse(self, message: str) -> NoReturn:
        raise Invalid((self.path, message))

    def warn(self, message: str) -> None:
        self.notes.warnings.append(f"{self.path} {message}")

    def unhonoured(self, outcome: str) -> None:
        if self.value:
            self.warn(f"is not honoured, so {outcome}")

    def required(self) -> "Part":
        return self.refuse("is required") if self.value is None else self

    def items(self) -> dict[str, "Part"]:
        """Those of a list, under their positions, or those of a map."""
        if isinstance(self.value, dict):
            return {str(key): self._below(f".{key}", each) for key, each in self.value.items()}
        if not isinstance(self.value, list | tuple | None):
            self.refuse("must be a list or a map")
        return {str(at): self._below(f"[{at}]", each) for at, each in enumerate(self.value or ())}

    def count(self, default: int) -> int:
        if self.value is None:
            return default
        if type(self.value) is not int or not 0 <= self.value < 2**31:
            self.refuse("must be a whole number, 0 or more, without quotes")
        return self.value

    def flag(self) -> bool:
        if not isinstance(self.value, bool | None):
            self.refuse("must be true or false, without quotes")
        return bool(self.value)

    def name(self) -> str:
        if not isinstance(name := self.required().value, str) or not is_object_name(name):
            self.refuse("must be a name of letters, digits, '-', '_' and '.'")
        return name

    def pace(self, default: Pace) -> Pace:
        try:
            return default if self.value is None else pace(self.value)
        except ValueError as error:
            self.refuse(str(error))

    def template(self, *sidecars: dict[str, Any]) -> PodSpec:
        """A pod template, or a pod's spec alone, with the containers that its controller adds."""
        raw, notes = self.required().value, Notes()
        inner = "spec." if isinstance(raw, dict) and "containers" in raw and "spec" not in raw else ""
        if inner:
            raw = {"spec": raw}
        elif sidecars and isinstance(containers := self["spec.containers"].value, list):
            raw = raw | {"spec": raw["spec"] | {"containers": [*containers, *sidecars]}}
        try:
            spec = validate(PodTemplate, raw, notes).pod_spec(self.namespace)
        except Invalid as error:
            fields = (
                (field.removeprefix("spec.template.").removeprefix(inner), why) for field, why in error.faults
            )
            raise Invalid(
                *((f"{self.path}.{field}".removesuffix("."), why) for field, why in fields)
            ) from None
        self.notes.warnings += [f"{self.path}: {warning}" for warning in notes.warnings]
        return spec

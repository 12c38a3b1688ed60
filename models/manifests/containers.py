"""Containers, and the request that they add up to."""

import re
from collections.abc import Iterable, Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from models.manifests.fields import FieldError, Flag, Image, Requests, Text
from models.manifests.quantities import Thousandths
from models.manifests.shapes import Rule, Shape, names
from models.sizing import Inits, largest

# Short, because Kubernetes itself writes 1.2Gi as 1288490188800m.
_MILLIBYTES = re.compile(r"[1-9][0-9]{0,5}m")


class ResourceRequirements(Rule):
    unread = names("claims")  # the pod's resourceClaims gets the warning
    requests: Requests
    limits: Requests

    @field_validator("requests", "limits", mode="before")
    @classmethod
    def _note_millibytes(cls, amounts: object, info: ValidationInfo) -> object:
        if info.context and isinstance(amounts, dict):
            for name in ("memory", "ephemeral-storage"):
                if isinstance(text := amounts.get(name), str) and _MILLIBYTES.fullmatch(text):
                    info.context.warnings.append(
                        f"{name} {text} is in thousandths of a byte; did you mean {text[:-1]}Mi?"
                    )
        return amounts

    @model_validator(mode="after")
    def _amounts_are_possible(self) -> Self:
        for name, limit in self.limits.items():
            if self.requests.get(name, 0) > limit:
                raise FieldError(f"requests.{name}", "must not be above its limit")
        for name, amount in (self.limits | self.requests).items():
            if "/" in name and amount % 1000 and "kubernetes.io/" not in name:
                side = "requests" if name in self.requests else "limits"
                raise FieldError(f"{side}.{name}", "must be a whole number")
        return self


class PodResources(ResourceRequirements):
    @model_validator(mode="after")
    def _only_pod_level_resources(self) -> Self:
        for side, amounts in (("requests", self.requests), ("limits", self.limits)):
            for name in amounts:
                if name not in ("cpu", "memory") and not name.startswith("hugepages-"):
                    raise FieldError(
                        f"{side}.{name}", "belongs in a container: a pod takes cpu, memory, hugepages"
                    )
        return self


PortNumber = Annotated[int, Field(strict=True, ge=0, le=65535)]


class Port(Rule):
    unread = names("name")
    container_port: PortNumber = 0
    host_port: PortNumber = 0
    protocol: Literal["TCP", "UDP", "SCTP", ""] = ""
    host_ip: Annotated[Text, Field(alias="hostIP")] = ""


class Container(Shape):
    unread = names(
        "command args workingDir env envFrom volumeMounts volumeDevices livenessProbe readinessProbe "
        "startupProbe lifecycle terminationMessagePath terminationMessagePolicy imagePullPolicy "
        "securityContext stdin stdinOnce tty resizePolicy restartPolicyRules"
    )
    name: Text = ""
    image: Image = ""
    resources: ResourceRequirements | None = None
    ports: tuple[Port, ...] = ()
    restart_policy: Literal["Always", "OnFailure", "Never"] | None = None

    @property
    def is_sidecar(self) -> bool:
        """Meaningful for an init container."""
        return self.restart_policy == "Always"


class ContainerStatus(Shape):
    name: Text = ""
    allocated_resources: Requests
    resources: ResourceRequirements | None = None


class Resize(Shape):
    """What a placed pod's status says that its containers hold."""

    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    infeasible: Flag = False

    def held(self) -> dict[str, Thousandths]:
        return {
            each.name: largest([each.allocated_resources, each.resources.requests if each.resources else {}])
            for each in (*self.container_statuses, *self.init_container_statuses)
        }


def container_requests(
    apps: Iterable[tuple[Container, ResourceRequirements | None]],
    inits: Sequence[Container],
    resize: Resize | None,
) -> tuple[list[Thousandths], Inits]:
    """Each app comes with the resources that it asks for."""
    held = resize.held() if resize else {}

    def request(container: Container, asked: ResourceRequirements | None, *, resizable: bool) -> Thousandths:
        stated = asked.limits | asked.requests if asked else {}
        if resize and resizable and (actual := held.get(container.name)):
            return actual if resize.infeasible else largest([stated, actual])
        return stated

    return (
        [request(each, asked, resizable=True) for each, asked in apps],
        [(each.is_sidecar, request(each, each.resources, resizable=each.is_sidecar)) for each in inits],
    )


def pod_level_requests(resources: PodResources, of_containers: Thousandths) -> Thousandths:
    if not resources.limits:
        return resources.requests
    inherited = {name: of_containers[name] for name in ("cpu", "memory") if name in of_containers}
    return resources.limits | inherited | resources.requests

"""Karpenter's NodeOverlay."""

import re
from typing import Annotated, ClassVar, Self

from pydantic import Field, PlainValidator, model_validator

from models import overlays
from models.manifests.fields import STANDARD_RESOURCES, FieldError, Money, TypeAmounts
from models.manifests.fleet import PoolRequirement
from models.manifests.metadata import Manifest
from models.manifests.shapes import Rule

_ADJUSTMENT = re.compile(r"([-+](?:[0-9]{0,9}\.[0-9]{1,18}|[0-9]{1,9}))(%?)")


def _adjustment(value: object) -> tuple[float, float]:
    """A factor and an amount."""
    found = _ADJUSTMENT.fullmatch(value) if isinstance(value, str) else None
    if not found or (found[2] and float(found[1]) < -100):
        raise ValueError(
            'must be a signed amount or percentage in quotes, such as "+0.05" or "-15%" (to -100%)'
        )
    return (1 + float(found[1]) / 100, 0.0) if found[2] else (1.0, float(found[1]))


class NodeOverlaySpec(Rule):
    unhonoured: ClassVar[dict[str, str]] = {"maxCapacity": "no type counts as having those resources"}
    requirements: Annotated[tuple[PoolRequirement, ...], Field(max_length=100)]
    weight: Annotated[int, Field(strict=True, ge=0, le=10_000)] = 0
    price: Money | None = None
    price_adjustment: Annotated[tuple[float, float], PlainValidator(_adjustment)] | None = None
    capacity: TypeAmounts | None = None

    @model_validator(mode="after")
    def _is_as_karpenter_allows(self) -> Self:
        if self.price is not None and self.price_adjustment:
            raise FieldError("price", "give either a price or a priceAdjustment")
        if standard := [each for each in STANDARD_RESOURCES if each in (self.capacity or ())]:
            raise FieldError(f"capacity.{standard[0]}", "an overlay adds only extended resources")
        return self


class NodeOverlay(Manifest):
    spec: NodeOverlaySpec

    def record(self) -> overlays.NodeOverlay:
        spec = self.spec
        factor, amount = (spec.price_adjustment or (None, 0.0)) if spec.price is None else (0.0, spec.price)
        return overlays.NodeOverlay(
            self.metadata.name,
            tuple(each.requirement() for each in spec.requirements),
            spec.weight,
            factor,
            amount,
            spec.capacity or {},
            self.metadata.uid,
        )

"""Spare room that is kept for pods that have yet to come."""

from models.specs import Named, PodSpec, Resources

MOST_UNITS = 10_000  # in all the buffers of a cluster


class PodTemplate(Named, frozen=True):
    shape: PodSpec


class CapacityBuffer(Named, frozen=True):
    source: str  # "Kind/name" of the object in its namespace whose pod gives a unit its shape
    replicas: int | None = None
    percentage: int | None = None  # of the source's replicas
    limits: Resources = {}
    uid: str = ""

    @property
    def source_key(self) -> tuple[str, str]:
        kind, _, name = self.source.partition("/")
        return kind, f"{self.name.partition('/')[0]}/{name}"


class Headroom(Named, frozen=True):
    """Where the room of the CapacityBuffer of this name is. It counts in no node's load."""

    unit: PodSpec
    units: int
    nodes: dict[str, int] = {}  # units on each
    packing: bool = False  # the packer has yet to answer for those that are missing
    refusal: str = ""  # why no node can be bought for them

    @property
    def missing(self) -> int:
        return self.units - sum(self.nodes.values())

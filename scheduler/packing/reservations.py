"""A node class's capacity reservations, as offerings with a count."""

from collections.abc import Iterable

from msgspec.structs import replace

from models.labels import RESERVATION_ID, RESERVATION_TYPE
from models.machines import EC2NodeClass, Reservation
from models.records import InstanceType, Offering


def with_reservations(types: Iterable[InstanceType], node_class: EC2NodeClass | None) -> list[InstanceType]:
    """The types as a NodePool of this class can buy them. A reserved offering in the catalog stands."""
    found = {each.name: each for each in types}
    alike: dict[tuple[str, str], list[Reservation]] = {}
    for each in node_class.reservations if node_class else ():
        alike.setdefault((each.instance_type, each.zone), []).append(each)
    for (name, zone), reservations in alike.items():
        if (listed := found.get(name)) and not any(
            each.capacity_type == "reserved" and each.zone in (zone, None) for each in listed.offerings
        ):
            found[name] = replace(listed, offerings=(*listed.offerings, _offering(reservations)))
    return list(found.values())


def _offering(alike: list[Reservation]) -> Offering:
    """A node of it adds nothing to the bill. Among several reservations, the provider chooses."""
    values = {RESERVATION_ID: {each.id for each in alike}, RESERVATION_TYPE: {each.type for each in alike}}
    labels = {key: own.pop() for key, own in values.items() if len(own) == 1}
    return Offering(0.0, alike[0].zone, "reserved", sum(each.count for each in alike), labels)

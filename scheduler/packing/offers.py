"""The nodes that each NodePool could launch."""

from collections.abc import Iterable, Iterator, Mapping, Set
from itertools import islice, product
from typing import NamedTuple

from models.labels import (
    ALIASES,
    ANY_VALUE,
    CAPACITY_TYPE,
    DRIVER_ZONES,
    HOSTNAME,
    INSTANCE_TYPE,
    NODE_POOL,
    OS,
    REGION,
    ZONE,
    ZONE_ID,
    aliases,
    karpenter_labels,
)
from models.machines import EC2NodeClass
from models.overlays import NodeOverlay, overlaid_price
from models.records import InstanceType, NodePool, Offering
from models.specs import Labels, Requirement, Resources
from scheduler.packing.reservations import with_reservations
from scheduler.state.selectors import admits, matches, well_formed

# Labels that describe a machine. A NodePool can choose among them, but cannot make one up.
_MACHINE_DOMAINS = ("kubernetes.io", "k8s.io", "karpenter.sh", "karpenter.k8s.aws", "karpenter.azure.com")
_USER_DOMAINS = ("node-restriction.kubernetes.io", "node-role.kubernetes.io")
_MOST_LABEL_CHOICES = 64

Asked = Mapping[str, list[str]]  # the values that pending pods select, for the labels that pools leave open


class Offer(NamedTuple):
    """One thing that can be bought."""

    price: float  # per hour, nodeFee included
    type: InstanceType
    pool: NodePool
    capacity_type: str
    zone: str | None
    chosen: Labels  # the values taken for the pool's own labels, where it allows several
    labels: Labels  # all but the hostname

    @property
    def capacity(self) -> Resources:
        return self.type.allocatable | self.type.capacity

    @property
    def setting(self) -> tuple[object, ...]:
        """Offers with the same setting differ in their instance type alone."""
        return self.pool.name, self.capacity_type, self.zone, *sorted(self.chosen.items())


def _describes_machine(key: str) -> bool:
    domain = key.rpartition("/")[0]
    in_domains = any(domain == each or domain.endswith(f".{each}") for each in _MACHINE_DOMAINS)
    return in_domains and key != REGION and not domain.endswith(_USER_DOMAINS)


def _named_values(pool: NodePool, key: str) -> list[str]:
    """The values that the pool lists for a key and does not rule out again."""
    rules = [each for each in pool_rules(pool) if ALIASES.get(each.key, each.key) == key]
    listed = {value for each in rules if each.operator == "In" for value in each.values}
    return sorted(value for value in listed if all(admits(each, value) for each in rules))


def own_keys(pool: NodePool, catalog_keys: Set[str]) -> list[str]:
    """A requirement on a label that no instance type has gives the node that label."""
    required = {each.key for each in pool.requirements if each.operator != "DoesNotExist"}
    given = {*pool.labels, *ALIASES, *karpenter_labels(pool.node_class)}
    return sorted(key for key in required - catalog_keys - given if not _describes_machine(key))


def _own_values(pool: NodePool, key: str, asked: Asked) -> list[str | None]:
    """Those that the pool lists or, if it lists none, those that pods ask for and one more for the rest."""
    rules = tuple(each for each in pool.requirements if each.key == key)
    if any(each.operator == "In" for each in rules):
        return [*_named_values(pool, key)]
    near = (
        str(int(each.values[0]) + step)
        for each in rules
        if well_formed(each) and each.operator[0] in "GL"
        for step in (0, 1, -1)
    )
    allowed = (value for value in (None, *near, ANY_VALUE) if all(admits(each, value) for each in rules))
    return [*islice(allowed, 1), *(value for value in asked.get(key, ()) if matches(rules, {key: value}))]


def _label_choices(pool: NodePool, catalog_keys: Set[str], asked: Asked) -> list[Labels]:
    keys = own_keys(pool, catalog_keys)
    choices = islice(
        product(*(dict.fromkeys(_own_values(pool, key, asked)) for key in keys)), _MOST_LABEL_CHOICES
    )
    return [
        {key: value for key, value in zip(keys, values, strict=True) if value is not None}
        for values in choices
    ]


def cut_short(pools: Iterable[NodePool], types: Iterable[InstanceType], asked: Asked) -> set[str]:
    """The keys of which pods ask for more values than some pool gives at once."""
    known = {key for each in types for key in each.labels}
    return {
        key
        for pool in pools
        if len(_label_choices(pool, known, asked)) == _MOST_LABEL_CHOICES
        for key in own_keys(pool, known)
        if key in asked
    }


def offering_for(instance_type: InstanceType, zone: str | None, capacity_type: str) -> Offering | None:
    """The one that names the zone goes before the one for every zone."""
    fitting = [
        each
        for each in instance_type.offerings
        if each.capacity_type == capacity_type and (each.zone in (zone, None) or not zone)
    ]
    return min(fitting, key=lambda each: (each.zone != zone, each.price), default=None)


def catalog_price(
    instance_type: InstanceType | None, labels: Labels, overlays: Iterable[NodeOverlay] = ()
) -> float | None:
    """What the catalog and the overlays, by precedence, ask for a node with these labels."""
    zone, capacity_type = labels.get(ZONE), labels.get(CAPACITY_TYPE, "on-demand")
    if not (instance_type and (offering := offering_for(instance_type, zone, capacity_type))):
        return None
    return overlaid_price(
        offering.price, {OS: "linux", CAPACITY_TYPE: capacity_type} | instance_type.labels | labels, overlays
    )


def pool_rules(pool: NodePool) -> list[Requirement]:
    """Template labels act as requirements with one value."""
    return [*pool.requirements, *(Requirement(key, "In", (value,)) for key, value in pool.labels.items())]


def candidates(
    pool: NodePool,
    types: Iterable[InstanceType],
    node_fee: float,
    asked: Asked,
    node_class: EC2NodeClass | None,
) -> Iterator[Offer]:
    """What the pool would launch if it had no requirements to meet."""
    types, subnets = with_reservations(types, node_class), node_class.zones if node_class else {}
    known = {key for each in types for key in each.labels} | ({ZONE_ID} if any(subnets.values()) else set())
    choices = _label_choices(pool, known, asked)
    zones: list[str | None] = [*(_named_values(pool, ZONE) or sorted(subnets))] or [None]
    from_pool = {OS: "linux"} | pool.labels | karpenter_labels(pool.node_class)
    for each in types:
        base = from_pool | each.labels | {INSTANCE_TYPE: each.name, NODE_POOL: pool.name}
        base.pop(HOSTNAME, None)
        type_zone = next(filter(None, map(each.labels.get, (ZONE, *DRIVER_ZONES))), None)
        # An offering that names its zone goes before one for every zone, and is not undercut by it.
        seen = set()
        for offering in sorted(each.offerings, key=lambda offering: (offering.zone is None, offering.price)):
            own_zone = offering.zone or type_zone
            price = round(offering.price + node_fee, 9)
            for zone in [own_zone] if own_zone else zones:
                if (zone, offering.capacity_type) not in seen and (not subnets or zone in subnets):
                    seen.add((zone, offering.capacity_type))
                    labels = base | {CAPACITY_TYPE: offering.capacity_type} | ({ZONE: zone} if zone else {})
                    labels |= offering.labels
                    if zone and subnets.get(zone):
                        labels[ZONE_ID] = subnets[zone]
                    for chosen in choices:
                        own = labels | chosen
                        own |= aliases(own)
                        yield Offer(price, each, pool, offering.capacity_type, zone, chosen, own)


def offers(
    pools: Iterable[NodePool],
    types: Iterable[InstanceType],
    node_fee: float,
    asked: Asked,
    classes: Mapping[str, EC2NodeClass],
) -> list[Offer]:
    """Cheapest first. The node classes are by NodePool."""
    types, found = list(types), []
    for pool in pools:
        rules = tuple(pool_rules(pool))
        possible = candidates(pool, types, node_fee, asked, classes.get(pool.name))
        found += [offer for offer in possible if matches(rules, offer.labels)]
    return cheapest_first(found)


def cheapest_first(found: Iterable[Offer]) -> list[Offer]:
    return sorted(
        found,
        key=lambda each: (
            each.price,
            each.type.name,
            each.pool.name,
            each.capacity_type,
            each.zone or "",
            *each.chosen.values(),
        ),
    )

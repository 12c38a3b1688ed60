"""How the requests of containers add up to that of their pod."""

from collections.abc import Iterable

from models.specs import MAX_AMOUNT, Metered, Resources, Thousandths

# What a container that states no request counts as, for scoring only: 100m and 200Mi.
_SCORING_DEFAULTS = {"cpu": 100, "memory": 200 * 2**20 * 1000}

Inits = list[tuple[bool, Thousandths]]  # in order, each with whether it is a sidecar


def in_units(amounts: Thousandths) -> Resources:
    """Millicores for CPU, and whole units, rounded up, for the rest. Raises ValueError."""
    units = {name: amount if name == "cpu" else -(-amount // 1000) for name, amount in amounts.items()}
    if units and max(units.values()) > MAX_AMOUNT:
        raise ValueError(f"the total of {max(units, key=units.__getitem__)} is too large")
    return units


def summed(lists: Iterable[Thousandths]) -> Thousandths:
    total: Thousandths = {}
    for amounts in lists:
        for name, amount in amounts.items():
            total[name] = total.get(name, 0) + amount
    return total


def largest(lists: Iterable[Thousandths]) -> Thousandths:
    most: Thousandths = {}
    for amounts in lists:
        for name, amount in amounts.items():
            most[name] = max(most.get(name, 0), amount)
    return most


def at_peak(apps: list[Thousandths], inits: Inits) -> Thousandths:
    if not inits:
        return apps[0] if len(apps) == 1 else summed(apps)
    sidecars: Thousandths = {}
    peaks = []
    for is_sidecar, amounts in inits:
        if is_sidecar:
            sidecars = summed([sidecars, amounts])
        else:
            peaks.append(summed([sidecars, amounts]))
    return largest([summed([sidecars, *apps]), *peaks])


def pod_size(
    apps: list[Thousandths], inits: Inits, pod_level: Thousandths, overhead: Thousandths
) -> tuple[Resources, int, int]:
    """A PodSpec's requests, and its CPU and memory for scoring. Raises ValueError."""
    exact = scoring = at_peak(apps, inits)
    if inits or len(apps) != 1 or not exact.keys() >= _SCORING_DEFAULTS.keys():
        scoring = at_peak(
            [_SCORING_DEFAULTS | amounts for amounts in apps],
            [(is_sidecar, _SCORING_DEFAULTS | amounts) for is_sidecar, amounts in inits],
        )
    if pod_level:
        exact, scoring = exact | pod_level, scoring | pod_level
    if overhead:
        exact, scoring = summed([exact, overhead]), summed([scoring, overhead])
    requests = in_units(exact)
    scored = requests if scoring == exact else in_units(scoring)
    stated = {name: requests[name] for name in sorted(requests) if requests[name]}
    return stated, scored.get("cpu", 0), scored.get("memory", 0)


def metered(
    requests: Resources, limits: Thousandths, overhead: Thousandths, *, deadline: bool
) -> Metered | None:
    """From the pod's summed limits. Overhead adds only to a limit that there is."""
    total = {
        name: min(limits[name] + overhead.get(name, 0), MAX_AMOUNT * (1 if name == "cpu" else 1000))
        for name in ("cpu", "ephemeral-storage", "memory")
        if limits.get(name)
    }
    added = in_units(overhead)
    only_overhead = bool(added) and all(
        requests.get(name, 0) == added.get(name, 0) for name in ("cpu", "memory")
    )
    return Metered(in_units(total), deadline, only_overhead) if total or deadline or only_overhead else None

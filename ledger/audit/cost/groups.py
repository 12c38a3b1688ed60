"""Which line of the spend a charge goes to."""

import re
from collections.abc import Callable, Iterator, Sequence

from ledger.audit.cost.period import Period
from ledger.audit.cost.shares import Payer, Stint, Tenancy
from models.spend import LineKind

Names = tuple[str | None, ...]  # one for each grouping
Line = tuple[LineKind, Names]

_LABEL = re.compile(r"label\s*[:=]\s*([A-Za-z0-9][\w./-]*)", re.ASCII | re.IGNORECASE)
_MOST_GROUPINGS = 32
# A ReplicaSet's name is its owner's and the value of one of these labels.
_HASHED = {"pod-template-hash": "Deployment", "rollouts-pod-template-hash": "Rollout"}
_OF_CRON_JOB = re.compile(r"Job/(.+)-[0-9]{8}")


def _workload(tenancy: Tenancy) -> str | None:
    """So that a rollout or a night's run does not begin a new line."""
    spec, owner = tenancy.spec, tenancy.spec.controller
    stem, _, last = owner.rpartition("-")
    if run := _OF_CRON_JOB.fullmatch(owner):
        owner = f"CronJob/{run[1]}"
    elif owner.startswith("ReplicaSet/"):
        kind = next((kind for label, kind in _HASHED.items() if spec.labels.get(label) == last), None)
        owner = f"{kind}/{stem.partition('/')[2]}" if kind else owner
    return f"{spec.namespace}/{owner}" if owner else None


_OF_NODES = ("day", "cluster", "node", "node_pool", "instance_type", "zone", "capacity_type")
_OF_PODS: dict[str, Callable[[Tenancy], str | None]] = {
    "namespace": lambda tenancy: tenancy.spec.namespace,
    "workload": _workload,
    "sandbox": lambda tenancy: tenancy.sandbox,
    "submitter": lambda tenancy: tenancy.submitter,
}
GROUPINGS = f"{', '.join((*_OF_NODES, *_OF_PODS))} or label:KEY"
_SPELLINGS = {name.replace("_", ""): name for name in (*_OF_NODES, *_OF_PODS)}


def parse_groupings(text: str) -> tuple[str, ...]:
    """From a list with commas. Raises ValueError."""
    found: dict[str, None] = {}
    for part in text.split(","):
        if label := _LABEL.fullmatch(part.strip()):
            found[f"label:{label[1]}"] = None
        elif name := _SPELLINGS.get(re.sub(r"[\s_-]", "", part).lower()):
            found[name] = None
        else:
            raise ValueError(f"expected {GROUPINGS}, or several with commas between, but got {part!r}")
    if len(found) > _MOST_GROUPINGS:
        raise ValueError(f"takes at most {_MOST_GROUPINGS} groupings")
    return tuple(found)


class Grouping:
    def __init__(self, by: Sequence[str]) -> None:
        self.by = by
        self.of_nodes_alone = all(each in _OF_NODES for each in by)
        self._of_pods = [
            (index, _OF_PODS.get(each) or _label(each.removeprefix("label:")))
            for index, each in enumerate(by)
            if each not in _OF_NODES
        ]
        self.nameless: Names = (None,) * len(by)

    def cut(self, stints: Sequence[Stint], period: Period, cluster: str, node: str) -> Iterator[Stint]:
        """The stints, ending at each midnight if need be, with the names that their node and day give."""
        for stint in stints:
            known = stint._asdict() | {"cluster": cluster, "node": node}
            days = period.days(stint.start, stint.end) if "day" in self.by else [("", stint.start, stint.end)]
            for day, start, end in days:
                known["day"] = day
                yield stint._replace(start=start, end=end, names=tuple(map(known.get, self.by)))

    def line(self, stint: Stint, payer: Payer) -> Line:
        if not isinstance(payer, Tenancy) or payer.is_daemon:
            # Where lines have a `node_cost`, that tells these apart by node.
            names = self.nameless if self.of_nodes_alone else stint.names
            return ("idle" if payer == "idle" else "daemonsets"), names
        found = list(stint.names)
        for index, name_of in self._of_pods:
            found[index] = name_of(payer)
        return line_of(tuple(found))


def line_of(names: Names) -> Line:
    return ("ungrouped" if None in names else "group"), names


def _label(key: str) -> Callable[[Tenancy], str | None]:
    return lambda tenancy: tenancy.labels.get(key)

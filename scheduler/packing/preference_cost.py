"""Spends up to `preferenceCost` on soft rules, by solving again with some of them made hard."""

import math
from collections import Counter
from collections.abc import Callable

from msgspec.structs import replace

from models.batches import Proposal
from models.specs import PodSpec
from scheduler.packing.fitting import Fitting
from scheduler.packing.options import mix_of
from scheduler.packing.soft_rules import Crowding, SoftRule, held_to
from scheduler.state.classes import PodClass

# Solves with other specs for these classes. Gives the plan and its price, unless some pod fares worse.
Solver = Callable[[dict[PodClass, PodSpec]], tuple[Proposal, float] | None]

# A larger batch is solved again only if its pods are of few shapes.
MOST_HARDENED = 2000
_WORK, _WORK_PER_CLASS, _MOST_SOLVES = 10_000, 50, 10
_IMPOSSIBLE = "the NodePools of the same weight have no nodes that meet it, within their limits"
_CONFLICTING = "it would break other soft rules"
_UNTRIED = "the search ended before its turn, which a higher packEffort may change"


def pay_for_soft_rules(fitting: Fitting, plan: Proposal, price: float, solve: Solver) -> Proposal:
    """Rules are tried all at once, then in smaller groups, and a rule alone in looser forms."""
    mix = mix_of((name for node in plan.nodes for name in node.pods), fitting.state)
    crowding = Crowding(fitting, mix)
    if not crowding.owners:
        return plan
    if fitting.state.settings.packer != "cost":
        unmet = (rule for rule, excess in crowding.of(plan.nodes).items() if excess)
        return replace(plan, unmet={rule.name: "the classic packer pays for no preference" for rule in unmet})
    search = _Search(fitting, crowding, mix, plan, price)
    work = mix.total() + _WORK_PER_CLASS * len(mix)
    solves = int(fitting.state.settings.pack_effort * min(_WORK / work, _MOST_SOLVES))
    search.run(solve, max(solves, 2) if solves or mix.total() <= MOST_HARDENED else 0)
    return replace(
        plan,
        nodes=search.nodes,
        preference_cost=max(0.0, round(search.price - price, 9)),
        unmet={rule.name: search.reasons.get(rule, _UNTRIED) for rule in search.unmet()},
    )


def _rank(excess: dict[SoftRule, int]) -> tuple[int, int]:
    """Losing a zone is worse than losing a node."""
    by_host = sum(amount for rule, amount in excess.items() if rule.is_by_host)
    return sum(excess.values()) - by_host, by_host


class _Search:
    def __init__(
        self, fitting: Fitting, crowding: Crowding, mix: Counter[PodClass], plan: Proposal, price: float
    ) -> None:
        self._fitting, self._crowding, self._mix = fitting, crowding, mix
        self._cheapest, self._share = price, fitting.state.settings.preference_cost
        self._ceiling = price * (1 + self._share) + 1e-9
        self._excess = crowding.of(plan.nodes)
        self._held: dict[SoftRule, int] = {}
        self._skews: dict[SoftRule, list[int]] = {}  # those yet to be tried, the tightest first
        self.nodes, self.price = plan.nodes, price
        self.reasons: dict[SoftRule, str] = {}

    def unmet(self) -> list[SoftRule]:
        return sorted((rule for rule, excess in self._excess.items() if excess), key=lambda r: r.is_by_host)

    def run(self, solve: Solver, solves: int) -> None:
        groups: list[list[SoftRule]] = []
        # A first try at several rules also holds those met by chance, or each might need a solve later.
        met = [rule for rule, excess in self._excess.items() if not excess]
        lucky = {rule: rule.max_skew for rule in met if rule.max_skew in self._plausible_skews(rule)}
        while True:
            # Meeting one rule may upset another that had been met by chance.
            if fresh := [rule for rule in self.unmet() if rule not in self._skews]:
                self._skews |= {rule: self._plausible_skews(rule) for rule in fresh}
                groups.append(fresh)
            if not (groups and solves):
                return
            if not (group := [rule for rule in groups.pop() if self._excess[rule] and self._skews[rule]]):
                continue
            solves -= 1
            objection, lucky = self._try(group, lucky if len(group) > 1 else {}, solve), {}
            if objection is None:
                self.reasons = dict.fromkeys(group, _IMPOSSIBLE) | self.reasons
            elif len(group) > 1:
                middle = sum(not rule.is_by_host for rule in group) % len(group) or len(group) // 2
                groups += [group[middle:], group[:middle]]
            else:
                self.reasons.setdefault(group[0], objection)
                del self._skews[group[0]][0]
                groups.append(group)

    def _try(self, group: list[SoftRule], also: dict[SoftRule, int], solve: Solver) -> str | None:
        """Take the plan that meets these rules too, or say why not."""
        held = self._held | also | {rule: self._skews[rule][0] for rule in group}
        owners = dict.fromkeys(pod for rule in held for pod in self._crowding.owners[rule])
        if (solved := solve({pod: held_to(pod, held) for pod in owners})) is None:
            return _IMPOSSIBLE
        plan, price = solved
        if price > self._ceiling:
            return self._too_dear(price, "")
        if _rank(excess := self._crowding.of(plan.nodes)) >= _rank(self._excess):
            return _CONFLICTING
        self.nodes, self.price, self._held, self._excess = plan.nodes, price, held, excess
        return None

    def _too_dear(self, price: float, qualifier: str) -> str:
        return (
            f"meeting it would add {qualifier}{round(price - self._cheapest, 6):g} an hour to "
            f"{self._cheapest:g}, and preferenceCost allows {100 * self._share:g}%"
        )

    def _plausible_skews(self, rule: SoftRule) -> list[int]:
        """The rule's own and looser ones, less those that need too many nodes or domains."""
        fitting, owners = self._fitting, self._crowding.owners[rule]
        counted = rule.counted(self._crowding.context)
        members = [pod for pod in owners if pod in counted]
        count = sum(self._mix[pod] for pod in members)
        # Anti-affinity among like pods loosens to a spread, unless that would displace the profile's own.
        may_spread = bool(rule.max_skew) or (
            len(members) == len(owners)
            and all(pod.spec.spreads or not fitting.profile.of(pod).spreads_by_default for pod in owners)
        )
        if not rule.is_by_host:
            if not (domains := len(self._crowding.offered(rule))):
                self.reasons[rule] = "no node that can be bought has that label"
                return []
            if rule.max_skew or not may_spread:
                return [rule.max_skew]
            if count <= domains:
                return [0, 1]
            self.reasons[rule] = f"its pods outnumber the {domains} values of that label that are on offer"
            return [1]
        skews, half = [rule.max_skew], math.ceil(count / 2)
        while may_spread and (most := max(skews[-1], 1)) < half:
            skews.append(min(2 * most, half))
        prices = fitting.market.prices
        least = min((prices[fitting.holding({pod: 1})].min() for pod in members), default=0.0)
        floors = {skew: float(least * math.ceil(count / max(skew, 1))) for skew in skews}
        if floors[rule.max_skew] > self._ceiling:
            self.reasons[rule] = self._too_dear(floors[rule.max_skew], "at least ")
        return [skew for skew in skews if floors[skew] <= self._ceiling]

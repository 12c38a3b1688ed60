"""What the members of a gang that cannot start are told."""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from models.gangs import INCOMPLETE, OVER_QUOTA, title
from models.records import Pod, Waiting
from scheduler.controllers.gangs.members import Members
from scheduler.framework.cycle import Cycle
from scheduler.state import ClusterState

# A larger gang's members are not all written again whenever a number in their message changes.
_MOST_RETOLD = 100
_POOL_LIMIT = re.compile(r"NodePool (\S+) limits ")

Verdicts = dict[str, Waiting]  # by spec


def shortfall(gang: Members, seated: list[Pod], cause: str = "") -> str:
    """`cause` is why no node can be bought for the rest, if the packer has said."""
    where = f" in one {gang.rule.same}" if gang.rule.same else ""
    if pools := sorted(set(_POOL_LIMIT.findall(cause))):
        where += " under " + " and ".join(f"NodePool {pool}'s limit" for pool in pools)
    elif "maxHourlyCost is" in cause:
        where += " under maxHourlyCost"
    if lacking := gang.lacks(seated):
        is_running = any(pod.bound or pod.ready for pod in gang.placed)
        plight = "runs below its minimum" if is_running else "cannot start"
        text = f"{plight}: {gang.minimum - lacking} of {gang.minimum} fit{where}"
    else:
        text = f"has its minimum of {gang.minimum}, and no more fit{where}"
    return f"Its gang, {title(gang.name)}, {text}. {cause}".rstrip()


def postponement(gang: Members) -> str:
    return f"Its gang, {title(gang.name)}, preempts for it once the nodes bought for other members are ready."


def tell_obstacle(state: ClusterState, gang: Members, pods: list[Pod], obstacle: str) -> None:
    is_quota = gang.is_held_by_quota or pods is gang.over_quota
    reasons = {INCOMPLETE: 1, OVER_QUOTA: 1} if is_quota else {INCOMPLETE: 1}
    waiting = Waiting(f"0/{state.table.size} nodes are available: {obstacle}.", reasons, gang=gang.name)
    for pod in pods:
        told = pod.waiting if pod.waiting and pod.waiting.reasons == reasons else None
        if not told or (len(pods) <= _MOST_RETOLD and told.verdict != waiting.verdict):
            state.put("pod.waiting", replace(pod, waiting=waiting), pod.request)


def _verdict(pod: Pod, verdicts: Verdicts, gang: Members, refusal: str) -> Waiting:
    """A member that would fit is told what stops the first that would not."""
    own = verdicts.get(pod.spec) or next(iter(verdicts.values()), Waiting("No domain has room for it."))
    return replace(
        own, gang=gang.name, refusal=refusal, preemption=pod.waiting.preemption if pod.waiting else ""
    )


def tell(state: ClusterState, gang: Members, verdicts: Verdicts, refusal: str) -> None:
    """For a gang that does not go to the packer."""
    for pod in gang.pending:
        told = pod.waiting
        if len(gang.pending) <= _MOST_RETOLD or not (told and told.gang and told.refusal) or told.packing:
            state.put(
                "pod.waiting", replace(pod, waiting=_verdict(pod, verdicts, gang, refusal)), pod.request
            )


def ask_packer(cycle: Cycle, gang: Members, verdicts: Verdicts) -> None:
    """One member that waits for the packer is enough, so the others keep the last answer meanwhile."""
    state = cycle.state
    for place, pod in enumerate(gang.pending):
        told = pod.waiting if pod.waiting and pod.waiting.gang == gang.name else None
        if told and (told.packing or (told.refusal and place)):
            continue
        waiting = replace(_verdict(pod, verdicts, gang, told.refusal if told else ""), packing=True)
        state.put("pod.waiting", replace(pod, waiting=waiting), pod.request)
        counters = state.counters
        state.counters = replace(
            counters, pack_opened=counters.pack_opened or cycle.now, pack_joined=cycle.now
        )


def refuse(state: ClusterState, pods: Iterable[Pod], refusal: str) -> None:
    for pod in pods:
        if pod.waiting and pod.waiting.gang:
            waiting = replace(pod.waiting, packing=False, refusal=refusal)
            state.put("pod.refused", replace(pod, waiting=waiting), pod.request)

"""What each pod of a pool is doing. The states follow the roles in scheduler/state/sandbox_index.py."""

from typing import Any, get_args

from sqlalchemy import select

from ledger.audit.paging import View
from ledger.audit.sandboxes import read_pool
from models.overview import PodsInState, PodState, PoolPod, PoolPods
from models.tables import allocations, objects, pods, specs

PODS_PER_STATE = 100


def read_pool_pods(view: View, name: str) -> PoolPods:
    pool = read_pool(view, name)
    members = select(*pods.c["name", "node", "phase", "spec", "rest"]).where(pods.c.pool == name)
    rows = view.connection.execute(members.where(view.holds(pods)).order_by(pods.c.name)).all()
    held = select(*allocations.c["pod", "sandbox"]).where(view.holds(allocations))
    holders = dict(view.lookup(held, allocations.c.pod, {row.name for row in rows}))
    ending = select(specs.c.digest, specs.c.spec["terminating"].as_boolean())
    terminating = dict(view.lookup(ending, specs.c.digest, {row.spec for row in rows}))
    settings = select(objects.c.rest).where(view.holds(objects), objects.c.kind == "Cluster")
    must_report = (view.connection.scalar(settings) or {}).get("readiness") == "Reported"

    def state_of(pod: Any) -> PodState:
        if terminating[pod.spec]:
            return "leaving"
        if pod.name in holders:
            return "held"
        if pod.phase or pod.rest.get("evict") or pod.rest.get("evicting"):
            return "leaving"
        if pod.rest.get("recycling") is not None:
            return "recycling"
        if pod.node is None:
            return "waiting"
        return "starting" if must_report and not pod.rest.get("ready") else "warm"

    states = {state: PodsInState(state=state, count=0, pods=[]) for state in get_args(PodState)}
    for row in rows:
        alike = states[state_of(row)]
        alike["count"] += 1
        if alike["count"] <= PODS_PER_STATE:
            alike["pods"].append(PoolPod(name=row.name, node=row.node, holder=holders.get(row.name)))
    return PoolPods(
        revision=view.revision, pool=pool, states=[each for each in states.values() if each["count"]]
    )

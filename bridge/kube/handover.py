"""What Karpenter may still do on a NodePool, and the patches that stop it and let it again."""

import json
import re
from contextlib import suppress
from typing import NamedTuple

from bridge.kube.kinds import Object
from models.kinds import OUR_VERSION
from models.labels import ADOPT, HANDOVER

POOL_HASH = "karpenter.sh/nodepool-hash"
_ZERO = re.compile(r"0+(\.0*)?[A-Za-z%]*")


class Handover(NamedTuple):
    policy: Object
    patch: Object
    way_back: Object


def may_buy(pool: Object) -> bool:
    limits = pool["spec"].get("limits") or {}
    return not any(_ZERO.fullmatch(str(limits.get(name))) for name in ("cpu", "memory", "nodes"))


def may_disrupt(pool: Object) -> bool:
    budgets = (pool["spec"].get("disruption") or {}).get("budgets") or ()
    lasting = (each for each in budgets if not each.get("schedule") and not each.get("reasons"))
    return not any(_ZERO.fullmatch(str(each.get("nodes"))) for each in lasting)


def _settings(pool: Object) -> Object:
    """With Karpenter's defaults."""
    spec = pool["spec"]
    return {
        "limits": spec.get("limits") or {},
        "budgets": (spec.get("disruption") or {}).get("budgets", [{"nodes": "10%"}]),
        "expireAfter": spec["template"]["spec"].get("expireAfter", "720h"),
    }


def clashes(pool: Object) -> list[str]:
    """The settings under which Karpenter acts on the pool. None, once it is handed over."""
    expiry = _settings(pool)["expireAfter"]
    found = {
        "spec.limits lets Karpenter buy nodes of its own": may_buy(pool),
        "spec.disruption.budgets lets it remove nodes with no regard to Podstow's rules": may_disrupt(pool),
        f"spec.template.spec.expireAfter lets it drain a node after {expiry}": expiry != "Never",
    }
    return [words for words, holds in found.items() if holds]


def before_handover(pool: Object) -> Object:
    """The settings and hash that the patch noted, if it has been applied."""
    with suppress(ValueError):
        noted = json.loads((pool["metadata"].get("annotations") or {}).get(HANDOVER, ""))
        if isinstance(noted, dict) and noted.keys() == {"limits", "budgets", "expireAfter", "hash"}:
            return noted
    return {}


def _patch(annotations: Object, limits: Object | None, budgets: list[Object], expiry: str) -> Object:
    spec = {
        "limits": limits,
        "disruption": {"budgets": budgets},
        "template": {"spec": {"expireAfter": expiry}},
    }
    return {"metadata": {"annotations": annotations}, "spec": spec}


def hand_over(pool: Object, adopter: str | None) -> Handover:
    """`adopter` is the ledger cluster that is to take the pool's running nodes."""
    metadata = pool["metadata"]
    was: Object = _settings(pool) | {"hash": (metadata.get("annotations") or {}).get(POOL_HASH)}
    if (noted := before_handover(pool)) and len(clashes(pool)) < 3:
        was = noted
    limits, budgets, expiry = was["limits"], was["budgets"], was["expireAfter"]
    policy = {
        "apiVersion": OUR_VERSION,
        "kind": "NodePoolPolicy",
        "metadata": {"name": metadata["name"]},
        "spec": {"limits": limits, "expireAfter": expiry, "disruption": {"budgets": budgets}},
    }
    marks = {HANDOVER: json.dumps(was, separators=(",", ":"))} | ({ADOPT: adopter} if adopter else {})
    # Karpenter would restore its hash too, but until then every older claim would seem to have drifted.
    unmarked = {HANDOVER: None, ADOPT: None} | ({POOL_HASH: was["hash"]} if was["hash"] else {})
    return Handover(
        policy,
        _patch(marks, {"cpu": "0"}, [{"nodes": "0"}], "Never"),
        _patch(unmarked, {"cpu": None} | limits if limits else None, budgets, expiry),
    )

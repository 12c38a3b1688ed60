"""The placement rules once more, a pod and a node at a time, with no arrays, classes or caches.

A cluster here is a list of Node records, and a list of (PodSpec, Node) for the pods that are placed.
"""

import math
from collections import Counter

from models.specs import Requirement, Spread, Taint
from scheduler.state.selectors import matches, tolerates, well_formed
from tests.builders import HOST, ZONE

MIB = 2**20
SPREAD = "node(s) didn't match pod topology spread constraints"


def meets(term, node):
    usable = (term.labels or term.fields) and all(map(well_formed, term.labels))
    return usable and matches(term.labels, node.labels) and matches(term.fields, {"metadata.name": node.name})


def wants(pod, node):
    terms = pod.node_terms
    return matches(pod.node_selector, node.labels) and (terms is None or any(meets(t, node) for t in terms))


def untolerated(pod, node, *effects):
    return [each for each in node.taints if each.effect in effects and not tolerates(pod.tolerations, each)]


def selects(term, owner, other):
    if term.namespaces or term.namespace_selector is not None:
        named = {"kubernetes.io/metadata.name": other.namespace}
        in_scope = other.namespace in term.namespaces or matches(term.namespace_selector, named)
    else:
        in_scope = other.namespace == owner.namespace
    return in_scope and matches(term.selector, other.labels)


def same_domain(key, one, other):
    return key in one.labels and one.labels[key] == other.labels.get(key)


def members(group, node, placed):
    return sum(at is node and bool(other.groups) and group in other.groups.member for other, at in placed)


def spread_selector(rule, pod):
    extra = tuple(
        Requirement(key, "In", (pod.labels[key],)) for key in rule.match_label_keys if key in pod.labels
    )
    return None if rule.selector is None else rule.selector + extra


def siblings(selector, pod, node, placed):
    return sum(
        at is node
        and other.namespace == pod.namespace
        and not other.terminating
        and matches(selector or None, other.labels)
        for other, at in placed
    )


def domain_counts(rule, keys, pod, nodes, placed):
    counts = Counter()
    for node in nodes:
        if (
            all(key in node.labels for key in keys)
            and (not rule.honor_affinity or wants(pod, node))
            and not (rule.honor_taints and untolerated(pod, node, "NoSchedule", "NoExecute"))
        ):
            counts[node.labels.get(rule.key)] += siblings(spread_selector(rule, pod), pod, node, placed)
    return counts


def shortfalls(pod, node, placed):
    used = Counter(node.purchase.daemon_requests if node.purchase else {})
    for other, at in placed:
        if at is node:
            used.update(other.requests | {"pods": 1})
    return [
        "Too many pods" if name == "pods" else f"Insufficient {name}"
        for name, amount in [("pods", 1), *sorted(pod.requests.items())]
        if used[name] + amount > node.allocatable.get(name, 0)
    ]


def spread_refusal(pod, node, nodes, placed):
    hard = [rule for rule in pod.spreads if rule.hard]
    for rule in hard:
        if rule.key not in node.labels:
            return f"{SPREAD} (missing required label)"
        counts = domain_counts(rule, [each.key for each in hard], pod, nodes, placed)
        least = min(counts.values()) if len(counts) >= rule.min_domains else 0
        if (
            counts[node.labels[rule.key]] + matches(spread_selector(rule, pod), pod.labels) - least
            > rule.max_skew
        ):
            return SPREAD
    return None


def affinity_refusal(pod, node, placed):
    company = [at for other, at in placed if all(selects(term, pod, other) for term in pod.affinity)]
    keys = [term.key for term in pod.affinity]
    first = all(selects(term, pod, pod) for term in pod.affinity) and not any(
        k in at.labels for at in company for k in keys
    )
    for key in keys:
        if key not in node.labels or not (first or any(same_domain(key, node, at) for at in company)):
            return "node(s) didn't match pod affinity rules"
    if any(
        selects(t, pod, other) and same_domain(t.key, node, at)
        for other, at in placed
        for t in pod.anti_affinity
    ):
        return "node(s) didn't match pod anti-affinity rules"
    if any(
        selects(t, other, pod) and same_domain(t.key, node, at)
        for other, at in placed
        for t in other.anti_affinity
    ):
        return "node(s) didn't satisfy existing pods anti-affinity rules"
    return None


def group_refusal(groups, node, placed):
    for name in groups.exclude:
        if members(name, node, placed):
            return f"node(s) had a member of excluded group {name}"
    for name in groups.require:
        if not members(name, node, placed):
            return f"node(s) had no member of required group {name}"
    for name in groups.member if groups.max_per_node else ():
        if members(name, node, placed) >= groups.max_per_node:
            return f"node(s) reached max-per-node of group {name}"
    return None


def reasons(pod, node, nodes, placed):
    """Why the node refuses the pod; empty if it does not."""
    if node.unschedulable and not tolerates(
        pod.tolerations, Taint("node.kubernetes.io/unschedulable", "NoSchedule")
    ):
        return ["node(s) were unschedulable"]
    if untolerated(pod, node, "NoSchedule", "NoExecute"):
        return ["node(s) had untolerated taint(s)"]
    if not wants(pod, node):
        return ["node(s) didn't match Pod's node affinity/selector"]
    taken = [port for other, at in placed if at is node for port in other.ports]
    if {port.port for port in pod.ports} & {
        port.port for port in taken + list(node.purchase.daemon_ports if node.purchase else ())
    }:
        return ["node(s) didn't have free ports for the requested pod ports"]
    if short := shortfalls(pod, node, placed):
        return short
    refusal = spread_refusal(pod, node, nodes, placed) or affinity_refusal(pod, node, placed)
    refusal = refusal or (pod.groups and group_refusal(pod.groups, node, placed))
    return [refusal] if refusal else []


def scaled(raw):
    top = max(raw.values())
    return {name: 100 * value // top if top else 0 for name, value in raw.items()}


def least_allocated(pod, node, placed):
    here = [pod, *(other for other, at in placed if at is node)]
    used = {
        "cpu": sum(each.scoring_cpu for each in here),
        "memory": sum(each.scoring_memory for each in here),
    }
    parts = [max(0, size - used[name]) * 100 // size for name in used if (size := node.allocatable.get(name))]
    return sum(parts) // len(parts) if parts else 0


def balanced(pod, node, placed):
    here = [pod, *(other for other, at in placed if at is node)]
    shares = [
        min(1, sum(each.requests.get(name, 0) for each in here) / size)
        for name in ("cpu", "memory")
        if (size := node.allocatable.get(name))
    ]
    return int((1 - (abs(shares[0] - shares[1]) / 2 if len(shares) == 2 else 0)) * 100)


def image_locality(pod, node, nodes):
    held = sum(
        int(node.images.get(i, 0) * (sum(i in n.images for n in nodes) / len(nodes))) for i in pod.images
    )
    low, high = 23 * MIB, 1000 * MIB * len(pod.images)
    return 100 * (min(max(held, low), high) - low) // (high - low)


def soft_spread(pod, feasible, nodes, placed, service_selector):
    rules = [rule for rule in pod.spreads if not rule.hard]
    keys = [rule.key for rule in rules]
    if not pod.spreads and service_selector:
        rules = [Spread(HOST, 3, False, service_selector), Spread(ZONE, 5, False, service_selector)]
    if not rules:
        return None
    scored = [node for node in feasible if all(key in node.labels for key in keys)]
    raw = {}
    for node in scored:
        cost = 0.0
        for rule in (rule for rule in rules if rule.key in node.labels):
            if rule.key == HOST:
                count, size = siblings(spread_selector(rule, pod), pod, node, placed), len(scored)
            else:
                count = domain_counts(rule, keys, pod, nodes, placed)[node.labels[rule.key]]
                size = len({each.labels.get(rule.key) for each in scored})
            cost += count * math.log(size + 2) + (rule.max_skew - 1)
        raw[node.name] = math.floor(cost + 0.5)
    low, high = min(raw.values(), default=0), max(raw.values(), default=0)
    return {
        n.name: 0 if n.name not in raw else 100 * (high + low - raw[n.name]) // high if high else 100
        for n in feasible
    }


def attraction(pod, node, placed):
    return sum(
        weight
        for other, at in placed
        for term, weight, owner, target in [
            *((term, term.weight, pod, other) for term in pod.preferred_pod_terms),
            *((term, term.weight, other, pod) for term in other.preferred_pod_terms),
            *((term, 1, other, pod) for term in other.affinity),
        ]
        if selects(term, owner, target) and same_domain(term.key, node, at)
    )


def totals(pod, feasible, nodes, placed, service_selector):
    """The default profile's total for each feasible node."""
    taints = scaled({n.name: len(untolerated(pod, n, "PreferNoSchedule")) for n in feasible})
    liked = scaled({n.name: sum(t.weight for t in pod.preferred_node_terms if meets(t, n)) for n in feasible})
    spread = soft_spread(pod, feasible, nodes, placed, service_selector) or Counter()
    pulls = {n.name: attraction(pod, n, placed) for n in feasible}
    low, high = min(pulls.values()), max(pulls.values())
    return {
        n.name: 3 * (100 - taints[n.name])
        + 2 * liked[n.name]
        + 2 * spread[n.name]
        + 2 * (int(100 * ((pulls[n.name] - low) / (high - low))) if high > low else 0)
        + least_allocated(pod, n, placed)
        + (balanced(pod, n, placed) if pod.requests.keys() & {"cpu", "memory"} else 0)
        + image_locality(pod, n, nodes)
        for n in feasible
    }


def group_score(pod, node, placed):
    if not pod.groups:
        return 0
    prefer, avoid = (
        sum(members(g, node, placed) > 0 for g in names) for names in (pod.groups.prefer, pod.groups.avoid)
    )
    return prefer - avoid

"""`podstow explain` as a page: the answer, then its grounds, then the object's own events."""

from collections.abc import Mapping

from podstow.cli.output.report import Report
from podstow.cli.output.words import amount, count, in_one_unit, moment, price, profile
from podstow.client.explanations import (
    AnyExplanation,
    Bought,
    Contender,
    Lack,
    MoveAccount,
    Nearest,
    NodeExplanation,
    Occasion,
    PodExplanation,
    PodSource,
    PoolVerdict,
    SandboxExplanation,
    Scoring,
    Step,
    Wait,
)

_ORIGINS = {
    "warm": "warm in the pool",
    "made": "made for this claim",
    "awaited": "came free meanwhile",
    "inherited": "held before we saw it",
    "unknown": "no longer known",
}


def explanation_report(explanation: AnyExplanation, all_rows: bool) -> Report:
    report = Report(all_rows)
    report.line(explanation["summary"], "bold")
    for note in explanation["notes"]:
        report.line(note, "yellow")
    report.gap()
    if decided := explanation["decided"]:
        report.fact(
            "Applied" if explanation["outcome"] in ("applied", "bound") else "Decided", _when(decided)
        )
    if deleted := explanation["deleted"]:
        report.fact("Gone", _when(deleted))
    if explanation["kind"] == "pod":
        _pod(report, explanation)
    elif explanation["kind"] == "sandbox":
        _sandbox(report, explanation)
    else:
        _node(report, explanation)
    if explanation["timeline"]:
        report.heading("Timeline" + (" (earlier events left out)" if explanation["timeline_cut"] else ""))
        report.table(
            ["Time (UTC)", ">Revision", "Event", "Submitter", "What"], explanation["timeline"], _step
        )
    return report


def _node(report: Report, node: NodeExplanation) -> None:
    if staying := node.get("staying"):  # a service of version 1 leaves it out
        until = f", until {moment(staying['until'])} UTC" if staying["until"] else ""
        report.fact("Still here", staying["message"] + until)
    _move(report, node.get("move"))
    if node["purchase"]:
        _purchase(report, node["purchase"])


def _move(report: Report, move: MoveAccount | None) -> None:
    if move:
        report.fact(
            "Move", f"{move['name']} ({move['reason']}, {move['phase']}), {count(move['pods'], 'pod')}"
        )
        for label, nodes in (("Old nodes", move["old"]), ("New nodes", move["new"])):
            listed = [f"{each['name']} ({each['instance_type']}, {price(each['price'])})" for each in nodes]
            report.fact(label, report.names(listed) if listed else "none")


def _pod(report: Report, pod: PodExplanation) -> None:
    report.fact("Requests", _amounts(pod["requests"]) or "nothing")
    _move(report, pod.get("move"))
    if resolved := pod.get("profile"):  # a service of version 1 leaves it out
        report.fact("Profile", profile(resolved))
    elif pod["scoring"] and pod["scoring"]["profile"]:
        report.fact("Profile", pod["scoring"]["profile"])
    if pod["scoring"]:
        _scoring(report, pod["scoring"])
    if pod["waiting"] and pod["outcome"] == "packed":
        report.fact("Before", pod["waiting"]["message"])
    elif pod["waiting"]:
        _wait(report, pod["waiting"])
    if pod["purchase"]:
        _purchase(report, pod["purchase"])


def _scoring(report: Report, scoring: Scoring) -> None:
    if scoring["nodes"] is not None:
        report.fact("Filters", f"{scoring['feasible']:,} of {count(scoring['nodes'], 'node')} passed")
    if scoring["removed"]:
        report.fact("Removed", ", ".join(f"{n:,} by {name}" for name, n in scoring["removed"].items()))
    if scoring["reasons"]:
        report.fact("Reasons", ", ".join(f"{n:,} {reason}" for reason, n in scoring["reasons"].items()))
    ranking, weights = scoring["ranking"], scoring["weights"]

    def row(plugin: str | None) -> list[str]:
        def points(node: Contender) -> int:
            return node["total"] if plugin is None else node["scores"][plugin]

        weight = "" if plugin is None else str(weights.get(plugin, "first"))
        return [plugin or "Total", weight, *(f"{points(node):,}" for node in ranking)]

    report.gap()
    headers = ["Score", ">Weight", *(f">{node['node']}" for node in ranking)]
    report.table(headers, [*ranking[0]["scores"], None], row)


def _wait(report: Report, wait: Wait) -> None:
    told, label, preemption = wait["message"].partition(" preemption: ")
    verdict = told.removesuffix(wait["refusal"] or "").strip() + label + preemption
    report.fact("Reasons", verdict)
    if wait["nearest"]:
        report.fact("Nearest", _nearest(wait["nearest"]))
    if wait["nearest_now"] and wait["nearest_now"] != wait["nearest"]:
        report.fact("By now", _nearest(wait["nearest_now"]))
    if wait["refusal"] or wait["packing"]:
        report.fact("Buying", wait["refusal"] or "The packer has yet to answer.")


def _lack(lack: Lack) -> str:
    short, free = in_one_unit(lack["resource"], lack["short"], max(0, lack["free"]))
    return f"{short} {lack['resource']} ({free} free)"


def _nearest(nearest: Nearest) -> str:
    lacks = " and ".join(map(_lack, nearest["lacks"]))
    room = f"lacks {lacks}" if lacks else "has room"
    rules = f", {'and' if lacks else 'but'} is ruled out: " if nearest["objections"] else ""
    return f"{nearest['node']} {room}{rules}{'; '.join(nearest['objections'])}"


def _purchase(report: Report, bought: Bought) -> None:
    setting = [f"NodePool {bought['node_pool']}", bought["zone"], bought["capacity_type"]]
    where = ", ".join(filter(None, setting))
    report.fact("Bought", f"{bought['instance_type']} at {price(bought['price'])} an hour ({where})")
    if other := bought["next_cheapest"]:
        extra = other["price"] - bought["price"]
        parts = [
            f"{other['instance_type']} at {price(other['price'])} an hour",
            f"{price(abs(extra))} {'more' if extra > 0 else 'less'}" if extra else "the same",
            *(
                part
                for part in (f"NodePool {other['node_pool']}", other["zone"], other["capacity_type"])
                if part and part not in setting
            ),
            *([] if other["within_limits"] else ["past a limit"]),
        ]
        report.fact("Next best", ", ".join(parts))
    elif bought["pods"]:
        report.fact("Next best", "no other type would hold these pods")
    if plan := bought["plan"]:
        bound, proof = plan["lower_bound"], "with no bound"
        if bound and plan["gap"] is not None:
            proof = f"{plan['gap']:.1%} above the lower bound of {price(bound)}"
        cost = f"{price(plan['cost'])} an hour for {count(plan['pods'], 'pod')}"
        report.fact("Plan", f"{cost} by the {plan['packer']} packer, {proof}")
        if premium := plan.get("preference_cost"):
            report.fact("Spread", f"{price(premium)} an hour of that is for soft spread and anti-affinity")
    for label, names, total in (
        ("Pools", bought["pools"], bought["pool_count"]),
        ("Claims", bought["claims"], bought["claim_count"]),
    ):
        if names:
            report.fact(label, report.names(names) + (f" ({total:,} in all)" if total > len(names) else ""))
    if bought["pods"]:
        submitters: dict[str | None, str | None] = {r["request"]: r["submitter"] for r in bought["requests"]}
        report.heading("Bought for")
        report.table(
            ["Pod", "Requests", "Request", "Submitter"],
            bought["pods"],
            lambda pod: [
                pod["pod"],
                _amounts(pod["requests"]),
                pod["request"] or "",
                submitters.get(pod["request"]) or "",
            ],
        )


def _sandbox(report: Report, sandbox: SandboxExplanation) -> None:
    if message := sandbox["message"]:
        # The table of pools says what the further lines would.
        lines = message.split("\n")[: 1 if sandbox["pools"] and not sandbox["pool"] else None]
        for position, line in enumerate(lines):
            report.fact("" if position else "Waiting", line.strip())
    if sandbox["pools"]:
        report.gap()
        report.table(["Pool", ">Score", "Not eligible because"], sandbox["pools"], _pool)
    if sandbox["pods"]:
        report.gap()
        report.table(["Pod", "Origin", "Free since (UTC)", "Node", "Now"], sandbox["pods"], _source)
        if unlisted := sandbox["pod_count"] - len(sandbox["pods"]):
            report.line(f"{count(unlisted, 'further pod')} can be explained one by one.", "dim")


def _pool(verdict: PoolVerdict) -> list[str]:
    score = "" if verdict["score"] is None else f"{verdict['score']:g}"
    return [verdict["pool"], score, "; ".join(f"{name}: {why}" for name, why in verdict["reasons"].items())]


def _source(source: PodSource) -> list[str]:
    return [
        source["pod"],
        _ORIGINS[source["origin"]] + (", used before" if source["recycled"] else ""),
        _time(source["available"]),
        (source["node"] or "") + (" (bought)" if source["bought"] else ""),
        "" if source["held"] else "no longer held",
    ]


def _step(step: Step) -> list[str]:
    return [_time(step), f"{step['revision']:,}", step["type"], step["submitter"] or "", step["summary"]]


def _time(occasion: Occasion | None) -> str:
    return moment(occasion["time"]) if occasion and occasion["time"] else ""


def _when(occasion: Occasion) -> str:
    parts = [
        occasion["time"] and f"{_time(occasion)} UTC",
        f"revision {occasion['revision']:,}",
        occasion["request"] and f"request {occasion['request']}",
    ]
    return ", ".join(filter(None, parts)) + (
        f" from {occasion['submitter']}" if occasion["submitter"] else ""
    )


def _amounts(requests: Mapping[str, int]) -> str:
    return ", ".join(f"{amount(resource, units)} {resource}" for resource, units in sorted(requests.items()))

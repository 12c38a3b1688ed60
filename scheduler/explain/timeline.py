"""An event in a few words. It reads only chosen fields, so no part of a template can get out."""

from models.batches import Event
from models.records import BatchSandbox, Node, Pod

_MOST_NAMES = 3


def summarise(event: Event) -> str:
    detail, record = event.detail or {}, event.record
    if cause := detail.get("cause"):
        return str(cause)
    if event.type in ("pod.evicting", "pod.evicted"):
        return f"from {detail['node']}, for {detail['for']} ({detail['reason']})"
    if event.type in ("node.closed", "node.reopened"):
        return f"by {detail['move']}"
    if event.type == "node.renamed":
        return f"arrived as {detail['node']}"
    if event.type == "sandbox.lost":
        return _some([f"{pod} ({cause})" for pod, cause in detail["causes"].items()])
    if pods := detail.get("pods"):
        return _some(pods)
    if isinstance(record, Pod):
        return _of_pod(event, record)
    if isinstance(record, Node):
        return _of_node(event, record)
    if isinstance(record, BatchSandbox):
        return _of_sandbox(event, record)
    return ""


def _of_pod(event: Event, pod: Pod) -> str:
    if pod.phase:
        return pod.phase
    if sandbox := (event.detail or {}).get("sandbox"):
        return f"by {sandbox}"
    if pod.waiting and pod.waiting.preemption and event.type in ("pod.nominated", "pod.updated"):
        return f"preemption: {pod.waiting.preemption}"
    if pod.waiting:
        return (event.type == "pod.refused" and pod.waiting.refusal) or pod.waiting.verdict
    if pod.node:
        return f"on {pod.node}" + (", ready" if pod.ready else "")
    return f"for {pod.maker}" if pod.maker else ""


def _of_node(event: Event, node: Node) -> str:
    planned_as = (event.detail or {}).get("planned", node.name)
    parts = [
        f"{node.purchase.instance_type} at {node.purchase.price:g} an hour" if node.purchase else "",
        f"planned as {planned_as}" if planned_as != node.name else "",
        "cordoned" if node.unschedulable else "",
    ]
    return ", ".join(filter(None, parts))


def _of_sandbox(event: Event, sandbox: BatchSandbox) -> str:
    if event.type == "sandbox.waiting" and sandbox.waiting:
        return sandbox.waiting.verdict.partition("\n")[0]
    if event.type == "sandbox.assigned":
        return f"to pool {sandbox.pool}"
    return f"replicas: {sandbox.replicas}"


def _some(names: list[str]) -> str:
    more = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {more:,} more" if more > 0 else "")

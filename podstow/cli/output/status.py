"""`podstow status` as a page."""

from collections.abc import Callable

from podstow.cli.output.report import Report
from podstow.cli.output.words import count, price
from podstow.client.replies import ClusterStatus, Distribution, QueueStatus, ServiceStatus


def status_report(status: ServiceStatus, all_rows: bool) -> Report:
    report = Report(all_rows)
    report.table(["Queue", ">Workers", ">Backlog", ">Oldest"], status["queues"], _queue_row)
    if notice := status.get("notice"):
        report.line(notice, "bold red")
    for queue in status["queues"]:
        if not (queue["workers"] or notice):
            report.line(f"No worker is alive for the {queue['name']} queue.", "bold red")
    report.gap()
    report.fact("Batches", _summary(status["batch_requests"], _size))
    report.fact("Deciding", _summary(status["decide_seconds"], _duration))
    report.fact("Packing", _summary(status["pack_seconds"], _duration))
    if status.get("search_seconds", {}).get("count"):  # a service of version 1 does not send it
        report.fact("Searching", _summary(status["search_seconds"], _duration))
    report.gap()
    # Those in need of attention come first, so that abridging does not hide them.
    clusters = sorted(status["clusters"], key=lambda each: (-each["queued"], -each["pending_pods"]))
    headers = ["Cluster", ">Revision", ">Queued", ">Done", ">Failed", ">Pending pods", ">Hourly cost"]
    report.table(headers, clusters, _cluster_row)
    for cluster in clusters:
        if short := cluster.get("short_sandboxes"):  # a service of version 1 does not send it
            report.line(f"{cluster['name']} has {count(short, 'sandbox')} short of pods.", "yellow")
    if not clusters:
        report.line("There are no clusters.")
    return report


def _queue_row(queue: QueueStatus) -> list[str]:
    oldest = _duration(queue["oldest_seconds"]) if queue["backlog"] else "-"
    return [queue["name"], f"{queue['workers']:,}", f"{queue['backlog']:,}", oldest]


def _cluster_row(cluster: ClusterStatus) -> list[str]:
    counts = (
        cluster["revision"],
        cluster["queued"],
        cluster["done"],
        cluster["failed"],
        cluster["pending_pods"],
    )
    return [cluster["name"], *(f"{number:,}" for number in counts), price(cluster["hourly_cost"])]


def _summary(values: Distribution, spell: Callable[[float], str]) -> str:
    total = values["count"]
    if not total:
        return "none yet"
    text = f"{total:,} so far, mean {spell(values['sum'] / total)}"
    bound = next((each["up_to"] for each in values["buckets"] if each["count"] >= 0.99 * total), None)
    return text if bound is None else f"{text}, 99% within {spell(bound)}"


def _size(requests: float) -> str:
    rounded = round(requests, 1)
    return f"{rounded:g} {'request' if rounded == 1 else 'requests'}"


def _duration(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms" if seconds < 1 else f"{seconds:,.1f} s"

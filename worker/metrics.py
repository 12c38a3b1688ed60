"""The service's status in Prometheus's text format."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from models.items import Distribution, MoveFigures, PoolFigures, ServiceStatus


def exposition(status: ServiceStatus) -> bytes:
    return generate_latest(_StatusCollector(status))


@dataclass(frozen=True)
class _StatusCollector(Collector):
    status: ServiceStatus

    def collect(self) -> Iterator[Metric]:
        queues, clusters = self.status["queues"], self.status["clusters"]
        yield _gauge("workers", "Live workers.", "queue", {q["name"]: q["workers"] for q in queues})
        yield _gauge("backlog", "Work that is due.", "queue", {q["name"]: q["backlog"] for q in queues})
        ages = {queue["name"]: queue["oldest_seconds"] for queue in queues}
        yield _gauge("backlog_oldest_age_seconds", "How long the oldest work has been due.", "queue", ages)
        pending = {cluster["name"]: cluster["pending_pods"] for cluster in clusters}
        yield _gauge("pending_pods", "Pods that wait for a node.", "cluster", pending)
        costs = {cluster["name"]: cluster["hourly_cost"] for cluster in clusters}
        yield _gauge("hourly_cost", "The price of the nodes that Podstow bought.", "cluster", costs)
        finished = CounterMetricFamily(
            "podstow_requests_finished", "Requests that have ended.", labels=["cluster", "outcome"]
        )
        for cluster in clusters:
            finished.add_metric([cluster["name"], "done"], cluster["done"])
            finished.add_metric([cluster["name"], "failed"], cluster["failed"])
        yield finished
        yield _histogram("batch_requests", "Requests in a batch.", self.status["batch_requests"])
        yield _histogram("decide_seconds", "The engine's time on a batch.", self.status["decide_seconds"])
        yield _histogram("pack_seconds", "The packer's time on a proposal.", self.status["pack_seconds"])
        yield _histogram("search_seconds", "The time of a search for moves.", self.status["search_seconds"])
        yield from _moves({cluster["name"]: cluster["moves"] for cluster in clusters})
        yield from _pools({cluster["name"]: cluster["pools"] for cluster in clusters})


def _pools(clusters: Mapping[str, list[PoolFigures]]) -> Iterator[Metric]:
    gauge, counter = GaugeMetricFamily, CounterMetricFamily
    for kind, figure, meaning in (
        (counter, "claims", "Sandbox claims on the pool."),
        (counter, "warm_claims", "Claims for which the pool had every pod ready."),
        (gauge, "warm_share", "The share of recent claims that were warm."),
        (gauge, "warm_goal", "The share of claims that are to be warm."),
        (gauge, "buffer", "The spare pods that the goal calls for."),
        (counter, "idle_pod_hours", "The time that pods have spent available."),
        (counter, "idle_cost", "What that time cost."),
        (gauge, "idle_hourly_cost", "The price of the pods that are available."),
    ):
        family = kind(f"podstow_pool_{figure}", meaning, labels=["cluster", "pool"])
        for cluster, pools in clusters.items():
            for pool in pools:
                if isinstance(value := pool.get(figure), int | float):
                    family.add_metric([cluster, pool["name"]], value)
        yield family


def _moves(clusters: Mapping[str, MoveFigures]) -> Iterator[Metric]:
    standing = _family("moves", "Moves that are under way or advised.", "phase")
    saving = _family("moves_hourly_saving", "What those moves would take off the hourly cost.", "phase")
    finished = CounterMetricFamily(
        "podstow_moves_finished", "Moves that have ended.", labels=["cluster", "outcome"]
    )
    evictions = CounterMetricFamily("podstow_evictions", "Evictions that are done.", labels=["cluster"])
    saved = _family("hourly_saved", "The sum by which finished consolidation moves lowered the hourly cost.")
    above = _family("hourly_above_floor", "The hourly cost less its floor, at the last search for moves.")
    blocked = _family("blocked_nodes", "Nodes that may not be moved, at the last search.", "obstacle")
    waste = _family("blocked_hourly_waste", "The price of those nodes, less their pods' worth.", "obstacle")
    for name, figures in clusters.items():
        standing.add_metric([name, "Moving"], figures["under_way"])
        standing.add_metric([name, "Advised"], figures["advised"])
        saving.add_metric([name, "Moving"], figures["under_way_saving"])
        saving.add_metric([name, "Advised"], figures["advised_saving"])
        finished.add_metric([name, "done"], figures["done"])
        finished.add_metric([name, "failed"], figures["failed"])
        evictions.add_metric([name], figures["evictions"])
        saved.add_metric([name], figures["saved"])
        if search := figures["search"]:
            above.add_metric([name], search["above_floor"])
            for each in search["blocked"]:
                blocked.add_metric([name, each["obstacle"]], each["nodes"])
                waste.add_metric([name, each["obstacle"]], each["waste"])
    yield from (standing, saving, finished, evictions, saved, above, blocked, waste)


def _family(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"podstow_{name}", meaning, labels=["cluster", *labels])


def _gauge(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    gauge = GaugeMetricFamily(f"podstow_{name}", meaning, labels=[label])
    for key, value in values.items():
        gauge.add_metric([key], value)
    return gauge


def _histogram(name: str, meaning: str, values: Distribution) -> Metric:
    buckets = [(str(float(bucket["up_to"])), bucket["count"]) for bucket in values["buckets"]]
    return HistogramMetricFamily(
        f"podstow_{name}", meaning, [*buckets, ("+Inf", values["count"])], values["sum"]
    )

"""A claim's delay against that of a request that changes nothing, and the rate of many claims at once."""

import random
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from statistics import median
from typing import Annotated

import psycopg
import typer

from bench.claims import Claim, Claimant, check_unshared, warm_nodes, warm_pool
from bench.report import Row, Target, progress, report, unless_lacking
from bench.stack import Stack, running_stack
from bench.workloads import Json, Workload, as_list
from tests.servers import PostgresServer, eventually
from tests.services import ClusterClient

_SMALL_POOL = 100
_PODS_PER_NODE = 50  # which leaves room to refill
_WARM_UP_ROUNDS = 10
_SOLVING = "SELECT 1 FROM leases WHERE queue = 'pack' AND holder IS NOT NULL"


@dataclass(frozen=True, slots=True)
class Probe:
    cluster: str
    replicas: int  # 0: a request that changes nothing


_FLOOR, _ONE, _HUNDRED = (Probe("small", replicas) for replicas in (0, 1, _SMALL_POOL))
_FIXED_ONE, _FIXED_HUNDRED = (Probe("fixed", replicas) for replicas in (1, _SMALL_POOL))
_LARGE = Probe("large", 1)


def sandboxes(
    rounds: Annotated[int, typer.Option(min=1, help="Delays are medians of this many samples.")] = 100,
    large_pool: Annotated[int, typer.Option(min=1, help="Spare pods in the large pool.")] = 10_000,
    claims: Annotated[int, typer.Option(min=1, help="Single claims in the burst.")] = 1000,
    clients: Annotated[int, typer.Option(min=1, help="Clients that share the burst.")] = 50,
    packing: Annotated[bool, typer.Option(help="Also claim while `pack-openb` is being packed.")] = True,
) -> None:
    """The delay of a warm claim, alone, in bulk, in a large pool and during packing, and claims a second."""
    nodes = warm_nodes(max(large_pool, claims, _SMALL_POOL) // _PODS_PER_NODE + 1)

    def rows() -> Iterator[Row]:
        with (
            PostgresServer(durable=True) as postgres,
            running_stack(postgres) as stack,
            closing(Claimant(stack.service.port)) as client,
        ):
            progress("Measuring single claims")
            stack.send(_ONE.cluster, [*nodes, warm_pool(_SMALL_POOL)])
            stack.send(_FIXED_ONE.cluster, [*nodes, warm_pool(_SMALL_POOL, refills=False)])
            stack.send(_LARGE.cluster, [*nodes, warm_pool(large_pool)])
            delays = _delays(client, rounds)
            yield from _delay_rows(delays, large_pool)
            progress("Measuring a burst")
            yield _burst_row(stack, nodes, claims, clients)
            if packing:
                progress("Measuring claims during packing")
                yield from unless_lacking(
                    "A claim during packing", _packing_rows(stack, client, delays[_FLOOR])
                )

    report(rows(), f"Medians of {rounds} samples. Every claim was served whole, and no pod was shared.")


def _sample(client: Claimant, probe: Probe, name: str) -> float:
    if not probe.replicas:
        return client.change_nothing(probe.cluster)
    claim = client.claim(probe.cluster, name, probe.replicas)
    check_unshared([claim])
    client.release(probe.cluster, name)  # so that every sample meets a pool of the same size
    return claim.seconds


def _delays(client: Claimant, rounds: int) -> dict[Probe, float]:
    probes = [_FLOOR, _ONE, _HUNDRED, _FIXED_ONE, _FIXED_HUNDRED, _LARGE]
    samples, order = defaultdict(list), random.Random(1)
    for number in range(_WARM_UP_ROUNDS + rounds):
        # By turns and shuffled, so that all meet the same noise and none always follows a heavy request.
        order.shuffle(probes)
        for probe in probes:
            samples[probe].append(_sample(client, probe, f"claim-{number}-{probe.replicas}"))
    return {probe: median(seconds[_WARM_UP_ROUNDS:]) for probe, seconds in samples.items()}


def _delay_rows(delays: dict[Probe, float], large_pool: int) -> Iterator[Row]:
    hundred, fixed = f"One sandbox of {_SMALL_POOL} replicas", "The same from a pool that does not refill"
    for measure, probe, base, base_name, limit in (
        ("One warm claim", _ONE, _FLOOR, "the floor", 1.5),
        (fixed, _FIXED_ONE, _FLOOR, "the floor", 1.5),
        (hundred, _HUNDRED, _ONE, "one claim", 3),
        (fixed, _FIXED_HUNDRED, _FIXED_ONE, "one claim", 3),
        (f"A claim in a pool of {large_pool:,}", _LARGE, _ONE, f"a pool of {_SMALL_POOL}", 1.5),
    ):
        ours, theirs = delays[probe], delays[base]
        yield Target(limit).row(measure, _ms(ours), f"{_ms(theirs)} for {base_name}", ours / theirs)


def _burst_row(stack: Stack, nodes: list[Json], claims: int, clients: int) -> Row:
    alone = _claims_per_second(stack, "alone", nodes, claims, 1)
    together = _claims_per_second(stack, "together", nodes, claims, clients)
    return Target(3, at_least=True).row(
        f"{claims:,} single claims from {clients} clients",
        f"{together:,.0f} a second",
        f"{alone:,.0f} from one client",
        together / alone,
    )


def _claims_per_second(stack: Stack, cluster: str, nodes: list[Json], claims: int, clients: int) -> float:
    stack.send(cluster, [*nodes, warm_pool(claims)])

    def share(first: int, client: Claimant) -> list[Claim]:
        return [client.claim(cluster, f"claim-{number}") for number in range(first, claims, clients)]

    with ExitStack() as exits, ThreadPoolExecutor(clients) as threads:
        connected = [exits.enter_context(closing(Claimant(stack.service.port))) for _ in range(clients)]
        started = time.perf_counter()
        served = [claim for some in threads.map(share, range(clients), connected) for claim in some]
        seconds = time.perf_counter() - started
    check_unshared(served)
    stored = ClusterClient(stack.service, cluster).items("allocations")
    if {each["sandbox"]: each["pods"] for each in stored} != {each.sandbox: each.pods for each in served}:
        raise RuntimeError("The stored allocations differ from those that the clients were told.")
    return len(served) / seconds


def _packing_rows(stack: Stack, client: Claimant, quiet_floor: float) -> Iterator[Row]:
    workload = Workload.named("pack-openb")
    stack.send(_ONE.cluster, workload.setting)
    sent = ClusterClient(stack.service, _ONE.cluster).post_body(as_list(workload.pods), "application/json")
    sent.raise_for_status()
    pairs: list[tuple[float, float]] = []
    with psycopg.connect(stack.service.database_url, autocommit=True) as connection:

        def solving() -> bool:
            return connection.execute(_SOLVING).fetchone() is not None

        eventually(solving, 120)
        while True:
            pair = _sample(client, _FLOOR, ""), _sample(client, _ONE, f"during-{len(pairs)}")
            if not solving():
                break
            pairs.append(pair)
    answer = stack.service.http.get(sent.headers["Location"], params={"wait": 240}).json()
    if not pairs or answer["status"] != "done" or not answer["result"]["packings"]:
        raise RuntimeError(f"No claim was served during a packing that bought nodes.\n{stack.service.log()}")
    floor, claim = map(median, zip(*pairs, strict=True))
    yield Target(3).row(
        "One warm claim while `pack-openb` is being packed",
        f"{_ms(claim)} ({len(pairs)} samples)",
        f"{_ms(quiet_floor)} for the quiet floor ({_ms(floor)} meanwhile)",
        claim / quiet_floor,
    )


def _ms(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms"

"""A history of any length in which no two filters ever meet, and a count of what a database reads."""

from contextlib import contextmanager
from itertools import permutations

from msgspec.structs import replace

from ledger.audit.filters import Filters
from ledger.queue.requests import NewRequest, store_request
from models.batches import Changes, Event
from models.labels import INSTANCE_TYPE
from models.records import BatchSandbox, InstanceType, Node, Offering, Pod, Purchase
from models.selector_text import parse_selector
from models.specs import PodSpec, digest
from tests.ledger.helpers import commit

SIDES = ("a", "b")
_ROWS_READ = """
    SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
    WHERE relnamespace = CAST('public' AS regnamespace)
"""


def _filters(side):
    names = dict.fromkeys(("namespace", "node", "instance_type", "request", "submitter"), side)
    names |= {"pod": f"{side}/0", "pool": f"{side}/warm", "sandbox": f"{side}/box"}
    return names | {"event_types": (f"pod.{side}",)}


def pairs_that_never_meet():
    """By name. Each filter matches every second batch."""
    one, other = map(_filters, SIDES)
    found = {f"{x} and {y}": {x: one[x], y: other[y]} for x, y in permutations(one, 2) if x < y}
    for text in ("app=b", "b", "!a", "app!=a", "rank>1"):
        found |= {f"{x} and {text}": {x: one[x], "selector": parse_selector(text)} for x in one}
    return {name: Filters(**filters) for name, filters in found.items()}


def write_two_sides(database, batches, pods=1):
    """The sides take turns, a second apart, to replace their pods, claim, node and price."""
    state = {}
    for side in SIDES:
        cluster = store_request(database, NewRequest(side, "c", "", None, side, Changes())).cluster_id
    for revision in range(1, batches + 1):
        side = SIDES[revision % 2]
        spec = PodSpec(side, {"app": side, side: "", "rank": str(revision % 2 + 1)}, {"cpu": 1})
        pod = Pod("", digest(spec), str(revision), side, pool=f"{side}/warm", request=side)
        purchase = Purchase("p", "general", side, 3600.0, revision) if side == "a" else None
        records = [
            Node(
                side,
                spec.labels | {INSTANCE_TYPE: side},
                {"cpu": 2 * pods},
                purchase=purchase,
            ),
            InstanceType(side, {}, (Offering(3600.0 + revision % 4),)),
            BatchSandbox(f"{side}/box", pool=pod.pool, pods=(f"{side}/0",), labels=spec.labels),
            *(replace(pod, name=f"{side}/{number}") for number in range(pods)),
        ]
        rows = [(state.get((each.kind, each.name)), each) for each in records]
        state |= {(each.kind, each.name): each for each in records}
        events = [
            Event(f"pod.{side}", each.kind, each.name, each, side)
            for each in records
            if each.kind != "InstanceType"
        ]
        commit(database, cluster, revision, rows, events=events, specs={pod.spec: spec})


@contextmanager
def counting(connection):
    """Gives a list that ends up with one number: PostgreSQL's rows and index entries, or SQLite's steps."""
    work = [0]
    if connection.dialect.name == "postgresql":
        before = connection.exec_driver_sql(_ROWS_READ).scalar()
        yield work
        work[0] = int(connection.exec_driver_sql(_ROWS_READ).scalar() - before)
        return

    def step():
        work[0] += 1

    connection.connection.driver_connection.set_progress_handler(step, 1)
    yield work
    connection.connection.driver_connection.set_progress_handler(None, 1)


def rows_handled(connection, statement):
    """Those that any step of PostgreSQL's plan gave or tried, which `counting` misses between tables."""

    def handled(step):
        rows = step["Actual Rows"] + sum(
            count for key, count in step.items() if key.startswith("Rows Removed")
        )
        return rows * step["Actual Loops"] + sum(map(handled, step.get("Plans", ())))

    explained = connection.exec_driver_sql(f"EXPLAIN (ANALYZE, TIMING OFF, FORMAT JSON) {statement}")
    return handled(explained.scalar()[0]["Plan"])

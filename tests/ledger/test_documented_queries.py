import re
from datetime import datetime

from msgspec.structs import replace

from ledger.queue.requests import NewRequest, store_request
from models.batches import Changes, Event
from models.records import BatchSandbox, Node, Pod, Purchase, Waiting
from tests.ledger.helpers import SPEC, commit, query
from tests.shared import ROOT

ANSWERS = {
    "How full is each node?": [("empty", 0, 0), ("new", 2, 50), ("old", 1, 13)],
    "What does each namespace hold?": [("shop", 2, 1000, 2**21), ("agents", 1, 500, 2**20)],
    "Where was each pod at a given time?": [
        ("agents/warm-1", "old"),
        ("shop/gone", "old"),
        ("shop/web", "old"),
    ],
    "Where has one pod been?": [("old", "2026-01-01 00:00:01"), ("new", "2026-01-01 00:00:02")],
    "Why do pods wait?": [("Insufficient cpu", 1)],
    "What do the bought nodes cost an hour?": [("general", "small", 1, 0.5)],
    "Whose pods was each node bought for?": [("new", "ada", 1), ("new", "bo", 1)],
    "Which sandboxes have held a pod?": [
        ("agents/first", "2026-01-01 00:00:01", "2026-01-01 00:00:02"),
        ("agents/second", "2026-01-01 00:00:02", None),
    ],
    "Who sends requests, and how many fail?": [("bo", 2, 1), ("ada", 1, 0)],
    "What did the latest batch do?": [("node.arrived", "new"), ("pod.deleted", "shop/gone")],
}


def write_history(database, name):
    for request, submitter, changes in (("a", "ada", Changes()), ("b", "bo", Changes()), ("c", "bo", None)):
        cluster = store_request(
            database, NewRequest(name + request, name, "", None, submitter, changes)
        ).cluster_id
    web = Pod("shop/web", "shop", node="old", request=f"{name}a")
    gone, warm = replace(web, name="shop/gone"), replace(web, name="agents/warm-1", spec="agents")
    cart = Pod("shop/cart", "shop", node="new", request=f"{name}b")
    waits = Pod("shop/huge", "shop", waiting=Waiting("Insufficient cpu"))
    first = BatchSandbox("agents/first", pods=(warm.name,))
    purchase = Purchase("packing", "general", "small", 0.5, 2)
    planned = Node("new", allocatable={"cpu": 2000}, purchase=purchase, planned=True)
    nodes = [Node(each, allocatable={"cpu": 3900}) for each in ("old", "empty")]
    specs = {namespace: replace(SPEC, namespace=namespace) for namespace in ("shop", "agents")}
    commit(
        database, cluster, 1, [(None, each) for each in (*nodes, web, gone, warm, waits, first)], specs=specs
    )
    added = [(None, each) for each in (planned, cart, replace(first, name="agents/second"))]
    commit(database, cluster, 2, [*added, (web, replace(web, node="new")), (first, None)])
    arrived = replace(planned, planned=False)
    events = [Event("node.arrived", "Node", "new", arrived), Event("pod.deleted", "Pod", gone.name, None)]
    commit(database, cluster, 3, [(planned, arrived), (gone, None)], events=events)


def plain(cell):
    """SQLite gives a time as text."""
    is_time = isinstance(cell, datetime) or str(cell).startswith("2026-")
    return str(cell)[:19] if is_time else cell


def test_the_documented_queries_answer_their_questions_for_one_cluster(database):
    write_history(database, "other")
    write_history(database, "default")
    queries = re.findall(r"\n\n-- (.+)\n([^;]+);", (ROOT / "examples/queries.sql").read_text())
    answers = {title: [tuple(map(plain, row)) for row in query(database, sql)] for title, sql in queries}
    assert answers == ANSWERS

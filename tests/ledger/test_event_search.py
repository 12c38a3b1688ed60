"""Filters on events and requests, against a plain reading of every event."""

import random
from dataclasses import replace as changed
from datetime import timedelta
from itertools import chain, combinations, product
from unittest.mock import Mock

import pytest
from msgspec.structs import replace

from ledger.audit import history, selecting
from ledger.audit.events import list_events
from ledger.audit.filters import Filters
from ledger.audit.history import list_requests
from ledger.audit.paging import Key, Pruned, open_view
from ledger.commits import Stale
from ledger.event_index import pairs, tags
from ledger.queue.requests import NewRequest, read_changes, store_request
from ledger.retention import pruning
from ledger.store.events import object_events, read_events
from models.batches import Changes, Event
from models.labels import INSTANCE_TYPE
from models.records import BatchSandbox, Node, Pod
from models.selector_text import parse_selector
from models.specs import PodSpec, digest
from scheduler.state.journal import Entry, net_rows
from scheduler.state.selectors import matches
from tests.ledger.helpers import SPEC, SPEC_DIGEST, START, commit, execute, query, queue

LABELS = [{}, {"app": "web"}, {"app": "db", "rank": "3"}, {"app": "web", "rank": "10"}, {"rank": "high"}]
SPECS = {digest(spec): spec for spec in (PodSpec(labels=labels) for labels in LABELS)}
TYPES = {"n-0": "small", "n-1": "large", "n-2": "large"}
SUBMITTERS = {f"r{number}": ["ada", "bo", None][number % 3] for number in range(1, 13)}
SPARSE = {f"r{number}": ["ada", "bo", None][number % 3] for number in range(1, 81)}
FILTERS = [
    Filters(),
    *(Filters(pod=f"{namespace}/p-{number}") for namespace in "ab" for number in (0, 1, 99)),
    Filters(node="n-1"),
    Filters(node="n-9"),
    Filters(namespace="b"),
    Filters(instance_type="large"),
    Filters(pool="a/warm"),
    Filters(request="r2"),
    Filters(submitter="bo"),
    Filters(submitter="bo", namespace="a", pool="a/warm", instance_type="small"),
    Filters(namespace="a", node="n-0", submitter="ada"),
    Filters(since=START + timedelta(seconds=4), until=START + timedelta(seconds=9)),
    Filters(node="n-2", since=START + timedelta(seconds=3.5)),
    *(
        Filters(selector=parse_selector(text))
        for text in (
            "app=web",
            "app in (web,db),rank",
            "app!=web",
            "!rank",
            "rank>3",
            "rank<10",
            "app,rank!=3",
        )
    ),
]


@pytest.fixture(autouse=True)
def short_epochs(monkeypatch):
    monkeypatch.setattr(pairs, "EPOCH_BATCHES", 2)
    monkeypatch.setattr(pairs, "_FIRST_BATCHES", 2)


def write_history(database, submitters=SUBMITTERS, size=lambda rng: rng.choice([0, 3, 20, 150])):
    """Gives each event's place, the event, and its object before and after."""
    rng, state, written, paired = random.Random(7), {}, [], pairs.Paired()
    for revision, (request, submitter) in enumerate(submitters.items(), 1):
        stored = store_request(database, NewRequest(request, "c", "body", None, submitter, Changes()))
        nodes = [Node(name, labels={INSTANCE_TYPE: size}) for name, size in TYPES.items() if revision == 1]
        journal = [Entry(Event("node.applied", "Node", node.name, node, request), None) for node in nodes]
        for _ in range(size(rng)):
            name = f"{rng.choice('ab')}/p-{rng.randrange(8)}"
            before = state.get(name)
            pod = Pod(name, rng.choice(list(SPECS)), node=rng.choice([None, *TYPES]))
            pod = replace(pod, pool=rng.choice([None, f"{name[0]}/warm"]))
            state[name] = after = None if before and rng.random() < 0.4 else pod
            cause = rng.choice([None, request, request, f"r{rng.randint(1, revision)}"])
            journal.append(
                Entry(Event("pod.placed" if after else "pod.deleted", "Pod", name, after, cause), before)
            )
        events = [entry.event for entry in journal]
        commit(
            database,
            stored.cluster_id,
            revision,
            net_rows(journal),
            requests=[request],
            events=events,
            specs=SPECS,
            paired=paired,
        )
        written += [
            ((revision, position), event, [each for each in (before, event.record) if each])
            for position, (event, before) in enumerate(journal)
        ]
    return written


def passes(filters, place, event, versions):
    pods = [each for each in versions if isinstance(each, Pod)]
    nodes = {pod.node for pod in pods} if pods else {event.name}
    facts = {
        "pod": {pod.name for pod in pods},
        "namespace": {pod.name[0] for pod in pods},
        "node": nodes,
        "instance_type": {TYPES.get(node) for node in nodes},
        "pool": {pod.pool for pod in pods},
        "request": {event.request},
        "submitter": {SPARSE.get(event.request)},
    }
    labels = [SPECS[pod.spec].labels for pod in pods] or [versions[0].labels]
    time = START + timedelta(seconds=place[0])
    return (
        all(getattr(filters, name) in {None, *values} for name, values in facts.items())
        and event.type in (filters.event_types or [event.type])
        and (filters.since or time) <= time
        and (filters.until is None or time < filters.until)
        and all(
            (all if term.operator in ("NotIn", "DoesNotExist") else any)(
                matches((term,), each) for each in labels
            )
            for term in filters.selector or ()
        )
    )


def walk(database, read, filters, limit=50, at=None, **options):
    items, after = [], Key()
    with database.read() as connection:
        while after is not None:
            page = read(open_view(connection, "c", at, filters), after, limit, **options)
            items, after = items + page.items, page.last
    return items


def places(items):
    return [(item["revision"], item["position"]) for item in items]


def ids(items):
    return [item["id"] for item in items]


def test_the_index_finds_what_reading_every_event_finds(database, monkeypatch):
    monkeypatch.setattr(tags, "_ROWS_PER_READ", 3)
    monkeypatch.setattr(tags, "_MISSES_BEFORE_NARROWING", 1)
    written = write_history(database)
    for filters in FILTERS:
        expected = [entry for entry in written if passes(filters, *entry)]
        assert bool(expected) != (filters.node == "n-9" or (filters.pod or "").endswith("99"))
        assert places(walk(database, list_events, filters)) == [place for place, _, _ in expected], filters
        if changed(filters, request=None, submitter=None, since=None, until=None) != Filters():
            causes = dict.fromkeys(event.request for _, event, _ in expected if event.request)
            assert ids(walk(database, list_requests, filters, 2)) == list(causes), filters

    removals = [place for place, event, _ in written if event.record is None and place[0] <= 6]
    assert places(walk(database, list_events, Filters(event_types=("pod.deleted",)), at=6)) == removals
    with database.read() as connection:
        everything = [(place[0], event) for place, event, _ in written]
        assert list(read_events(connection, 1, 2, 9)) == [each for each in everything if 2 < each[0] <= 9]
        own = [each for each in reversed(everything) if each[1].name == "a/p-1" and each[0] <= 9]
        assert object_events(connection, 1, "Pod", "a/p-1", 9) == own
        assert object_events(connection, 1, "Pod", "a/p-1", 9, limit=2) == own[:2]
        assert object_events(connection, 1, "Node", "n-1") == [everything[1]]


def random_filters(rng):
    terms = ["app", "!app", "rank", "!rank", "app=db", "app!=web", "app notin (web,db)", "rank>3", "rank<10"]
    terms += ["rank notin (3,10)", "rank!=high", f"!{INSTANCE_TYPE}", f"{INSTANCE_TYPE}!=large", "other!=x"]
    others = {"namespace": "a", "node": "n-1", "pool": "b/warm", "submitter": "ada", "pod": "a/p-2"}
    others["instance_type"] = "small"
    others["since"] = START + timedelta(seconds=rng.randrange(12))
    selector = parse_selector(",".join(rng.sample(terms, rng.randint(1, 3))))
    return Filters(selector=selector, **dict(rng.sample(sorted(others.items()), rng.choice([0, 0, 2, 3]))))


@pytest.mark.parametrize("most_tags", [2, 64])
def test_random_filters_find_what_reading_every_event_finds(database, monkeypatch, most_tags):
    monkeypatch.setattr(tags, "_MISSES_BEFORE_NARROWING", 1)
    monkeypatch.setattr(selecting, "_MOST_TAGS", most_tags)
    monkeypatch.setattr(history, "_FIRST_WINDOW", 2)
    written, rng = write_history(database), random.Random(most_tags)
    for _ in range(20):
        filters, at = random_filters(rng), rng.choice([None, 8])
        expected = [entry for entry in written if passes(filters, *entry) and entry[0][0] <= (at or 99)]
        assert places(walk(database, list_events, filters, 100, at)) == [each[0] for each in expected], (
            filters
        )
        causes = dict.fromkeys(event.request for _, event, _ in expected if event.request)
        assert ids(walk(database, list_requests, filters, 5, at)) == list(causes), filters


def test_a_selector_that_few_events_pass_does_not_go_through_every_batch(database, monkeypatch):
    cluster = queue(database, "r").cluster_id
    labels = [{"app": "web", "rank": "1"}] * 60 + [{"app": "db", "rank": "9"}, {}]
    for revision, each in enumerate(labels, 1):
        commit(database, cluster, revision, [(None, Node(f"n{revision}", labels=each))])
    read = Mock(wraps=tags.read_positions)
    monkeypatch.setattr(tags, "read_positions", read)
    monkeypatch.setattr(tags, "_MISSES_BEFORE_NARROWING", 2)
    for text, revisions in {
        "app,app notin (web,db)": [],
        "app,app!=web": [61],
        "app!=web": [61, 62],
        "!app": [62],
        "app,!app": [],
        "rank>5": [61],
    }.items():
        read.reset_mock()
        found = walk(database, list_events, Filters(selector=parse_selector(text)))
        assert [item["revision"] for item in found] == revisions
        assert read.call_count < 20, text


def test_every_pair_of_filters_finds_what_reading_every_event_finds(database, monkeypatch):
    monkeypatch.setattr(tags, "_MISSES_BEFORE_NARROWING", 1)
    written = write_history(database, SPARSE, lambda rng: rng.choice([1, 1, 2]))
    values = {"pod": "a/p-1", "node": "n-0", "namespace": "a", "pool": "a/warm", "instance_type": "large"}
    values |= {"request": "r1", "submitter": "ada", "event_types": ("pod.deleted",)}
    selectors = [
        ("selector", parse_selector(text)) for text in ("app=web", "rank", "!app", "app!=db", "rank>3")
    ]
    asked = [
        Filters(**dict(two))
        for two in chain(combinations(values.items(), 2), product(values.items(), selectors))
    ]
    execute(database, "DELETE FROM event_pairs WHERE epoch < 5")  # as if an earlier release had begun it
    for filters in asked:
        expected = [entry[0] for entry in written if passes(filters, *entry)]
        assert places(walk(database, list_events, filters)) == expected, filters


@pytest.mark.parametrize("setback", [None, "refused", "lost", "new epoch"])
def test_a_writer_spares_only_the_pairs_that_its_epoch_surely_has(database, monkeypatch, setback):
    monkeypatch.setattr(pairs, "EPOCH_BATCHES", 4 if setback == "new epoch" else 100)
    cluster, paired = queue(database, "r").cluster_id, pairs.Paired()

    def touch(revision, **options):
        events = [Event("node.applied", "Node", "n", Node("n"))]
        commit(database, cluster, revision, events=events, paired=paired, **options)

    touch(1)
    touch(2)
    if setback == "refused":
        with pytest.raises(Stale):
            touch(3, requests=["unknown"])
    touch(3)
    if setback == "lost":
        paired.committed(3, START)  # the ledger's revision 3 is then another writer's
    written = query(database, "SELECT pair FROM event_pairs ORDER BY pair")
    assert len(written) > 1
    execute(database, "DELETE FROM event_pairs")
    touch(4)
    again = query(database, "SELECT pair FROM event_pairs ORDER BY pair")
    assert again == (written if setback in ("lost", "new epoch") else [])


def test_pruning_drops_the_pairs_of_whole_epochs_and_the_rest_are_still_found(database, monkeypatch):
    monkeypatch.setattr(tags, "_MISSES_BEFORE_NARROWING", 1)
    monkeypatch.setattr(pruning, "EPOCH_BATCHES", pairs.EPOCH_BATCHES)
    written = write_history(database, dict(list(SPARSE.items())[:30]), lambda _: 2)
    pruning.Dropper(database, pruning.Cut(1, 11, None), dry_run=False).events()
    execute(database, "UPDATE clusters SET oldest_revision = 11")
    assert query(database, "SELECT min(epoch) FROM event_pairs") == [(5,)]
    filters = Filters(node="n-0", namespace="a")
    expected = [entry[0] for entry in written if passes(filters, *entry) and entry[0][0] > 11]
    assert places(walk(database, list_events, filters)) == expected != []


def test_a_sandbox_has_the_events_of_its_pods_while_it_holds_them(database):
    cluster = queue(database, "r").cluster_id
    pod, box = Pod("a/p", SPEC_DIGEST, pool="a/warm"), BatchSandbox("a/box", pool="a/warm", pods=("a/p",))
    ready = replace(pod, ready=True)
    given = Event("sandbox.allocated", "BatchSandbox", box.name, box, detail={"pods": ["a/p"]})
    commit(database, cluster, 1, [(None, pod)])
    commit(database, cluster, 2, [(None, box)], events=[given])
    commit(database, cluster, 3, [(pod, ready)])
    commit(database, cluster, 4, [(box, None)])
    commit(database, cluster, 5, [(ready, None)])
    for filters, revisions in (
        (Filters(sandbox="a/box"), [2, 3, 4]),
        (Filters(pod="a/p"), [1, 2, 3, 5]),
        (Filters(pool="a/warm"), [1, 2, 3, 4, 5]),
    ):
        assert [item["revision"] for item in walk(database, list_events, filters)] == revisions


def test_requests_are_found_by_id_submitter_time_and_revision(database):
    for request, submitter in SUBMITTERS.items():
        store_request(database, NewRequest(request, "c", "body", None, submitter, Changes()))
    # Two to a moment, so that a page ends between equals.
    for second in range(6):
        moment = f"2026-01-01 00:00:0{second}.000000"
        execute(database, f"UPDATE requests SET created_at = '{moment}' WHERE (sequence - 1) / 2 = {second}")
    commit(database, 1, 1, requests=["r1", "r2"])
    commit(database, 1, 2, requests=["r3"])
    period = Filters(since=START + timedelta(seconds=1), until=START + timedelta(seconds=3))
    assert ids(walk(database, list_requests, Filters(), 3)) == list(SUBMITTERS)
    assert ids(walk(database, list_requests, period, 1)) == ["r3", "r4", "r5", "r6"]
    assert ids(walk(database, list_requests, Filters(submitter="ada"), 3)) == ["r3", "r6", "r9", "r12"]
    assert ids(walk(database, list_requests, Filters(request="r7"))) == ["r7"]
    assert ids(walk(database, list_requests, Filters(), at=1)) == ["r1", "r2"]


def test_a_cursor_among_pruned_events_is_refused_and_a_new_list_begins_after_them(database):
    cluster = queue(database, "r").cluster_id
    for revision in (1, 2, 3):
        commit(database, cluster, revision, [(None, Node(f"n{revision}"))])
    execute(database, "UPDATE clusters SET oldest_revision = 2")
    assert places(walk(database, list_events, Filters())) == [(3, 0)]
    with database.read() as connection, pytest.raises(Pruned):
        list_events(open_view(connection, "c"), Key(major=2), 10)


def test_a_request_s_changes_are_read_back_with_their_specs(database):
    changes = Changes(apply=(Pod("a/p", SPEC_DIGEST),), specs={SPEC_DIGEST: SPEC})
    queue(database, "r", changes)
    with database.read() as connection:
        assert read_changes(connection, ["r", "unknown"]) == {"r": changes}

"""Filters, times and cursors as the routes read them. test_filters.py has what each filter means."""

from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import update

from api.cursors import resume
from api.parameters import ListOptions
from ledger.audit.paging import Key
from ledger.db.database import Database
from models.tables import clusters
from tests.api.churn import ALL_LISTS
from tests.api.manifests import reference
from tests.builders import node, pod
from tests.services import ClusterClient


@pytest.fixture(scope="module")
def teams(service):
    cluster = ClusterClient(service, "teams")
    cluster.send(
        node("n1", 8), *(pod(name, labels={"app": name}) for name in "abc"), pod("a", namespace="ml")
    )
    return cluster


def refused(response):
    assert response.status_code == 422, response.text
    [problem] = response.json()["problems"]
    return problem["field"], problem["message"]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"pod": "a"}, ["default/a"]),
        ({"pod": "a", "namespace": "ml"}, ["ml/a"]),
        ({"pod": " ml/a "}, ["ml/a"]),
        ({"pod": "ml/a", "namespace": "default"}, []),
        ({"namespace": "ml", "node": "", "selector": " "}, ["ml/a"]),
        ({"selector": "app,app notin (b)", "since": "2h", "until": "2999/1/1"}, ["default/a", "default/c"]),
        ({"at": "2h"}, []),
    ],
    ids=str,
)
def test_a_query_narrows_a_list(teams, query, expected):
    assert teams.column("placements", "pod", limit=1, **query) == expected


def test_a_bare_submitter_is_a_token():
    typed = ("ci", "token:ci", "token:queue", "queue", "loopback")
    read = [ListOptions(submitter=each).filters(datetime.now(UTC)).submitter for each in typed]
    assert read == ["token:ci", *typed[1:]]


def test_every_list_is_narrowed(teams):
    for name in ALL_LISTS:
        assert teams.items(name, submitter="token:nobody") == []
        assert teams.items(name, until="2h") == []
        assert teams.items(name, at=0) == []


@pytest.mark.parametrize(
    ("name", "query", "field", "cause"),
    [
        ("nodes", {"node": "a\0"}, "node", "NUL"),
        ("nodes", {"node": ["a", "b"]}, "node", "only once"),
        ("nodes", {"selector": "a b"}, "selector", "cannot read"),
        ("nodes", {"namespace": "a/b"}, "namespace", '"/"'),
        ("events", {"since": "2026-12-25 09:30"}, "since", "no zone"),
        ("events", {"since": "1h", "until": "2h"}, "since", "later than"),
        ("events", {"follow": True, "at": 1}, "at", "since"),
        ("pending", {"node": "n1"}, "node", "which takes namespace, selector, pod, pool"),
    ],
    ids=ascii,
)
def test_a_bad_filter_is_refused_with_its_cause(teams, name, query, field, cause):
    found, message = refused(teams.get(name, **query))
    assert found == field
    assert cause in message


def test_a_cursor_continues_only_the_list_that_it_began(teams):
    began = {"selector": "app", "since": "2h", "at": "now"}
    after = teams.get("placements", limit=1, **began).json()["next"]
    assert teams.column("placements", "pod", after=after, **began) == ["default/b", "default/c"]
    for change, field in [("selector", "after"), ("since", "after"), ("at", "at"), ("node", "after")]:
        assert refused(teams.get("placements", after=after, **began | {change: "3h"}))[0] == field
    assert refused(teams.get("placements", after=after))[0] == "after"


def test_ages_count_from_the_first_page():
    now, query = datetime(2026, 1, 1, tzinfo=UTC), {"since": "2h", "until": "1h", "at": "30m"}
    first = resume("c/events", ListOptions(**query), now)
    later = resume("c/events", ListOptions(after=first.next(5, Key()), **query), now + timedelta(days=1))
    assert (later.filters, later.at) == (first.filters, now - timedelta(minutes=30))


def test_filtered_pages_are_stable_while_writes_go_on(cluster):
    cluster.send(node("n1", 8), *(pod(name, labels={"app": "web"}) for name in "abc"))
    whole, first = cluster.items("placements"), cluster.get("placements", selector="app", limit=1).json()
    cluster.send(pod("c"), pod("d", labels={"app": "web"}), delete=[reference("Pod", "b")])
    assert first["items"] + cluster.items("placements", selector="app", after=first["next"], limit=1) == whole


def test_pruned_history_is_gone_and_not_empty(service, cluster):
    cluster.send(node("n1"), node("n2"))
    time = cluster.column("nodes", "time")[0]
    cursors = {name: cluster.get(name, limit=1).json()["next"] for name in ("nodes", "events")}
    cluster.send(pod("a"))
    database = Database(service.database_url)
    with database.write() as connection:
        connection.execute(update(clusters).where(clusters.c.name == cluster.name).values(oldest_revision=2))
    database.dispose()
    gone = [cluster.get("nodes", at=at) for at in (1, time, "2000-01-01")]
    gone += [cluster.get(name, after=after) for name, after in cursors.items()]
    assert [(each.status_code, "begins at revision 2" in each.text) for each in gone] == [(410, True)] * 5
    assert cluster.items("nodes", at=2) == cluster.items("nodes")

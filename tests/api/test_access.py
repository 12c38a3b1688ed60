"""Access control. The application runs in this process, so that a test can say who its peer is."""

import re
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import event, exc, select

from api import keyring
from api.app import create_app
from api.context import Context
from api.openapi import EXAMPLE_YAML
from ledger.store.tokens import NameTaken, create_token, read_tokens, revoke_token
from models.tables import tokens
from podstow.client import Client, Refused
from tasks.submit import submit
from tests.cli.commands import podstow, podstow_json, serving
from tests.servers import eventually
from worker.embedded import embedded
from worker.settings import Settings

PROBES = {"/healthz", "/readyz"}
ELSEWHERE = "192.0.2.7"  # only ever written into an ASGI scope
SANDBOX = """
apiVersion: sandbox.opensandbox.io/v1alpha1
kind: BatchSandbox
metadata: {name: box}
spec: {replicas: 1, poolRef: absent}
"""


class Api:
    def __init__(self, runtime, app):
        self.runtime, self.database, self.app = runtime, runtime.database, app
        self.peer = "127.0.0.1"
        self.http = TestClient(self._with_peer, base_url="http://127.0.0.1:8000", follow_redirects=False)

    async def _with_peer(self, scope, receive, send):
        await self.app({**scope, "client": self.peer and (self.peer, 50000)}, receive, send)

    def token(self, access="write", clusters=None, name=None):
        secret = create_token(self.database, name or uuid.uuid4().hex, access, clusters)
        return {"Authorization": f"Bearer {secret}"}

    def send(self, cluster, headers=None, body=EXAMPLE_YAML, **query):
        path = f"/v1/clusters/{cluster}/requests"
        answer = self.http.post(path, content=body, headers=headers, params={"wait": 60, **query})
        assert answer.status_code == 200, answer.text
        return answer.json()

    def operations(self):
        paths = self.app.openapi()["paths"]
        found = [(method.upper(), path) for path in paths.keys() - PROBES for method in paths[path]]
        assert len(found) >= 16
        return sorted(found)

    def call(self, method, path, headers=None, query=None, **values):
        url = re.sub(r"\{(\w+)\}", lambda name: values.get(name[1], "x"), path)
        body = EXAMPLE_YAML if method == "POST" else None
        return self.http.request(method, url, headers=headers, params=query, content=body)


@contextmanager
def running(database_url):
    with embedded(Settings(database_url=database_url)) as runtime, closing(Context(runtime)) as context:
        app = create_app(context)
        app.get("/later", include_in_schema=False)(lambda: "added later")
        api = Api(runtime, app)
        with api.http:
            yield api


@pytest.fixture(scope="module")
def unguarded(tmp_path_factory):
    with running(f"sqlite:///{tmp_path_factory.mktemp('open') / 'podstow.db'}") as api:
        yield api


@pytest.fixture
def local(unguarded):
    """A service on which no token was ever made."""
    unguarded.peer = "127.0.0.1"
    return unguarded


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    """Called from another machine, with the clusters `mine` and `theirs`."""
    with running(f"sqlite:///{tmp_path_factory.mktemp('guarded') / 'podstow.db'}") as api:
        api.peer, api.admin = ELSEWHERE, api.token(name="admin")
        api.send("mine", api.admin)
        api.foreign_id = api.send("theirs", api.admin | {"Idempotency-Key": "k"})["id"]
        yield api


@pytest.mark.parametrize(
    ("peer", "headers", "served"),
    [
        pytest.param("127.0.0.1", {}, True, id="a local program is served"),
        pytest.param("::1", {"Host": "[::1]:8000"}, True, id="IPv6 loopback is local"),
        pytest.param("::ffff:127.0.0.1", {"Host": "LocalHost"}, True, id="mapped loopback is local"),
        pytest.param(
            "127.0.0.1",
            {"Origin": "http://127.0.0.1:8000", "Sec-Fetch-Site": "same-origin"},
            True,
            id="our own page is served",
        ),
        pytest.param(ELSEWHERE, {}, False, id="another machine is refused"),
        pytest.param(None, {}, False, id="an unknown peer is refused"),
        pytest.param(ELSEWHERE, {"X-Forwarded-For": "127.0.0.1"}, False, id="a header makes no peer local"),
        pytest.param("127.0.0.1", {"X-Forwarded-For": ELSEWHERE}, False, id="a local proxy is refused"),
        pytest.param("127.0.0.1", {"Host": "example.com"}, False, id="a foreign Host is refused"),
        pytest.param("127.0.0.1", {"Host": "127.0.0.1.example.com"}, False, id="a lookalike Host is refused"),
        pytest.param("127.0.0.1", {"Origin": "http://example.com"}, False, id="a foreign Origin is refused"),
        pytest.param("127.0.0.1", {"Origin": "http://127.0.0.1:3000"}, False, id="another port is foreign"),
        pytest.param("127.0.0.1", {"Origin": "null"}, False, id="a hidden Origin is refused"),
        pytest.param("127.0.0.1", {"Sec-Fetch-Site": "cross-site"}, False, id="a cross-site load is refused"),
    ],
)
def test_without_tokens_only_local_programs_are_served(local, peer, headers, served):
    local.peer = peer
    answer = local.http.get("/v1/clusters", headers=headers)
    assert answer.status_code == (200 if served else 403)
    assert served or "podstow token create" in answer.json()["detail"]
    assert {local.http.get(path, headers=headers).status_code for path in PROBES} == {200}


def test_without_tokens_no_route_serves_another_machine(local):
    local.peer = ELSEWHERE
    for method, path in [*local.operations(), ("GET", "/later"), ("GET", "/docs")]:
        assert local.call(method, path).status_code == 403, path


def test_a_token_is_never_ignored(local):
    assert local.http.get("/v1/clusters", headers={"Authorization": "Bearer stray"}).status_code == 401


def test_every_route_needs_a_token_and_says_so(api):
    document = api.app.openapi()
    assert document["components"]["securitySchemes"]["token"]["scheme"] == "bearer"
    for method, path in api.operations():
        operation = document["paths"][path][method.lower()]
        assert operation["security"] == [{"token": []}]
        assert {"401", "403"} <= operation["responses"].keys()
        for credentials in (None, "Bearer wrong", "Bearer", "Basic YTpi", b"Bearer \xe9"):
            answer = api.call(method, path, credentials and {"Authorization": credentials}, cluster="mine")
            assert answer.status_code == 401, path
            assert answer.headers["WWW-Authenticate"].startswith("Bearer")
    assert {api.http.get(path).status_code for path in (*PROBES, "/docs", "/openapi.json")} == {200}


def test_a_route_added_later_is_closed_to_all_but_tokens_for_every_cluster(api):
    callers = [None, api.token(clusters=["mine"]), api.admin]
    assert [api.http.get("/later", headers=each).status_code for each in callers] == [401, 403, 200]


def test_a_read_token_reads_by_every_route_and_writes_by_none(api):
    reader = api.token("read", ["mine"])
    for method, path in api.operations():
        query = {"name": "web-0"} if "/explain/" in path or path.endswith("/overview/pool") else None
        status = api.call(method, path, reader, query, cluster="mine", kind="pod").status_code
        assert status in ((200, 404) if method == "GET" else (403,)), path


@pytest.mark.parametrize("query", [{}, {"wait": 30}, {"dry_run": True}, {"idempotency_key": "k"}], ids=str)
def test_no_route_tells_a_foreign_cluster_or_request_from_none(api, query):
    headers = api.token(clusters=["mine"]) | {"Idempotency-Key": "k"}
    for method, path in api.operations():
        real = api.call(method, path, headers, query, cluster="theirs", id=api.foreign_id)
        assert "theirs" not in real.text, path
        if "{" in path:
            absent = api.call(method, path, headers, query, cluster="absent", id="0" * 20)
            assert real.is_client_error and real.status_code == absent.status_code, path
            assert real.text.replace(api.foreign_id, "0" * 20) == absent.text, path
            assert real.headers == absent.headers, path


def test_the_cluster_list_does_not_hint_at_more(api):
    page = api.http.get("/v1/clusters?limit=1", headers=api.token("read", ["mine", "unborn"])).json()
    assert ([each["name"] for each in page["items"]], page["next"]) == (["mine"], None)
    assert "theirs" in api.http.get("/v1/clusters", headers=api.admin).text


def test_the_total_cost_is_of_the_clusters_that_the_token_may_see(api):
    assert api.http.get("/v1/cost", headers=api.token("read", ["mine", "unborn"])).json()["cluster"] == "mine"
    assert "theirs" in api.http.get("/v1/cost", headers=api.admin).json()["cluster"]


def test_no_spelling_of_a_path_reaches_a_foreign_cluster(api):
    headers = api.token(clusters=["mine"])
    parts = st.sampled_from(["mine", "theirs", "%74heirs", "/", "%2F", "%2e%2e", "%0A", "%00", ";", "nodes"])

    @settings(derandomize=True, deadline=None, max_examples=60, database=None)
    @given(st.lists(parts, min_size=1, max_size=5).map("".join))
    def check(spelling):
        answer = api.http.get(f"/v1/clusters/{spelling}/requests", headers=headers)
        assert answer.status_code < 500 and api.foreign_id not in answer.text

    check()


def test_a_key_used_in_a_foreign_cluster_is_free_in_ones_own(api):
    sent = api.send("keyed", api.token(clusters=["keyed"]) | {"Idempotency-Key": "k"})
    assert (sent["cluster"], sent["status"]) == ("keyed", "done")


def test_every_request_records_whose_it_was(api, local):
    assert local.send("whose")["submitter"] == "loopback"
    headers = api.token(clusters=["whose"], name="ci")
    assert api.send("whose", headers)["submitter"] == "token:ci"
    api.http.delete("/v1/clusters/whose", headers=headers)
    for body, key in ((EXAMPLE_YAML, "k"), (SANDBOX, "k"), (7, None)):
        submit(api.runtime, "message", "whose", body, key)
    items = api.http.get("/v1/clusters/whose/requests", headers=headers).json()["items"]
    assert [each["submitter"] for each in items] == ["token:ci"] * 2 + ["queue"] * 3


def test_checking_a_token_runs_no_query(api, monkeypatch):
    # With a copy that never ages, only a request could cause a read.
    monkeypatch.setattr(keyring.Keyring.catch_up, "__defaults__", (3600,))
    reads = []

    def count(_connection, _cursor, statement, *_):
        reads.extend(re.findall("FROM tokens", statement))

    event.listen(api.database.engine, "before_cursor_execute", count)
    began = time.monotonic()
    for _ in range(50):
        assert api.http.get("/later", headers=api.admin).status_code == 200
    refreshes = 2 + (time.monotonic() - began) / keyring._REFRESH_SECONDS
    event.remove(api.database.engine, "before_cursor_execute", count)
    assert len(reads) <= refreshes


def test_a_copy_that_cannot_be_renewed_lets_nobody_in(api, monkeypatch):
    def down(_database):
        raise exc.OperationalError("", None, OSError("down"))

    monkeypatch.setattr(keyring, "read_tokens", down)
    time.sleep(keyring.MAX_AGE_SECONDS)
    answer = eventually(lambda: (each := api.http.get("/later", headers=api.admin)).is_error and each)
    assert (answer.status_code, "Retry-After" in answer.headers) == (503, True)
    monkeypatch.undo()
    eventually(lambda: api.http.get("/later", headers=api.admin).is_success)


def test_a_read_that_was_waiting_gets_nothing_once_its_token_is_revoked(api):
    headers = api.token("read", name="waiter")
    arrived, released = threading.Event(), threading.Event()

    @api.app.get("/slow", include_in_schema=False)
    def slow():
        arrived.set()
        return released.wait(60)

    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(api.http.get, "/slow", headers=headers)
        assert arrived.wait(60)
        revoke_token(api.database, "waiter")
        eventually(lambda: api.http.get("/later", headers=headers).status_code == 401)
        released.set()
        assert waiting.result().status_code == 401


def test_revoking_the_last_token_takes_a_second_and_leaves_the_service_closed(database_url):
    with running(database_url) as api:
        assert api.http.get("/v1/clusters").status_code == 200
        headers = api.token(clusters=["mine"], name="only")
        assert api.http.get("/v1/clusters", headers=headers).status_code == 200
        assert revoke_token(api.database, "only")
        time.sleep(keyring.MAX_AGE_SECONDS)
        assert "revoked" in api.http.get("/v1/clusters", headers=headers).json()["detail"]
        assert api.http.get("/v1/clusters").status_code == 401


def test_no_secret_is_stored_and_no_name_is_used_twice(database):
    secret = create_token(database, "ci", "read", ["b", "a"])
    with database.read() as connection:
        assert secret[-20:] not in str(connection.execute(select(tokens)).all())
    revoke_token(database, "ci")
    (first,) = read_tokens(database)
    assert (first.clusters, first.revoked_at >= first.created_at) == ({"a", "b"}, True)
    revoke_token(database, "ci")
    with pytest.raises(NameTaken):
        create_token(database, "ci", "write", None)
    assert read_tokens(database) == [first]
    assert not revoke_token(database, "absent")


def test_a_token_s_life_from_the_command_line(tmp_path):
    def token(*arguments, **options):
        return podstow("token", *arguments, cwd=tmp_path, **options)

    assert "no file podstow.db" in token("list", code=2).stderr
    assert "--all-clusters" in token("create", "ci", code=2).stderr
    secret = token("create", "ci", "--access", "write", "--cluster", "default").stdout.strip()
    with serving("serve", "--port", "0", cwd=tmp_path) as url:
        assert "PODSTOW_TOKEN" in podstow("audit", "nodes", code=2, PODSTOW_URL=url).stderr
        caller = {"PODSTOW_URL": url, "PODSTOW_TOKEN": secret}
        podstow("submit", "examples/cluster.yaml", **caller)
        assert "token:ci" in podstow("audit", "requests", **caller).stdout
        with Client(url, cluster="other", token=secret) as client, pytest.raises(Refused) as refusal:
            client.submit(EXAMPLE_YAML)
        assert refusal.value.status == 403 and "only for these clusters: default" in str(refusal.value)
    token("revoke", "ci")
    assert re.search(r"ci +write +default +\d", token("list").stdout)
    (item,) = podstow_json("token", "list", cwd=tmp_path)["items"]
    assert item["revoked"] and secret not in str(item)


def test_only_a_write_token_may_ask_for_templates(api):
    reader, path = api.token("read"), "/v1/clusters/mine/objects"
    assert api.call("GET", path, reader).status_code == 200
    assert api.call("GET", path, reader, {"templates": "true"}).status_code == 403
    assert api.call("GET", path, api.admin, {"templates": "true"}).status_code == 200

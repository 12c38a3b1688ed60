"""Claim tokens, through the routes, the client and the command line."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta
from hashlib import sha256

import pytest
from typer.testing import CliRunner

from ledger.store.tokens import create_token, read_tokens
from models.claimants import Claimant
from podstow import Client, Refused, RequestFailed
from podstow.cli.commands import token as token_command
from podstow.cli.exits import Failure
from tests.api.manifests import pool, reference, sandbox, template
from tests.api.test_access import running
from tests.builders import node
from tests.cli.commands import podstow, podstow_json, serving
from tests.sandboxes.harness import warm_pod

OPEN = {
    ("POST", "/v1/clusters/{cluster}/requests"),
    ("GET", "/v1/requests/{id}"),
    ("GET", "/v1/clusters/{cluster}/allocations"),
    ("GET", "/v1/clusters/{cluster}/sandboxes"),
    ("GET", "/v1/clusters/{cluster}/sandboxes/{namespace}/{name}"),
}


class Caller:
    def __init__(self, api, cluster, access="claim", **terms):
        self.name, self.path, self.http = uuid.uuid4().hex, f"/v1/clusters/{cluster}", api.http
        claimant = Claimant(self.name, ("default/warm",), **terms) if access == "claim" else None
        secret = create_token(api.database, self.name, access, [cluster], claimant)
        self.headers = {"Authorization": f"Bearer {secret}"}

    def post(self, *apply, delete=(), key=None, **query):
        headers = self.headers | ({"Idempotency-Key": key} if key else {})
        body = {"apply": apply, "delete": delete}
        return self.http.post(
            f"{self.path}/requests", json=body, headers=headers, params={"wait": 60, **query}
        )

    def get(self, path, **query):
        return self.http.get(
            path if path[0] == "/" else f"{self.path}/{path}", headers=self.headers, params=query
        )


def cast(api, **terms):
    """An operator and two claim tokens, on a new cluster whose pool starts empty."""
    cluster = uuid.uuid4().hex
    admin, warm = Caller(api, cluster, "write"), pool("warm", 20)
    warm["spec"]["capacitySpec"] |= {"poolMin": 0}
    assert admin.post(node("n"), warm, pool("private", 1)).json()["status"] == "done"
    return admin, Caller(api, cluster, **terms), Caller(api, cluster)


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with running(f"sqlite:///{tmp_path_factory.mktemp('claims') / 'podstow.db'}") as api:
        yield api


@pytest.fixture(scope="module")
def callers(api):
    return cast(api)


def test_every_other_route_is_closed(api, callers):
    _, ours, _ = callers
    cluster = ours.path.rpartition("/")[2]
    assert set(api.operations()) > OPEN
    for method, path in [*set(api.operations()) - OPEN, ("GET", "/later")]:
        assert api.call(method, path, ours.headers, cluster=cluster).status_code == 403, path
    assert ours.get("events", follow=True).status_code == 403
    assert ours.get("/v1/clusters/other/sandboxes").status_code == 403
    assert ours.post(sandbox("s", "warm"), dry_run=True).status_code == 403


def with_metadata(**metadata):
    claim = sandbox("s", "warm")
    return claim | {"metadata": claim["metadata"] | metadata}


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        (node("m"), "Node m is none"),
        (pool("warm", 1), "Pool default/warm is none"),
        (warm_pod("p"), "Pod default/p is none"),
        (sandbox("s", "private"), "may not claim from default/private, only from default/warm"),
        (with_metadata(namespace="other"), "may not claim from other/warm"),
        (sandbox("s", "warm") | {"spec": {"poolRef": "*"}}, "may not claim from default/*"),
        (sandbox("s", "warm") | {"spec": {"template": template()}}, "spec.template"),
        (sandbox("s", "warm") | {"spec": {"poolRef": "warm", "template": template()}}, "spec.template"),
        (with_metadata(uid="u"), "metadata.uid"),
        (with_metadata(creationTimestamp="2000-01-01T00:00:00Z"), "creationTimestamp"),
        (
            with_metadata(annotations={"sandbox.opensandbox.io/alloc-status": '{"pods": ["p"]}'}),
            "alloc-status",
        ),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_anything_but_a_plain_claim_refuses_the_whole_request(callers, written, cause):
    admin, ours, _ = callers
    answer = ours.post(sandbox("fine", "warm"), written)
    assert answer.status_code == 403 and cause in answer.json()["detail"]
    assert admin.get("requests", submitter=f"token:{ours.name}").json()["items"] == []


def test_it_deletes_nothing_but_sandboxes(callers):
    assert callers[1].post(delete=[reference("Pool", "warm")]).status_code == 403


def test_tokens_are_kept_apart_and_concurrent_claims_stop_at_the_cap(database_url):
    with running(database_url) as api:
        admin, ours, theirs = cast(api, max_pods=5)
        foreign = theirs.post(sandbox("theirs", "warm"), key="k").json()
        assert (len(foreign["result"]["allocations"]), foreign["result"]["placements"]) == (1, [])
        assert len(admin.get(f"/v1/requests/{foreign['id']}").json()["result"]["placements"]) == 1
        with ThreadPoolExecutor(8) as threads:
            answers = list(threads.map(lambda n: ours.post(sandbox(f"s{n}", "warm", 2)).json(), range(8)))
        assert sorted(each["status"] for each in answers) == ["done"] * 2 + ["failed"] * 6
        keyed = [ours.post(sandbox("last", "warm"), key="k").json() for _ in range(2)]
        assert keyed[0] == keyed[1] and keyed[0]["status"] == "done"

        assert ours.get(f"/v1/requests/{keyed[0]['id']}").json() == keyed[0]
        assert ours.get("sandboxes/default/last").json()["owner"] == ours.name
        for query in ({}, {"wait": 30}):
            assert ours.get(f"/v1/requests/{foreign['id']}", **query).status_code == 404
            real, absent = (ours.get(f"sandboxes/default/{name}", **query) for name in ("theirs", "absent"))
            assert (real.status_code, real.text.replace("theirs", "absent")) == (404, absent.text)
        for listing in ("sandboxes", "allocations"):
            assert [len(each.get(listing).json()["items"]) for each in (admin, ours, theirs)] == [4, 3, 1]
            for query in ({"at": foreign["revision"]}, {"sandbox": "theirs"}):
                assert ours.get(listing, **query).json() == {"items": [], "next": None}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--access claim --cluster c", "--pool NAMESPACE/NAME or --namespace"),
        ("--access claim --all-clusters --pool p", "named clusters"),
        ("--access write --cluster c --max-pods 3", "need --access claim"),
        ("--access claim --cluster c --pool p --namespace ml", "write p as NAMESPACE/NAME"),
        ("--access claim --cluster c --pool ml/*", "cannot be the name of a pool"),
        ("--access claim --cluster c --pool /p", "cannot be the name of a namespace"),
        ("--access claim --cluster c --pool p --max-ttl 600", "with its unit"),
        ("--access claim --cluster c --pool p --max-ttl 0s", "with its unit"),
    ],
)
def test_a_token_that_would_not_do_what_was_meant_is_not_made(arguments, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failure = CliRunner().invoke(token_command.app, ["create", "agent", *arguments.split()]).exception
    assert isinstance(failure, Failure) and cause in str(failure)


def test_version_1_cannot_find_a_claim_token(database):
    claimant = Claimant("agent", ("a/b",), ("c",), 2, timedelta(hours=1))
    secret = create_token(database, "agent", "claim", ["c"], claimant)
    (stored,) = read_tokens(database)
    assert stored.claimant == claimant and stored.digest != sha256(secret.encode()).hexdigest()


def test_an_agent_platform_needs_no_more_than_a_claim_token(tmp_path):
    def token(arguments):
        return podstow(
            "token", "create", *arguments.split(), "--cluster", "default", cwd=tmp_path
        ).stdout.strip()

    def reported(ip):
        pod = warm_pod("a", on="n")
        return pod | {"status": pod["status"] | {"podIP": ip}}

    secrets = (
        token("admin --access write"),
        token("agent --access claim --pool warm --max-pods 3 --max-ttl 10m"),
    )
    terms = {"pools": ["default/warm"], "namespaces": [], "max_pods": 3, "max_ttl_seconds": 600}
    assert [each["claims"] for each in podstow_json("token", "list", cwd=tmp_path)["items"]] == [None, terms]
    with (
        serving("serve", "--port", "0", cwd=tmp_path) as url,
        closing(Client(url, token=secrets[0])) as admin,
        closing(Client(url, token=secrets[1])) as agent,
        ThreadPoolExecutor(1) as threads,
    ):
        warm = pool("warm", 2)
        warm["spec"]["capacitySpec"] |= {"poolMin": 0}
        admin.apply([node("n"), warm, reported("10.0.0.1")])
        with agent.sandbox("warm", fail_fast=True) as box:
            assert [each["ip"] for each in box.endpoints] == ["10.0.0.1"]
            assert box.refresh()["expire_time"] and not box.wait_for_change(0.05)
            waiting = threads.submit(box.wait_for_change, 30)
            admin.apply(reported("10.0.0.2"))
            assert waiting.result() and box.endpoints[0]["ip"] == "10.0.0.2"
            box.renew(600)
            box.scale(2)
            for change, cause in (
                ((box.renew, 9000), "allows 600 s"),
                ((box.scale, 4), "cap"),
                ((box.scale, 3), "is full"),
            ):
                with pytest.raises(RequestFailed, match=cause):
                    change[0](change[1])
            box.release(box.pods[0])
            assert [each["pod"] for each in box.endpoints] == box.pods != []
        assert list(admin.sandboxes()) == []
        with pytest.raises(Refused, match=r"spec\.template"), agent.sandbox(template=template()):
            pass
    assert podstow("replay", cwd=tmp_path).returncode == 0

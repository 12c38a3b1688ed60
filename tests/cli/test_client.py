import re
import sys
import threading
from contextlib import contextmanager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest

from podstow import Client, Refused, RequestFailed, Unavailable
from podstow.client import connection, explanations, replies, spend
from tests.cli.commands import podstow
from tests.shared import ROOT


def node(name, cpu="1"):
    status = {"allocatable": {"cpu": cpu, "pods": "9"}}
    return {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": status}


@pytest.fixture
def client(url, cluster):
    with Client(url, cluster=cluster) as client:
        yield client


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(connection, "FIRST_PAUSE_SECONDS", 0.001)


@contextmanager
def gateway(answer):
    """A server whose `answer(path, headers, body)` gives a status and a body, or None to hang up."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if reply := answer(self.path, self.headers, body):
                self.send_response(reply[0])
                self.end_headers()
                self.wfile.write(reply[1])

        do_GET = do_POST

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_the_manuals_example_runs_and_loads_only_the_client(url):
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S)[1]
    check = "\nimport sys\nassert not {'models.records', 'typer', 'pydantic', 'numpy'} & set(sys.modules)"
    done = podstow("-c", example + check, program=(sys.executable,), PODSTOW_URL=url)
    assert "agents/eval holds 2 pods" in done.stdout


def test_a_list_runs_over_all_its_pages(client):
    names = [f"n{number:04}" for number in range(1001)]
    client.apply(node(name) for name in names)
    assert [each["name"] for each in client.nodes()] == names


def test_a_cleared_cluster_keeps_its_past(client, cluster):
    client.apply(node("a"))
    before = datetime.now(UTC)
    client.wait(client.delete_cluster()["id"])
    assert list(client.nodes()) == []
    assert [each["name"] for each in client.nodes(at=before)] == ["a"]
    assert cluster in [each["name"] for each in client.clusters()]


def test_a_refusal_lists_its_problems(client):
    with pytest.raises(Refused) as refused:
        client.submit(node("a", cpu="lots"))
    assert refused.value.status == 422
    assert [each["field"] for each in refused.value.problems] == ["status.allocatable.cpu"]


def test_a_lost_reply_does_not_store_the_request_twice(url, client, cluster):
    outcomes = iter(["hang up", 502, "pass"])

    def lose_two_replies(path, headers, body):
        key = {"Idempotency-Key": headers["Idempotency-Key"]}
        stored = httpx.post(url + path, content=body, headers=key, trust_env=False)
        return {"hang up": None, 502: (502, b""), "pass": (stored.status_code, stored.content)}[
            next(outcomes)
        ]

    with gateway(lose_two_replies) as address, Client(address, cluster=cluster) as behind:
        receipt = behind.submit(node("a"))
    assert [each["id"] for each in client.requests()] == [receipt["id"]]


def test_when_retries_run_out_the_error_holds_the_key(monkeypatch):
    monkeypatch.setenv("PODSTOW_TOKEN", "sesame\n")
    seen = []

    def hang_up(path, headers, body):
        seen.append((path, headers["Authorization"], headers["Idempotency-Key"]))

    with gateway(hang_up) as address, Client(f"{address}/x", retries=2) as client:  # noqa: SIM117
        with pytest.raises(Unavailable) as unavailable:
            client.submit(node("a"))
    assert (
        seen == [("/x/v1/clusters/default/requests", "Bearer sesame", unavailable.value.idempotency_key)] * 3
    )


@pytest.mark.parametrize(
    ("reply", "error", "message"),
    [
        ((200, b"<html>"), Unavailable, "not one of Podstow's"),
        ((404, b"<html>"), Unavailable, "404"),
        ((200, b'{"id": "r", "status": "failed", "error": "no"}'), RequestFailed, "Request r failed: no"),
    ],
)
def test_a_reply_without_a_result_is_a_clear_error(reply, error, message):
    with gateway(lambda *_: reply) as address, Client(address) as client, pytest.raises(error, match=message):
        client.wait("r")


@pytest.mark.parametrize(
    "arguments",
    [{"url": "localhost:8000"}, {"url": "http://[::"}, {"cluster": ".."}, {"cluster": "a/b"}, {"token": "é"}],
    ids=str,
)
def test_a_bad_setting_is_refused_before_any_call(arguments):
    with pytest.raises(Refused):
        Client(**arguments)


RELEASED_SHAPES = {
    replies: """
        Allocation AllocationItem Bucket ClusterItem ClusterStatus Cost Distribution EventItem Explanation
        HeldPod NodeItem PackedNode PackingItem PackingResult PendingItem Placement PlacementItem PoolItem
        ProblemItem QueueStatus Receipt RequestItem RequestReply Result RunnerUp SandboxItem ServiceStatus
        Status Unschedulable
    """,
    spend: """
        LineKind Spend SpendLine UnpricedNode
    """,
    explanations: """
        Alternative AnyExplanation Bought Contender Evidence Explained Kind Lack Nearest NodeExplanation
        Occasion PodExplanation PodSource PoolVerdict PurchasePlan Requester SandboxExplanation Scoring Step
        Tenant Wait
    """,
}


@pytest.mark.parametrize("module", RELEASED_SHAPES, ids=lambda module: module.__name__)
def test_the_released_shapes_keep_their_import_paths(module):
    assert set(RELEASED_SHAPES[module].split()) - set(vars(module)) == set()


def test_a_path_to_a_csv_file_is_a_catalog(client):
    client.apply(ROOT / "examples/catalog.csv")
    assert "compute-16" in [each["name"] for each in client.events() if each["kind"] == "InstanceType"]


def test_the_command_line_and_the_blocking_client_do_not_import_asyncio():
    check = "import sys, podstow.cli, podstow.cli.remote; print('asyncio' in sys.modules)"
    assert podstow("-c", check, program=(sys.executable,)).stdout == "False\n"

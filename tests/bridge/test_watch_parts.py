"""The parts of the watch, in the test's own process."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from bridge.actuators.context import Options
from bridge.actuators.queue import WorkQueue
from bridge.kube import credentials
from bridge.kube.client import KubeError, connect
from bridge.kube.kinds import READ
from bridge.kube.permissions import check_access
from bridge.kube.trimming import POD_FIELDS, VOLUME_FIELDS, decode, sendable
from bridge.kube.watching import list_objects
from bridge.running import run_bridge
from bridge.service.client import Refused, Service
from bridge.sync import batches
from bridge.sync.delivery import Delivery
from bridge.sync.reading import Reading
from models.errors import InputError
from models.labels import DO_NOT_DISRUPT, SAFE_TO_EVICT
from models.manifests.pod_specs import PodBody, Volume
from podstow.cli import app
from tests import builders
from tests.bridge.admin import our_pod, ready_node
from tests.bridge.meddler import Handler, meddling
from tests.bridge.test_watch import MARKER, one_of_each_kind, records
from tests.sandboxes import harness
from tests.services import ClusterClient
from tests.shared import ROOT


def kept(manifest):
    return decode(manifest["kind"], json.dumps(manifest).encode())


def change(manifest, version="", created=None):
    manifest["metadata"]["creationTimestamp"] = created
    kind, name = manifest["kind"], manifest["metadata"]["name"]
    return batches.application(kind, f"default/{name}" if READ[kind].namespaced else name, manifest, version)


def rich_pod():
    volumes = [
        {"name": "token-x7k2p", "projected": {"sources": []}},
        {"name": "data", "persistentVolumeClaim": {"claimName": "data"}},
        {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {}}},
    ]
    sidecar = builders.pod_spec("250m")["containers"][0] | {"name": "side", "restartPolicy": "Always"}
    pod = builders.pod(
        "rich",
        on="a",
        groups={"group": "db"},
        labels={"sandbox.opensandbox.io/pool-name": "pool"},
        volumes=volumes,
        initContainers=[sidecar],
        host_ports=[80],
        overhead={"cpu": "10m"},
        **builders.apart(builders.HOST, app="db"),
    )
    conditions = [
        {"type": "Ready", "status": "True"},
        {"type": "PodResizePending", "status": "True", "reason": "Infeasible"},
    ]
    held = [{"name": "main", "restartCount": 2, "allocatedResources": {"cpu": "500m"}}]
    return pod | {"status": {"phase": "Running", "conditions": conditions, "containerStatuses": held}}


@pytest.mark.parametrize(
    ("fields", "shape"), [(POD_FIELDS, PodBody), (VOLUME_FIELDS, Volume)], ids=["pod", "volume"]
)
def test_every_field_that_the_service_reads_or_warns_of_is_kept(fields, shape):
    read = {field.alias or name for name, field in shape.model_fields.items()}
    assert set(fields.split()) == {*read, *shape.unhonoured}


def test_what_is_sent_reads_as_the_whole_object_does_and_holds_no_secret():
    examples = [
        each for path in ROOT.glob("examples/*.yaml") for each in yaml.safe_load_all(path.read_text())
    ]
    for manifest in [*one_of_each_kind(), rich_pod(), *(each for each in examples if each["kind"] in READ)]:
        kind = manifest["kind"]
        assert MARKER not in json.dumps(kept(manifest))
        assert Reading().fault(kind, manifest) is None
        assert Reading().record(kind, sendable(kind, kept(manifest))) == Reading().record(kind, manifest)


@pytest.mark.parametrize(
    ("manifest", "status"),
    [
        pytest.param(
            ready_node("a"), {"conditions": [{"type": "Ready", "reason": "Beat"}]}, id="a heartbeat"
        ),
        pytest.param(our_pod("p"), {"conditions": [{"type": "PodScheduled"}]}, id="our own condition"),
        pytest.param(our_pod("p"), {"podIP": "10.0.0.1"}, id="a pod's address"),
    ],
)
def test_a_change_that_scheduling_does_not_read_is_no_change(manifest, status):
    before = manifest | {"status": manifest.get("status", {"phase": "Pending"})}
    after = before | {"status": before["status"] | status}
    after["metadata"] = before["metadata"] | {"resourceVersion": "9"}
    assert sendable(before["kind"], kept(before)) == sendable(before["kind"], kept(after))


def test_room_is_taken_before_it_is_given_and_pools_stay_with_their_sandboxes():
    *_, node_pool, pool, sandbox, node, bound, _ = one_of_each_kind()
    ordered = [
        change(bound),
        change(node),
        batches.deletion("Pod", "default/gone"),
        change(node_pool),
        change(pool),
        change(sandbox, "1"),
        change(our_pod("z"), "9", "2026-01-01T00:00:00Z"),
        change(our_pod("y"), "10", "2026-01-01T00:00:00Z"),
        change(our_pod("x"), "2", "2026-01-01T00:00:01Z"),
    ]
    split = list(batches.in_batches(reversed(ordered), most_objects=1))
    assert [each for batch in split for each in batch] == ordered
    assert list(map(len, split)) == [1, 1, 1, 1, 2, 1, 1, 1]


def test_a_failed_or_refused_request_loses_no_innocent_change(ledger_service):
    ledger, rejected = ClusterClient(ledger_service, "watch-delivery"), []

    def sandbox(claim):
        labels = {"podstow.io/claim": claim}
        return builders.manifest("", "BatchSandbox", "box", labels=labels, spec={"poolRef": "pool"})

    async def deliver(batch):
        async with Service(ledger.name, ledger_service.url, "") as service:
            await Delivery(service, lambda each, _: rejected.append(each.name) or []).deliver(batch)

    ledger.send(sandbox("mine"))
    good, bad = builders.pods("good", 3), builders.pods("bad", 60, "lots")  # more than a refusal lists
    unnamed = batches.deletion("Pod", "not a name")
    asyncio.run(
        deliver([*map(change, [good[0], sandbox("theirs"), *bad, good[1]]), unnamed, change(good[2])])
    )
    assert sorted(records(ledger, "Pod")) == [f"default/good-{index}" for index in range(3)]
    assert sorted(rejected) == sorted(["default/box", "not a name", *(f"default/bad-{n}" for n in range(60))])


def test_a_batch_that_is_too_large_is_halved_and_no_held_pod_looks_free(ledger_service):
    class Narrow(Service):
        async def submit(self, body, key):
            if len(json.loads(body)["apply"]) > 1:
                raise Refused(413, "too large")
            return await super().submit(body, key)

    ledger, rejected = ClusterClient(ledger_service, "watch-halves"), []
    holder = harness.sandbox("holder")
    holder["metadata"]["annotations"] = {"sandbox.opensandbox.io/alloc-status": '{"pods": ["used"]}'}
    # The pool wants no spare pods, so it would delete one that looked free.
    batch = [harness.warm_pod("used", uid="u"), harness.node(), harness.pool(buffer=(0, 0)), holder]

    async def deliver():
        async with Narrow(ledger.name, ledger_service.url, "") as service:
            await Delivery(service, lambda each, _: rejected.append(each) or []).deliver(
                [*map(change, batch)]
            )

    asyncio.run(deliver())
    assert (rejected, list(records(ledger, "Pool"))) == ([], ["default/warm"])
    assert records(ledger, "BatchSandbox")["default/holder"].get("pods") == ["default/used"]


def is_protected(pod):
    (spec,) = builders.changes(pod).specs.values()
    return spec.do_not_disrupt is True


@pytest.mark.parametrize("mark", [{DO_NOT_DISRUPT: "true"}, {SAFE_TO_EVICT: "false"}])
def test_a_mark_against_eviction_reaches_the_service(mark):
    pod, node = builders.pod("web", on="a"), builders.node("a")
    pod["metadata"]["annotations"] = node["metadata"]["annotations"] = mark
    assert is_protected(sendable("Pod", kept(pod)))
    assert Reading().record("Node", sendable("Node", kept(node))).keep
    node["status"]["allocatable"]["cpu"] = "much"
    assert Reading().record("Node", Reading().stand_in("Node", kept(node))).keep


def test_a_pod_whose_rules_cannot_be_read_is_never_moved():
    pod = builders.pod("odd", on="a", groups={"gruop": "db"})
    assert Reading().fault("Pod", pod)
    assert is_protected(Reading().stand_in("Pod", pod))


def test_an_unreadable_node_takes_no_pods_and_an_unreadable_sandbox_keeps_its_own():
    reading, node, holder = Reading(), ready_node("a"), harness.sandbox("holder", expireTime="soon")
    node["status"]["allocatable"]["cpu"] = "1e30"
    holder["metadata"]["annotations"] = {"sandbox.opensandbox.io/alloc-status": '{"pods": ["used"]}'}
    assert reading.fault("Node", node) and reading.fault("BatchSandbox", holder)
    assert not any(reading.record("Node", reading.stand_in("Node", node)).allocatable.values())
    kept_pods = reading.record("BatchSandbox", reading.stand_in("BatchSandbox", holder)).inherited
    assert kept_pods == ("default/used",)


def test_a_list_whose_continue_token_expires_starts_again(kube, roles):
    kube.create([our_pod(f"p{index}") for index in range(7)])
    asked = []

    async def listed():
        async with connect(roles.kubeconfig("observe"), read_only=True) as api:
            request = api.request

            async def expiring(method, path, params):
                asked.append((params["limit"], "continue" in params))
                if len(asked) == 2:
                    kube.delete("Pod", "p0")
                    raise KubeError(410, "Expired", "The provided continue parameter is too old")
                return await request(method, path, params=params)

            with pytest.raises(PermissionError):
                await request("DELETE", READ["Pod"].path("default/p1"))
            api.request = expiring
            return (await list_objects(api, READ["Pod"], page_items=1))[0]

    assert list(asyncio.run(listed())) == [f"default/p{index}" for index in range(1, 7)]
    assert asked == [(1, False), (1, True), (4, False), (4, True)]


def refusal(kubeconfig, context=None, cluster="unused", **options):
    with pytest.raises(InputError) as raised:
        asyncio.run(asyncio.wait_for(run_bridge(kubeconfig, context, cluster, Options(**options)), 60))
    return str(raised.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        pytest.param(None, "there is no such file", id="missing"),
        pytest.param("", "is not a kubeconfig", id="empty"),
        pytest.param(f"a: b\nusers: [{MARKER}", "is not valid YAML at line 2", id="cut short"),
        pytest.param("kind: Config", "current-context", id="no context"),
        pytest.param(
            f"current-context: a\ncontexts: [{{name: a, token: {MARKER}}}]", "context", id="half a context"
        ),
    ],
)
def test_a_bad_kubeconfig_is_named_and_never_quoted(tmp_path, text, cause):
    path = tmp_path / "config"
    if text is not None:
        path.write_text(text)
    message = refusal(path)
    assert (message.startswith(f"{path}: "), cause in message, MARKER in message) == (True, True, False), (
        message
    )


def test_what_would_be_refused_later_stops_the_start(roles, control_plane, ledger_service, monkeypatch):
    monkeypatch.setenv("PODSTOW_URL", ledger_service.url)
    assert "nowhere" in refusal(control_plane.kubeconfig, "nowhere")
    assert "may not create pods/binding." in refusal(roles.kubeconfig("observe"))
    assert "list nodeclaims, watch nodeclaims" in refusal(roles.kubeconfig("schedule"), node_claims=True)
    assert ledger_service.url in refusal(roles.kubeconfig("observe"), cluster="no name", observe=True)
    assert CliRunner().invoke(app, ["kube", "--observe", "--node-claims"]).exit_code == 2


@pytest.mark.parametrize("verb", ["list", "watch"])
def test_one_forbidden_read_stops_the_start_before_anything_is_sent(
    kube, bridge, control_plane, tmp_path, verb
):
    class Forbidding(Handler):
        def do_GET(self):
            if "/jobs?" in self.path and ("watch=true" in self.path) == (verb == "watch"):
                self.answer(403)
            else:
                self.serve()

    with meddling(control_plane, control_plane.token, Handler.relay, tmp_path, Forbidding) as kubeconfig:
        running = bridge(kubeconfig=kubeconfig)
        assert running.process.wait(60) == 2
    assert f"this user may not {verb} jobs." in running.log()
    assert running.ledger.get("requests").status_code == 404


def test_a_first_start_binds_without_the_libraries_that_are_slow_to_import(kube, bridge):
    kube.create(ready_node("a"), our_pod("web"))
    running = bridge(start=False)
    running.environment["PYTHONPROFILEIMPORTTIME"] = "1"
    running.start().eventually(lambda: kube.node_of("web"))
    running.eventually(lambda: records(running.ledger, "Pod")["default/web"].get("bound"))
    imported = {line.rpartition("|")[2].strip() for line in running.log().splitlines()}
    imported |= {name.partition(".")[0] for name in imported}
    assert {"aiohttp", "bridge.running"} <= imported
    # Typer loads pydantic to read any command line. What costs more is to build our models on it.
    pydantic_models = {"models.manifests", "worker.environment", "pydantic_settings"}
    assert imported.isdisjoint({"httpx", "prometheus_client", "aiohttp.web", "numpy", *pydantic_models})


def test_the_bridge_itself_does_not_import_pydantic():
    script = "import sys, bridge.running, worker.logs; sys.exit('pydantic' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=False).returncode == 0


def test_a_pod_uses_its_service_account(roles, control_plane, tmp_path, monkeypatch):
    (tmp_path / "token").write_text(roles.token("observe"))
    (tmp_path / "ca.crt").symlink_to(control_plane.authority)
    monkeypatch.setattr("bridge.kube.kubeconfig.SERVICE_ACCOUNT", tmp_path)
    monkeypatch.delenv("KUBECONFIG")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", control_plane.url.rpartition(":")[2])

    async def source():
        async with connect(None) as api:
            await check_access(api, READ.values(), Options(observe=True))
            return api.credentials.source

    assert asyncio.run(source()) == "the pod's service account"


def test_an_exec_plugin_is_asked_again_when_its_token_is_refused(control_plane, tmp_path, monkeypatch):
    """Even though the token has not reached the end that it stated."""
    version, reply = "client.authentication.k8s.io/v1", tmp_path / "credential"
    config = json.loads(control_plane.kubeconfig.read_text())
    script = f"print(open({str(reply)!r}).read())"
    config["users"][0]["user"] = {
        "exec": {"apiVersion": version, "command": sys.executable, "args": ["-c", script]}
    }
    Path(tmp_path, "config").write_text(json.dumps(config))
    monkeypatch.setattr(credentials, "REST_SECONDS", 0)

    def issue(token):
        status = {"token": token, "expirationTimestamp": "2999-01-01T00:00:00Z"}
        reply.write_text(json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status}))

    async def namespaces():
        issue("revoked")
        async with connect(tmp_path / "config") as api:
            issue(control_plane.token)
            return (await list_objects(api, READ["Namespace"]))[0]

    assert "default" in asyncio.run(namespaces())


def test_a_name_is_never_handled_twice_at_once_and_is_tried_again_after_a_fault():
    async def scenario():
        calls, done = [], asyncio.Event()

        async def handle(name):
            calls.append("begin")
            if len(calls) == 1:
                queue.add(name)
                queue.add(name)
            await asyncio.sleep(0)
            calls.append("end")
            if len(calls) == 4:
                raise KubeError(500, "InternalError", "once")
            if len(calls) == 6:
                done.set()

        queue = WorkQueue(handle, concurrency=4)
        queue.add("a")
        queue.add("a")
        workers = asyncio.create_task(queue.run())
        await asyncio.wait_for(done.wait(), 60)
        workers.cancel()
        return calls

    assert asyncio.run(scenario()) == ["begin", "end"] * 3


def test_a_line_that_stands_gets_more_workers_up_to_the_limit():
    async def scenario():
        running, most, full, done = set(), 0, asyncio.Event(), asyncio.Queue()

        async def handle(name):
            nonlocal most
            running.add(name)
            most = max(most, len(running))
            if len(running) == 11:
                asyncio.get_running_loop().call_later(0.2, full.set)
            await full.wait()
            running.remove(name)
            done.put_nowait(name)

        queue = WorkQueue(handle, concurrency=11)
        workers = asyncio.create_task(queue.run())
        for _ in range(2):  # the workers that left come back
            full.clear()
            for number in range(30):
                queue.add(str(number))
            assert len({await done.get() for _ in range(30)}) == 30
        workers.cancel()
        return most

    assert asyncio.run(asyncio.wait_for(scenario(), 60)) == 11

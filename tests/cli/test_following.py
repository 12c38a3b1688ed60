"""`audit` with filters and --follow, and the example launcher, on the real service."""

import csv
import json
import signal
import subprocess
import sys
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta

import pytest

from podstow import Client, Refused
from tests.api.manifests import catalog, reference
from tests.builders import node, node_pool, pod, settings, taint
from tests.cli.commands import PODSTOW, environment, podstow, podstow_json, running
from tests.servers import eventually
from tests.shared import ROOT

AT_ONCE = {"idle": "10ms", "max": "10ms"}


@pytest.fixture
def client(url, cluster):
    with Client(url, cluster=cluster) as client:
        yield client


@contextmanager
def following(url, cluster, *options):
    command = [*PODSTOW, "audit", "events", "--follow", "--cluster", cluster, *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A test run that was started in the background would pass on its deafness to Ctrl-C.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(command, cwd=ROOT, env=environment(PODSTOW_URL=url), **pipes) as process:
        signal.signal(signal.SIGINT, before)
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("output", "names"),
    [
        ("table", lambda lines: (line.split()[4] for line in lines if not line.startswith("Id "))),
        ("json", lambda lines: (json.loads(line)["name"] for line in lines)),
        ("csv", lambda lines: (row["name"] for row in csv.DictReader(lines))),
    ],
)
def test_follow_prints_each_event_as_it_happens_and_stops_quietly(url, cluster, client, output, names):
    client.apply([node("n1"), pod("old", namespace="shop")])
    with following(url, cluster, "-n", "shop", "-o", output) as process:
        printed = names(process.stdout)
        assert next(printed) == "shop/old"
        client.apply([pod("other"), pod("new", namespace="shop")])
        assert next(printed) == "shop/new"
        if output == "table":
            process.send_signal(signal.SIGINT)
        else:
            process.stdout.close()
            client.apply(pod("unread", namespace="shop"))
        assert process.wait(60) == (130 if output == "table" else 141)
        assert not process.stderr.read().strip()


def test_filters_take_pythons_types_and_reach_the_service(url, cluster, client):
    client.apply([node("n1"), pod("web", labels={"app": "web", "tier": "a"}), pod("db", namespace="shop")])

    def placed(**filters):
        return [each["pod"] for each in client.placements(**filters)]

    assert placed(selector={"app": "web", "tier": "a"}) == placed(pod="web") == ["default/web"]
    assert placed(namespace="shop", since=timedelta(hours=1), node="n1") == ["shop/db"]
    assert placed(until=date(2020, 1, 1)) == placed(since=datetime.now(UTC)) == placed(at="1h") == []
    flags = ["-l", "app=web", "-l", "tier!=b", "--node", "n1", "--since", "2h", "--submitter", "loopback"]
    listed = podstow_json("audit", "placements", "--cluster", cluster, *flags, PODSTOW_URL=url)
    assert [each["pod"] for each in listed["items"]] == ["default/web"]
    flags = ["--type", "node.applied", "--type", "pod.deleted"]
    listed = podstow_json("audit", "events", "--cluster", cluster, *flags, PODSTOW_URL=url)
    assert [each["name"] for each in listed["items"]] == ["n1"]
    with pytest.raises(Refused, match="`node` takes one value"):
        placed(node=["n1", "n2"])


def test_cost_and_explanations_come_through_the_client_and_the_command(url, cluster, client):
    client.apply([settings(packWindow=AT_ONCE), catalog(), pod("web", namespace="shop")])
    assert client.explain("pod", "shop/web")["purchase"]["instance_type"] == "big"
    until = datetime.now(UTC)
    flags = ["--by", "namespace", "--since", "2020-01-01", "--until", until.isoformat()]
    spend = podstow_json("audit", "cost", "--cluster", cluster, *flags, PODSTOW_URL=url)
    assert spend == client.cost(by="namespace", since=date(2020, 1, 1), until=until)
    assert spend["by"] == "namespace"


@pytest.mark.parametrize(
    "arguments",
    [
        "nodes --follow",
        "events --start-after=now",
        "nodes --by=namespace",
        "cost --at=2h",
        "nodes --type=node.planned",
        "placements --node=a --node=b",
    ],
)
def test_a_flag_that_would_be_ignored_is_refused(url, arguments):
    flag = arguments.split()[1].partition("=")[0]
    refused = podstow("audit", *arguments.split(), code=2, PODSTOW_URL=url)
    assert f"Invalid value for {flag}" in refused.stderr


def test_the_example_launches_each_planned_node_once_across_its_own_restart(url, cluster, client, tmp_path):
    def launcher(script):
        commands = ["--launch", f"sh -c '{script}'", "--terminate", "sh -c 'echo $NODE_NAME >> ended'"]
        program = (sys.executable, ROOT / "examples/launcher.py")
        return running("--cluster", cluster, *commands, cwd=tmp_path, program=program, PODSTOW_URL=url)

    def buy(name):
        wanted = pod(name, "3", tolerations=[{"operator": "Exists"}])
        return client.apply(wanted)["packings"][0]["nodes"][0]["name"]

    def await_event(kind, name):
        return eventually(lambda: [each for each in client.events(node=name) if each["type"] == kind])[0]

    def await_place(event):
        place = tmp_path / f"{cluster}.place"
        eventually(lambda: place.exists() and int(place.read_text().split("-")[0]) >= event["revision"])

    pool = node_pool(taints=[taint("batch")])
    client.apply([settings(packWindow=AT_ONCE, readiness="Reported"), catalog(), pool])
    record = "echo $NODE_NAME $INSTANCE_TYPE >> launched"
    with launcher(record):
        first = buy("a")
        arrived = await_event("node.arrived", first)
        client.wait(client.submit({"delete": [reference("Pod", "a")]})["id"])
        await_place(await_event("node.released", first))
        eventually((tmp_path / "ended").exists)
        second = buy("b")
        await_place(await_event("node.arrived", second))
    third = buy("c")
    with launcher(f"{record}; false"):
        await_event("node.launch_failed", third)

    planned = await_event("node.planned", first)["object"]
    assert all(arrived["object"][part] == planned[part] for part in ("allocatable", "labels", "taints"))
    assert (tmp_path / "launched").read_text().splitlines() == [f"{n} big" for n in (first, second, third)]
    assert (tmp_path / "ended").read_text().split() == [first]

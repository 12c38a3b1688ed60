import os
import re
import subprocess
import sys

import pytest

from tests.cli.commands import PODSTOW, documents, environment, podstow, podstow_json
from tests.shared import ROOT

FILES = ["examples/cluster.yaml", "examples/release.yaml", "examples/sandboxes.yaml"]
NODE = {
    "apiVersion": "v1",
    "kind": "Node",
    "metadata": {"name": "n"},
    "status": {"allocatable": {"cpu": "4", "memory": "4Gi", "pods": "9"}},
}


def pod(cpu="1", **spec):
    containers = [{"name": "main", "image": "app", "resources": {"requests": {"cpu": cpu}}}]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "p"},
        "spec": {"containers": containers, **spec},
    }


def test_the_examples_show_each_kind_of_outcome():
    result = podstow_json("plan", *FILES, "--catalog", "examples/catalog.csv")
    nodes = {each["pod"]: each["node"] for each in result["placements"]}
    assert nodes["shop/db"] == "node-db"
    assert {nodes["shop/web-0"], nodes["shop/web-1"]} == {"node-a", "node-b"}
    bought = [pod for packing in result["packings"] for node in packing["nodes"] for pod in node["pods"]]
    assert [name.rpartition("-")[0] for name in bought] == ["shop/indexer"] * 3
    assert [(len(each["pods"]), each["missing"]) for each in result["allocations"]] == [(2, 0)]
    assert [each["name"] for each in result["unschedulable"]] == ["shop/forecast"]
    assert result["warnings"] == []
    assert podstow_json("plan", "examples", "--catalog", "examples/catalog.csv") == result


def test_the_manual_shows_the_real_output():
    tutorial = (ROOT / "docs/tutorial.md").read_text()
    shown = re.search(r"\$ podstow plan examples\n(.*?)```", tutorial, re.S)[1]
    assert podstow("plan", "examples", COLUMNS="100").stdout == shown


def test_explain_gives_each_node_its_reason_or_score():
    output = podstow("plan", "examples", "--explain", "--all").stdout
    assert "Why shop/forecast waits" in output
    assert "Why shop/db goes to node-db" in output
    assert re.search(r"Not node-db: .*taint", output)
    assert re.search(r"^Weighted total +\d", output, re.M)


def test_a_folder_gives_its_visible_manifests_at_any_depth(tmp_path):
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep/pod.YML").write_text(documents(pod()))
    (tmp_path / "deep/loop").symlink_to(tmp_path)
    (tmp_path / ".hidden.yaml").write_text("{")
    (tmp_path / "notes.txt").write_text("{")
    result = podstow_json("plan", "-", tmp_path, stdin=documents(NODE))
    assert result["placements"] == [{"pod": "default/p", "node": "n"}]


def test_a_flag_overrides_one_setting_and_leaves_the_others():
    from models.batches import Changes
    from models.records import Cluster
    from podstow.cli.commands.plan import _with_settings

    stated = Changes(apply=(Cluster("default", profile="classic", allocator="packed", node_fee=2),))
    changes = _with_settings(stated, profile=None, packer="classic", allocator="spread")
    assert changes.apply == (Cluster("default", profile="classic", packer="classic", node_fee=2),)
    assert _with_settings(Changes(), profile="classic").apply == (Cluster("default", profile="classic"),)


@pytest.mark.parametrize(
    ("cpu", "code"), [pytest.param("4", 0, id="all placed"), pytest.param("5", 1, id="one left waiting")]
)
def test_strict_sets_the_exit_code_and_still_gives_the_result(cpu, code):
    result = podstow_json("plan", "-", "--strict", stdin=documents(NODE, pod(cpu)), code=code)
    assert len(result["unschedulable"]) == code


def test_bad_input_names_the_file_object_and_field(tmp_path):
    (tmp_path / "bad.yaml").write_text(documents(pod("lots")))
    done = podstow("plan", tmp_path, code=2)
    assert re.search(r"bad\.yaml.*default/p.*requests\.cpu", done.stderr)
    assert done.stdout == ""


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["plan"], "FILE"),
        (["plan", "absent.yaml"], "absent.yaml: No such file"),
        (["plan", "migrations"], "migrations: this folder holds no"),
        (["plan", "examples", "--catalog", "docs"], "docs: Is a directory"),
        (["plan", "examples", "--profile", "fancy"], "'fancy'"),
        (["plan", "examples", "--packer", "fancy"], "--packer"),
        (["plan", "examples", "--config", "absent.yaml"], "absent.yaml"),
        (["worker", "--autoscale", "1,4"], "--autoscale"),
        (["worker", "--queues", "mail"], "--queues"),
        (["audit", "cost", "--at", "1"], "--at"),
        (["delete", "gadget", "x"], "gadget"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_bad_usage_exits_2_and_names_the_cause(arguments, named):
    assert named in podstow(*arguments, code=2, PODSTOW_URL="unused").stderr


def test_the_configuration_may_come_from_the_environment():
    assert "absent.yaml" in podstow("plan", "examples", code=2, PODSTOW_CONFIG="absent.yaml").stderr


@pytest.mark.parametrize("output", ["table", "json"])
def test_a_closed_pipe_ends_the_command_quietly(output):
    reader, writer = os.pipe()
    os.close(reader)
    command = [*PODSTOW, "plan", "examples", "-o", output]
    done = subprocess.run(
        command, stdout=writer, stderr=subprocess.PIPE, text=True, cwd=ROOT, env=environment()
    )
    os.close(writer)
    assert done.returncode == 141
    assert "Error" not in done.stderr


def test_plan_loads_nothing_of_the_service():
    done = podstow("plan", "examples", program=(sys.executable, "-X", "importtime", "-m", "podstow"))
    loaded = set(re.findall(r"\| +(\w+)", done.stderr))
    assert "numpy" in loaded
    assert not loaded & {"httpx", "sqlalchemy", "celery", "fastapi", "redis", "alembic"}


def test_version():
    assert re.fullmatch(r"podstow \d+\.\d+\.\d+\S*\n", podstow("--version").stdout)

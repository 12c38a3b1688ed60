import csv
import io
import re
import socket
import sys

import pytest

from tests.cli.commands import documents, podstow, podstow_json
from tests.shared import ROOT


@pytest.fixture(scope="module")
def examples(url):
    """The result of sending the examples to a cluster that the tests only read."""
    return podstow_json("submit", "examples", "--wait", "--cluster", "examples", PODSTOW_URL=url)


def test_submit_a_dry_run_and_plan_agree(url, examples, cluster):
    assert podstow_json("plan", "examples") == examples
    assert podstow_json("submit", "examples", "--dry-run", "--cluster", cluster, PODSTOW_URL=url) == examples
    assert cluster in podstow("audit", "nodes", "--cluster", cluster, code=2, PODSTOW_URL=url).stderr


@pytest.mark.parametrize(
    ("listing", "pattern"),
    [
        ("placements", r"shop/db +node-db +3 +24 GiB"),
        ("packings", r"Cost +\d+\.\d+ an hour"),
        ("allocations", r"agents/eval +agents/python "),
        ("sandboxes", r"agents/eval +agents/python +2/2"),
        ("pools", r"agents/python +\d+ +[1-9]\d* +\d+ +\d+ +\d+-\d+"),
        ("pending", r"1 pod: shop/forecast\n  0/\d+ nodes are available"),
        ("nodes", r"node-db +1 +3/4 +24/32 GiB"),
        ("requests", r"1: 1 done"),
        ("events", r"\d+ pod\.placed"),
    ],
)
def test_each_list_comes_in_three_formats(url, examples, listing, pattern):
    def audit(*options):
        return podstow("audit", listing, "--cluster", "examples", *options, PODSTOW_URL=url).stdout

    assert re.search(pattern, audit())
    items = podstow_json("audit", listing, "--cluster", "examples", PODSTOW_URL=url)["items"]
    rows = list(csv.DictReader(io.StringIO(audit("-o", "csv"))))
    assert len(rows) == len(items) > 0
    assert rows[0].keys() == items[0].keys()


def test_the_manuals_commands_run_and_the_past_stays(url, cluster):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S)
    for line in "".join(blocks).splitlines():
        podstow(*line.split()[1:], "--cluster", cluster, PODSTOW_URL=url)

    def pods(*options):
        listed = podstow_json("audit", "placements", "--cluster", cluster, *options, PODSTOW_URL=url)
        return {each["pod"] for each in listed["items"]}

    assert pods("--at", "2") - pods() == {"shop/web-0", "shop/web-1", "shop/cache"}


def test_a_key_makes_submit_safe_to_repeat_and_wait_gives_the_result(url, cluster):
    command = ["submit", "examples/release.yaml", "--cluster", cluster, "--idempotency-key", "one"]
    receipt = podstow_json(*command, PODSTOW_URL=url)
    assert f"podstow wait {receipt['id']}" in podstow(*command, PODSTOW_URL=url).stdout
    result = podstow_json("wait", receipt["id"], "--strict", code=1, PODSTOW_URL=url)
    assert len(result["unschedulable"]) == 8


def test_a_wait_that_times_out_says_how_to_go_on(url, cluster):
    window = {"idle": "1h", "max": "1h"}
    slow = {"apiVersion": "podstow.io/v1", "kind": "Cluster", "metadata": {"name": "default"}}
    command = ["submit", "examples", "-", "--cluster", cluster, "--timeout", "0.1"]
    done = podstow(
        *command, stdin=documents(slow | {"spec": {"packWindow": window}}), code=1, PODSTOW_URL=url
    )
    assert re.search(r"is still (queued|packing)\. .*podstow wait", done.stderr)


def test_a_bad_file_is_named_and_nothing_is_sent(url, cluster, tmp_path):
    (tmp_path / "prices.csv").write_text("name,price,cpu,memory,pods\nsmall,cheap,1,1Gi,9\n")
    done = podstow("submit", "examples/cluster.yaml", tmp_path, "--cluster", cluster, code=2, PODSTOW_URL=url)
    assert re.search(r"prices\.csv.*price", done.stderr)
    podstow("audit", "requests", "--cluster", cluster, code=2, PODSTOW_URL=url)


def test_what_the_service_refuses_exits_2(url, examples):
    done = podstow(
        "audit", "nodes", "--cluster", "examples", "--at", "noon", "-o", "csv", code=2, PODSTOW_URL=url
    )
    assert "expected a revision" in done.stderr
    assert done.stdout == ""


def test_an_unreachable_service_is_named_without_its_password():
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unlistening.getsockname()[1]}"
        done = podstow("submit", "examples", code=1, PODSTOW_URL=f"http://me:secret@{address}")
    assert f"Cannot reach Podstow at http://{address}" in done.stderr
    assert "podstow serve" in done.stderr
    assert "secret" not in done.stderr


def test_the_demo_shows_every_outcome_and_ignores_the_users_settings(tmp_path):
    program = (sys.executable, ROOT / "examples/demo.py")
    output = podstow(
        program=program, cwd=tmp_path, PODSTOW_DATABASE_URL=f"sqlite:///{tmp_path}/mine.db"
    ).stdout
    for part in ("shop/db", "an hour", "agents/eval", "shop/forecast", "Insufficient memory"):
        assert part in output
    assert list(tmp_path.iterdir()) == []


def test_delete_claims_only_what_it_deleted(url, cluster):
    podstow("submit", "examples/release.yaml", "--cluster", cluster, PODSTOW_URL=url)
    done = podstow("delete", "pod", "shop/web-0", "web-1", "--cluster", cluster, PODSTOW_URL=url)
    assert done.stdout.splitlines() == [
        f"Deleted from cluster {cluster}: Pod shop/web-0",
        "Warning: Pod default/web-1 was not deleted: there is none.",
    ]


def test_delete_does_not_create_a_misspelt_cluster(url, cluster):
    assert cluster in podstow("delete", "pod", "a", "--cluster", cluster, code=2, PODSTOW_URL=url).stderr
    podstow("audit", "requests", "--cluster", cluster, code=2, PODSTOW_URL=url)


def test_naming_one_cluster_does_not_reset_the_settings_of_another(url, examples):
    done = podstow("delete", "cluster", "prod", "--cluster", "examples", code=2, PODSTOW_URL=url)
    assert "would reset the settings of cluster examples" in done.stderr

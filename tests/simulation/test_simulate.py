"""`podstow simulate` on timelines: the arithmetic of the bill, the formats, and what is refused."""

import json
import re
from html.parser import HTMLParser

import pytest

from models.errors import InputError
from models.manifests import Source
from models.manifests.limits import read_limits
from scheduler.config import Config
from scheduler.simulation.timeline import read_timeline
from tests import builders as b
from tests.cli.commands import documents, podstow, podstow_json
from tests.sandboxes.harness import pool, sandbox

CATALOG = [b.instance_type("small", "2", "8Gi", 1), b.instance_type("large", "16", "64Gi", 7)]


def lines(*steps):
    return "".join(json.dumps({"at": at, "apply": applied}) + "\n" for at, *applied in steps)


def web(replicas):
    return b.workload("Deployment", "web", replicas=replicas)


SCALED_DOWN = lines((0, *CATALOG, web(16)), (3600, web(2)), (36000,))


def read(text):
    return read_timeline(Source("day.jsonl", text.encode()), Config(), read_limits())


def test_a_node_is_billed_from_its_launch_and_runs_pods_once_it_has_booted(tmp_path):
    (catalog := tmp_path / "catalog.json").write_text(documents(*CATALOG))
    result = podstow_json("simulate", "-", catalog, "--boot=2m", stdin=lines((0, b.pod("one")), (3601,)))
    [node], [stay] = result["history"]["nodes"], result["history"]["stays"]
    assert (node["instance_type"], node["launched"], node["terminated"]) == ("small", 1, None)
    assert stay == {"pod": "default/one", "node": node["name"], "since": 121, "until": None}
    assert (result["bill"], result["longest_wait"], result["evictions"]) == (1, 121, 0)
    assert result["lower_bound"] == pytest.approx(1, abs=0.001)


def test_the_floor_stays_under_the_bill_when_pods_go_between_samples():
    result = podstow_json("simulate", "-", stdin=lines((0, *CATALOG, web(16)), (100, web(0)), (900,)))
    first, second = result["samples"]
    assert 0 < first["floor"] <= first["cost"] < 7 and second["floor"] == 0
    assert (first["cost"] * 600 + second["cost"] * 300) / 3600 == pytest.approx(result["bill"], abs=1e-5)
    assert 0 < result["lower_bound"] <= result["bill"]


def test_a_dearer_eviction_gives_a_calmer_and_dearer_run():
    options = ("--eviction-cost=0.02", "--eviction-cost=1000")
    cheap, dear = podstow_json("simulate", "-", *options, stdin=SCALED_DOWN)["runs"]
    never = podstow_json("simulate", "-", "--consolidation=never", stdin=SCALED_DOWN)
    assert [run["evictions"] for run in (cheap, dear, never)] == [2, 0, 0]
    assert dear["bill"] == never["bill"] == pytest.approx(70, abs=0.01)
    large, small = cheap["history"]["nodes"]
    assert 3600 < small["launched"] < 3900 and small["launched"] + 60 <= large["terminated"] < 4200


def test_the_page_draws_each_run_and_keeps_the_users_text_as_text():
    odd = {"apiVersion": "example.com/v1", "kind": "<script>", "metadata": {"name": "odd"}}
    options = ("--eviction-cost=0.02", "--eviction-cost=1000", "-o", "html")
    page = podstow("simulate", "-", *options, stdin=lines((0, odd)) + SCALED_DOWN).stdout
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.append(tag)
    parser.feed(page)
    assert tags.count("path") == 3 and "script" not in tags
    assert "&lt;script&gt;" in page and "<td>70.00</td>" in page


def test_pods_that_never_run_are_not_passed_off_as_a_saving():
    shown = podstow("simulate", "-", stdin=lines((0, *CATALOG, b.pod("huge", "99")), (600,))).stdout
    assert "1 pod had still never run" in shown


def test_a_timeline_saved_on_windows_reads_the_same():
    saved = "\ufeff" + SCALED_DOWN.replace("\n", " \r\n\r\n")
    assert [step[:2] for step in read(saved)] == [step[:2] for step in read(SCALED_DOWN)]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('{"at": 59}', "at: 59 is out of order"),
        ('{"at": "90"}', "at: must be a number"),
        ('{"at": true}', "at: must be a number"),
        ('{"at": 1767571200}', "counts seconds from the timeline's start"),
        ('{"apply": []}', "at: is required"),
        ('{"at": 90, "aply": []}', "aply"),
        ('{"at": 90, "apply": [', ""),
        ("[90]", "must be one JSON object"),
        (lines((90, b.pod("one", "lots"))), "Pod default/one"),
    ],
)
def test_a_bad_line_is_named_by_its_number(line, said):
    with pytest.raises(InputError) as refused:
        read(f'{{"at": 60}}\n\n{line}')
    assert str(refused.value).startswith("day.jsonl: line 3") and said in str(refused.value)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ((), "Name a TIMELINE"),
        (("-",), "covers no time"),
        (("absent.jsonl",), "absent.jsonl"),
        (("-", "--since=7d"), "needs --cluster"),
        (("-", "--eviction-cost=nan"), "not an amount"),
        (("-", "--boot=soon"), "--boot"),
    ],
)
def test_bad_usage_is_refused(arguments, said):
    assert said in podstow("simulate", *arguments, code=2).stderr


def test_claims_are_warm_or_wait_and_idle_pods_cost_their_share():
    big = b.instance_type("four", "4", "64Gi", 3.6)
    claims = (191, sandbox("warm")), (201, sandbox("cold")), (990, sandbox("unserved", 3))
    timeline = lines((0, big, pool(buffer=(1, 1), scaleStrategy={"maxUnavailable": 9})), *claims, (1000,))
    result = podstow_json("simulate", "-", stdin=timeline)
    assert [(each["until"], each["served"], each["warm"]) for each in result["history"]["claims"]] == [
        (191, True, True),
        (221, True, False),
        (None, False, False),
    ]
    idle_seconds = (191 - 91) + (990 - 231)
    assert result["pools"] == [
        {
            "name": "default/warm",
            "claims": 3,
            "warm_claims": 1,
            "unserved_claims": 1,
            "mean_wait": 10,
            "longest_wait": 20,
            "idle_pod_hours": pytest.approx(idle_seconds / 3600, abs=1e-6),
            "idle_cost": pytest.approx(idle_seconds * 0.9 / 3600),
        }
    ]
    assert re.search(r"default/warm: warm +33\.33%", podstow("simulate", "-", stdin=timeline).stdout)

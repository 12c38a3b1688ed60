import csv
import io
import json
import re
import sys
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from models.errors import InputError
from tests.catalog.replies import DEFAULTS, M5, NAMES, PAGES, convert, described, offered, product, read, spot
from tests.cli.commands import documents, podstow, podstow_json
from tests.shared import public_data

TYPES = {"InstanceTypes": [M5]}
PRICES = {"PriceList": [product("m5.large", 0.096)]}
A, B = "us-east-1a", "us-east-1b"


def rows(**changed):
    text = convert(*PAGES.values(), setup=replace(DEFAULTS, **changed)).text
    return {row["name"]: row for row in csv.DictReader(io.StringIO(text))}


def prices(*pages, **options):
    offerings = read(convert(TYPES, *pages, **options).text)["m5.large"].offerings
    return {(each.capacity_type, each.zone): each.price for each in offerings}


@pytest.mark.parametrize("name", NAMES)
def test_sizes_and_labels_are_karpenters(name):
    with public_data("ec2-us-east-1.csv").open() as file:
        expected = next(row for row in csv.DictReader(file) if row["name"] == name)
    del expected["price"]
    ours = rows()[name]
    ours["nvidia.com/gpu"] = ours["nvidia.com/gpu"] or "0"
    assert {column: ours[column] for column in expected} == expected


@pytest.mark.parametrize(
    ("name", "options", "cells"),
    [
        ("m5.large", {}, {"memory": "6903Mi", "capacity:memory": "7577Mi", "capacity:cpu": "2"}),
        ("m5.large", {}, {"ephemeral-storage": "17408Mi", "capacity:ephemeral-storage": "20480Mi"}),
        ("m5.large", {"disk_gib": 100, "instance_store": True}, {"ephemeral-storage": "91136Mi"}),
        ("g4dn.xlarge", {"instance_store": True}, {"ephemeral-storage": "106264Mi"}),
        ("m5.large", {"max_pods": 110}, {"pods": "110", "memory": "6012Mi"}),
        ("m5.large", {"max_pods": 10}, {"pods": "10", "memory": "6903Mi"}),
        ("m5.large", {"vm_memory_overhead": 0}, {"memory": "7518Mi"}),
        ("g4ad.xlarge", {}, {"amd.com/gpu": "1", "nvidia.com/gpu": ""}),
        ("p4d.24xlarge", {}, {"vpc.amazonaws.com/efa": "4", "pods": "737"}),
        ("inf1.xlarge", {}, {"aws.amazon.com/neuron": "1", "aws.amazon.com/neuroncore": "4"}),
    ],
)
def test_sizes_follow_the_type_and_the_nodes_setup(name, options, cells):
    assert rows(**options)[name].items() >= cells.items()


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("g4dn.xlarge", {"size": "xlarge", "cpu": "4", "memory": "16384", "local-nvme": "125"}),
        ("g4dn.xlarge", {"gpu-manufacturer": "nvidia", "gpu-memory": "16384", "ebs-bandwidth": "3500"}),
        ("inf1.xlarge", {"accelerator-name": "inferentia", "accelerator-count": "1", "gpu-count": ""}),
        ("m7i-flex.large", {"capability-flex": "true", "local-nvme": "", "network-bandwidth": "5000"}),
    ],
)
def test_well_known_labels(name, labels):
    row = rows()[name]
    assert {key: row[f"label:karpenter.k8s.aws/instance-{key}"] for key in labels} == labels


@pytest.mark.parametrize(
    "other",
    [
        {"operatingSystem": "Windows"},
        {"tenancy": "Dedicated"},
        {"tenancy": "Host"},
        {"preInstalledSw": "SQL Web"},
        {"licenseModel": "Bring your own license"},
        {"capacitystatus": "UnusedCapacityReservation"},
        {"marketoption": "CapacityBlock"},
        {"locationType": "AWS Local Zone", "regionCode": "us-east-1-bos-1"},
    ],
    ids=str,
)
def test_only_the_plain_linux_price_counts(other):
    assert prices({"PriceList": [product("m5.large", 0.01, **other)]}, PRICES) == {("on-demand", None): 0.096}


def test_bare_metal_takes_the_dedicated_price_only_for_want_of_a_shared_one():
    types = {"InstanceTypes": [described("c5.metal"), described("m5.metal")]}
    listed = [
        product("c5.metal", 4),
        *(product(name, 5, tenancy="Dedicated") for name in ("c5.metal", "m5.metal")),
    ]
    found = read(convert(types, {"PriceList": listed}).text)
    assert {name: each.offerings[0].price for name, each in found.items()} == {"c5.metal": 4, "m5.metal": 5}


def test_spot_is_the_latest_linux_price_of_each_zone():
    history = [
        spot("m5.large", A, 0.04, "2026-07-20T11:00:00.000Z"),
        spot("m5.large", A, 0.05, "2026-07-20T12:00:00+02:00"),
        spot("m5.large", A, 0.09, "2026-07-21T00:00:00Z", "Windows"),
        spot("m5.large", B, 0.02, 1784541600.0),
    ]
    expected = {("on-demand", None): 0.096, ("spot", A): 0.04, ("spot", B): 0.02}
    assert prices(PRICES, {"SpotPriceHistory": history}) == expected


def test_nothing_is_sold_in_a_zone_that_does_not_offer_the_type():
    history = {"SpotPriceHistory": [spot("m5.large", zone, 0.03) for zone in (A, B)]}
    zones = {"InstanceTypeOfferings": [offered("m5.large", A)]}
    assert prices(PRICES, history, zones) == {("on-demand", A): 0.096, ("spot", A): 0.03}


def test_a_region_can_be_picked_from_several():
    other = {"PriceList": [product("m5.large", 0.107, regionCode="eu-west-1")]}
    assert prices(PRICES, other, region="eu-west-1") == {("on-demand", None): 0.107}
    with pytest.raises(InputError, match="--region is us-west-2, but on-demand prices are for us-east-1"):
        prices(PRICES, region="us-west-2")


def test_all_that_is_left_out_is_named():
    types = [M5, *map(described, ("m4.large", "m3.large", "m6i.large"))]
    types += [described("mac2.metal", arch="arm64_mac"), described("t9.nano", gib=0.25)]
    zones = [offered(name, A) for name in ("m5.large", "m4.large", "m6i.large")]
    notes = convert(
        {"InstanceTypes": types, "NextToken": "more"},
        {"PriceList": [product("m5.large", 1), product("m4.large", 0), product("x9.large", 1)]},
        {"SpotPriceHistory": [spot("m6i.large", A, 0.03)]},
        {"InstanceTypeOfferings": [*zones, offered("m5.large", "us-east-1-bos-1a")]},
    ).notes
    assert notes == [
        "Left out, offered in no zone (1): m3.large",
        "Left out, no price (1): m4.large",
        "Left out, not for Linux on amd64 or arm64 (1): mac2.metal",
        "Left out, no memory to allocate (1): t9.nano",
        "Left out, priced but not described (1): x9.large",
        "Left out, Local or Wavelength Zones (1): us-east-1-bos-1a",
        "Spot only, no on-demand price (1): m6i.large",
        "The last page of aws ec2 describe-instance-types is missing: every page given has a NextToken.",
    ]


@pytest.mark.parametrize(
    ("pages", "cause"),
    [
        ([PRICES], "No instance types were given"),
        ([TYPES], "No prices were given"),
        ([TYPES, b" \n"], "1.json: is empty"),
        ([TYPES, b"PRICELIST\tx"], "1.json: line 1: not valid JSON"),
        ([TYPES, b"[" * 100_000], "nested too deeply"),
        ([[M5], PRICES], "without --query"),
        ([TYPES, {"PriceList": None}], "PriceList: must be a list"),
        ([TYPES, {"PriceList": ["{"]}], "1.json: page 1, PriceList[0]: "),
        (
            [{"InstanceTypes": [M5 | {"VCpuInfo": {}}]}],
            "(m5.large): Object missing required field `DefaultVCpus`",
        ),
        ([TYPES, {"InstanceTypes": [described("m5.large", 4)]}], "described differently"),
        ([TYPES, PRICES, {"PriceList": [product("m5.large", 0.1)]}], "costs 0.1 here and 0.096 in 1.json"),
        ([TYPES, PRICES, {"PriceList": [product("m4.large", 1, "CNY")]}], "currencies CNY, USD"),
        ([TYPES, {"PriceList": [product("m5.large", 1, operatingSystem="RHEL")]}], "Check the --filters"),
        ([TYPES, PRICES, {"SpotPriceHistory": []}], "no price for Linux/UNIX"),
        ([TYPES, PRICES, {"SpotPriceHistory": [spot("m5.large", "eu-west-1a", 1)]}], "are for eu-west-1"),
        ([TYPES, {"InstanceTypeOfferings": [offered("m5.large", "us-east-1", "region")]}], "--location-type"),
        ([TYPES, {"PriceList": [product("m4.large", 1)]}], "No instance type is left"),
    ],
)
def test_a_refusal_names_the_cause(pages, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        convert(*pages)


ONE_A_PAGE = [
    {key: [entry]}
    for page in PAGES.values()
    for key, entries in page.items()
    if isinstance(entries, list)
    for entry in entries
]


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.permutations(ONE_A_PAGE), st.integers(0, 9), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_order_paging_repeats_and_encoding_change_nothing(pages, repeats, encoding):
    joined = b"".join(json.dumps(page).encode(encoding) for page in pages + pages[:repeats])
    assert convert(joined) == convert(*PAGES.values())


def test_a_plan_buys_from_the_catalog_by_label_zone_and_storage(tmp_path):
    unpriced = {"InstanceTypes": [described("m4.large")]}
    done = podstow("catalog", "aws", "-", stdin="\n".join(map(json.dumps, [*PAGES.values(), unpriced])))
    assert (
        done.stderr
        == "Left out, offered in no zone (1): m4.large\nWrote 13 instance types with 27 offerings.\n"
    )
    (tmp_path / "aws.csv").write_text(done.stdout)
    container = {"name": "main", "image": "app", "resources": {"requests": {"ephemeral-storage": "17Gi"}}}
    selector = {"karpenter.k8s.aws/instance-gpu-name": "t4", "topology.kubernetes.io/zone": B}
    spec = {"containers": [container], "nodeSelector": selector}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec}
    result = podstow_json("plan", "-", "--strict", "--catalog", tmp_path / "aws.csv", stdin=documents(pod))
    assert [each["instance_type"] for each in result["packings"]] == ["g4dn.xlarge"]


def test_a_refusal_prints_no_catalog():
    assert podstow("catalog", "aws", "-", stdin=json.dumps(TYPES), code=2).stdout == ""
    assert "such as 0.075" in podstow("catalog", "aws", "-", "--vm-memory-overhead", "7.5", code=2).stderr


def test_other_commands_load_none_of_the_conversion():
    loaded = podstow("--version", program=(sys.executable, "-X", "importtime", "-m", "podstow")).stderr
    assert "podstow.cli.commands.catalog" in loaded
    assert "podstow.aws" not in loaded

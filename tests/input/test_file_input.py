import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from models.errors import InputError
from models.manifests import Limits, Source, request_body
from models.manifests.documents import documents
from models.records import InstanceType, Offering
from tests.input.samples import pod, read, refusal
from tests.shared import public_data

case = pytest.param
POD = "kind: Pod\nmetadata: {name: a}\nspec:\n  containers: [{resources: {requests: {memory: %s}}}]\n"
CATALOG = "name,price,cpu,memory,label:kubernetes.io/arch\nsmall,0.025,1.5,1Ki,arm64\n"
SMALL = InstanceType(
    "small",
    {"cpu": 1500, "memory": 1024, "pods": 110},
    (Offering(0.025),),
    labels={"kubernetes.io/arch": "arm64"},
)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**9), 10**9) | st.text('ab:"\\[]{} #', max_size=6),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text('ab:"[', max_size=3), inner, max_size=3)
    ),
    max_leaves=10,
)


def depth(value):
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)


@settings(derandomize=True, deadline=None)
@given(values, st.sampled_from([json.dumps, yaml.safe_dump]))
def test_a_value_within_the_depth_limit_is_read_back(value, dump):
    text = dump([value])
    found = documents(Source("a", text.encode()), Limits(depth=depth([value])))
    assert [list(each) for each in found] == [[value]]
    assert "nested more than" in refusal(read, text, limits=Limits(depth=depth(value)))


@pytest.mark.parametrize(
    "text",
    [
        POD % "9007199254740993.0",
        json.dumps(yaml.safe_load(POD % "X")).replace('"X"', "9007199254740993.0"),
    ],
)
def test_a_number_never_passes_through_a_float(text):
    for changes in (read(text), read(request_body([Source("a", text.encode())]))):
        assert [spec.requests for spec in changes.specs.values()] == [{"memory": 2**53 + 1}]


@pytest.mark.parametrize(
    "text",
    [
        case("\ufeff---\n# nothing\n---\n" + (POD % 1).replace("\n", "\r\n") + "---\n", id="empty documents"),
        case((POD % 1).encode("utf-16"), id="UTF-16"),
        case(
            "{kind: Pod, metadata: {name: a}, spec: {containers: [{resources: {requests: {memory: 1}}}]}}",
            id="flow",
        ),
        case(
            "x: &x {kind: Pod, spec: 5}\n<<: *x\n" + (POD % 1).removeprefix("kind: Pod\n"), id="a merge key"
        ),
        case(POD % 1 + "kind: Pod\n", id="a key repeated with the same value"),
        case(json.dumps(yaml.safe_load(POD % 1)) * 2, id="a stream of JSON objects"),
    ],
)
def test_other_spellings_give_the_same(text):
    assert read(text) == read(POD % 1)


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        case(
            POD % 1 + "  containers: []\n",
            "line 5: the key 'containers' is given twice",
            id="repeated YAML key",
        ),
        case('{"spec": {"a": 1, "a": 2}}', "the key 'a' is given twice", id="repeated JSON key"),
        case(BOMB, "aliases expand", id="alias bomb"),
        case("a: &a [*a]", "no finished anchor", id="alias loop"),
        case("a: " + "[" * 10**6, "nested more than 100", id="deep YAML"),
        case("[" * 10**6, "nested more than 100", id="deep JSON"),
        case('{"a": NaN}', "NaN", id="JSON NaN"),
        case("a: .nan", "NaN", id="YAML NaN"),
        case('{"a": 1e99999999999999999999}', "too large", id="huge exponent"),
        case("value: *hunter2", "line 1", id="a password like an alias"),
        case("value: !hunter2", "line 1", id="a password like a tag"),
        case("a: 1\nvalue: hunter2: b", "line 2: not valid YAML", id="a password with a colon"),
        case("name: {{ hunter2 }}", "not rendered", id="a template"),
        case(b"a: \xff", "not UTF-8", id="another encoding"),
        case("hunter2", "must be a manifest", id="plain text"),
    ],
)
def test_a_bad_file_is_refused_without_quoting_it(text, message):
    problem = refusal(read, text)
    assert problem.startswith("a.yaml: ")
    assert message in problem
    assert "hunter2" not in problem


def test_an_empty_export_is_a_warning():
    assert read("").warnings == ("Source a.yaml: holds no objects",)


def test_too_many_bytes_are_refused():
    assert "over 10 bytes" in refusal(read, POD % 1, limits=Limits(size_bytes=10))


def test_the_request_body_gives_the_same_changes_and_carries_no_secret():
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"a": "hunter2"}}
    text = json.dumps({"apply": [secret, pod(nodeSelecter={})], "delete": [{"kind": "po", "name": "team/x"}]})
    body = request_body([Source("a.json", text.encode())])
    assert read(body) == read(text)
    assert b"hunter2" not in body
    assert read(request_body([Source("-", CATALOG.encode(), catalog=True)])).apply == (SMALL,)


@pytest.mark.parametrize(
    "text",
    [
        case(CATALOG, id="clean"),
        case(
            "\ufeffPrices, March\r\n,,\r\n" + CATALOG.replace("\n", "\r\n\r\n"), id="BOM, title, empty rows"
        ),
        case(CATALOG.replace(",", "\t"), id="tabs"),
        case(CATALOG + "Total,0.025,1.5,,", id="a total row"),
        case(CATALOG.replace("arch", "arch,Remarks").replace("arm64", "arm64,cheap"), id="a notes column"),
        case(CATALOG.replace("0.025", '"0,025"'), id="a decimal comma in one column"),
        case(CATALOG + CATALOG, id="two files joined"),
        case(
            "Name; PRICE ;CPU;Memory;LABEL:KUBERNETES.IO/ARCH;\nsmall;0,025 €;1,5;1Ki;arm64;", id="European"
        ),
        case(CATALOG.replace("0.025", "$0.025").replace("1Ki", '"1,024"'), id="currency and thousands"),
    ],
)
def test_a_catalog_as_spreadsheets_save_it(text):
    assert read(text, "Types.CSV").apply == (SMALL,)


def test_each_row_of_a_catalog_is_an_offering():
    (read_type,) = read("name,price,cpu,zone,Capacity Type\na,2,1,z1,On Demand\na,1,1,z2,spot", "a.csv").apply
    assert read_type.offerings == (Offering(2, "z1"), Offering(1, "z2", "spot"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name;price;cpu\na;1,234;2", "line 2: price: '1,234' may be a fraction or thousands"),
        ("name;price;cpu\na;0,5;2\nb;0.5;2", "line 2: price: has a decimal comma, but line 3"),
        ("name,price,cpu\na,0,5,2", "line 2: has a cell under no heading"),
        ("name,price,cpu,memory\na,0.5,2", "line 2: has 3 cells"),
        ("name,price,cpu\na,,2", "line 2: price: is required"),
        ("name,price,cpu\na,-1,2", "line 2: price"),
        ("name,price,cpu\na,$1,2\nb,€1,2", "line 3: price: is in another currency"),
        ("name,price,memory\na,1,2GB", "line 2: memory"),
        ("name,price,memroy\n", "did you mean memory?"),
        ("name,price,cpu\na,1,2\na,2,2", "line 3: a has another price"),
        ("name,price,cpu\na,1,2\na,1,4", "line 3: a has other resources"),
        ("name,price,cpu\n", "no rows"),
        ("name,cpu\na,2", "needs a header row"),
    ],
)
def test_a_bad_catalog_names_its_line(text, message):
    assert message in refusal(read, text, "a.csv")


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.text('01.,e-$ k"', max_size=7), st.sampled_from(["a;{};1", "a;1;{}"]))
def test_any_cell_is_read_or_refused(cell, row):
    try:
        (read_type,) = read("name;price;cpu\n" + row.format(cell), "a.csv").apply
    except InputError as error:
        assert error.problems[0].source == "a.csv"
    else:
        assert read_type.offerings[0].price >= 0


def test_a_real_catalog():
    data = public_data("ec2-us-east-1.csv").read_bytes()
    assert len(read(data, "a.csv").apply) == data.count(b"\n") - 1

"""Holds the fields that we read, the replies that we test with and the manual to botocore's models."""

import json
import re
import shlex
from datetime import datetime

import msgspec
import pytest
from botocore import xform_name
from botocore.loaders import Loader
from botocore.model import ServiceModel
from botocore.validate import ParamValidator

from podstow.aws import shapes
from podstow.aws.replies import COMMANDS
from tests.catalog.replies import PAGES
from tests.shared import ROOT


@pytest.fixture(scope="module")
def operations():
    models = {
        name: ServiceModel(Loader().load_service_model(name, "service-2")) for name in ("ec2", "pricing")
    }
    return {
        f"aws {service} {xform_name(name, '-')}": model.operation_model(name)
        for service, model in models.items()
        for name in PAGES
        if name in model.operation_names
    }


def check_fields(ours, shape):
    kinds = msgspec.inspect
    if isinstance(ours, kinds.UnionType):
        check_fields(ours.types[0], shape)
    elif isinstance(ours, kinds.StructType):
        for field in ours.fields:
            check_fields(field.type, shape.members[field.encode_name])
    elif isinstance(ours, kinds.VarTupleType):
        check_fields(ours.item_type, shape.member)
    else:
        expected = {
            "string": kinds.StrType,
            "integer": kinds.IntType,
            "long": kinds.IntType,
            "double": kinds.FloatType,
            "boolean": kinds.BoolType,
            "timestamp": kinds.DateTimeType,
        }
        assert isinstance(ours, expected[shape.type_name]), shape.name


@pytest.mark.parametrize(
    ("key", "struct"),
    [
        ("InstanceTypes", shapes.InstanceTypeInfo),
        ("SpotPriceHistory", shapes.SpotPrice),
        ("InstanceTypeOfferings", shapes.InstanceTypeOffering),
    ],
)
def test_every_field_read_has_the_name_and_type_that_the_api_gives_it(operations, key, struct):
    check_fields(
        msgspec.inspect.type_info(struct), operations[COMMANDS[key]].output_shape.members[key].member
    )


def check_enums(value, shape):
    if isinstance(value, dict):
        for key, member in value.items():
            check_enums(member, shape.members[key])
    elif isinstance(value, list):
        for member in value:
            check_enums(member, shape.member)
    elif shape.type_name == "timestamp":
        assert datetime.fromisoformat(value).tzinfo
    elif getattr(shape, "enum", None):
        assert value in shape.enum


@pytest.mark.parametrize("command", COMMANDS.values())
def test_the_sample_replies_are_ones_that_the_api_could_give(operations, command):
    operation = operations[command]
    page = PAGES[operation.name]
    check_enums(page, operation.output_shape)
    if "PriceList" in page:  # botocore decodes these strings; the command line does not
        assert operation.output_shape.members["PriceList"].member.type_name == "string"
        assert all(json.loads(entry) for entry in page["PriceList"])
    report = ParamValidator().validate(page, operation.output_shape)
    assert not report.has_errors(), report.generate_report()


def test_the_manual_uses_only_options_that_the_api_has(operations):
    manual = (ROOT / "docs/repack.md").read_text().replace("\\\n", "")
    commands = [shlex.split(line) for line in re.findall(r"^aws .*", manual, re.M)]
    assert {" ".join(words[:3]) for words in commands} == set(COMMANDS.values())
    for words in commands:
        members = operations[" ".join(words[:3])].input_shape.members
        known = {"--region", "--output", *(f"--{xform_name(name, '-')}" for name in members)}
        assert {word for word in words if word.startswith("--")} <= known

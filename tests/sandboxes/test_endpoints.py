"""Where a sandbox's pods can be reached."""

import pytest

from models.labels import POOL_NAME
from tests.builders import settings
from tests.sandboxes.harness import Site, bare, node, pool, sandbox, template, warm_pod

PORTS = [{"name": "http", "containerPort": 8080}, {"containerPort": 9}]


def at(ip, name="a", **options):
    pod = warm_pod(name, **options)
    pod["status"]["podIP"] = ip
    return pod


def with_ports(written):
    written["spec"]["containers"][0]["ports"] = PORTS
    written["spec"]["initContainers"] = [
        {"name": "setup", "ports": [{"name": "gone", "containerPort": 1}]},
        {"name": "proxy", "restartPolicy": "Always", "ports": [{"name": "admin", "containerPort": 2}]},
    ]
    return written


def test_an_allocation_gives_each_pod_s_ip_node_and_named_ports():
    result = Site().send(node(), pool(), with_ports(at("10.0.3.7")), at(None, "b"), sandbox("s", 2))
    assert result["allocations"][0]["endpoints"] == [
        {"pod": "default/a", "ip": "10.0.3.7", "node": "n1", "ports": {"http": 8080, "admin": 2}},
        {"pod": "default/b", "ip": None, "node": "n1", "ports": {}},
    ]


@pytest.mark.parametrize("of", ["warm", ""], ids=["from a pool", "from its own template"])
def test_a_pod_that_we_made_has_its_template_s_ports_and_the_reported_ip(of):
    site, warm = Site(), pool(buffer=(0, 0))
    with_ports(warm["spec"]["template"])
    claim = sandbox("s", ref=of, template=with_ports(template()))
    site.send(settings(readiness="Reported"), node(), warm, claim)
    (name,) = site.pods
    site.send(at("fd00::7", name, of=of))
    (endpoint,) = site.send(claim)["allocations"][0]["endpoints"]
    assert (endpoint["ip"], endpoint["ports"]) == ("fd00::7", {"http": 8080, "admin": 2})


def test_only_a_change_to_a_held_pod_s_endpoint_is_an_event_of_its_sandbox():
    site = Site()
    site.send(node(), pool(), at("10.0.0.1"), at("10.0.0.2", "b"), sandbox("s"))
    assert not site.events("sandbox.readdressed")
    site.send(at("10.0.0.1", restarts=1), at("10.0.0.3", "b"))
    assert not site.events("sandbox.readdressed")
    for ip in ("10.0.0.9", None):
        site.send(at(ip))
        (event,) = site.events("sandbox.readdressed")
        assert (event.name, bare(event.detail["pods"])) == ("default/s", ["a"])
        assert [each["ip"] for each in event.detail["endpoints"]] == [ip]


@pytest.mark.parametrize(
    "ip", ["REDACTED", "10.0.0.256", "10.0.0.1\x00", "\ud800", 7, ["10.0.0.1"]], ids=ascii
)
def test_what_is_no_ip_is_not_passed_on(ip):
    other = at(ip, "other")
    del other["metadata"]["labels"][POOL_NAME]
    result = Site().send(node(), pool(), at(ip), other, sandbox("s"))
    assert result["allocations"][0]["endpoints"][0]["ip"] is None
    (warning,) = result["warnings"]
    assert "status.podIP" in warning and "other" not in warning

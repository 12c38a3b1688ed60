import subprocess
import sys
from types import SimpleNamespace

import pytest

from scheduler.config import Config
from scheduler.framework.plugins import PluginFailed, PluginFilter, PluginScorer
from scheduler.framework.profile import Profile
from scheduler.placement.profiles import FILTERS
from tests.builders import messages, node, plan, pod, pods, seats
from tests.cli.commands import documents, podstow, podstow_json
from tests.config.files import documented


def test_the_documented_plugin_installs_and_runs(tmp_path):
    package, site, config = tmp_path / "package", tmp_path / "site", tmp_path / "scheduler.yaml"
    package.mkdir()
    (source,), (project,) = documented("python"), documented("toml")
    assert len(source.splitlines()) <= 20
    (package / "generation.py").write_text(source)
    (package / "pyproject.toml").write_text(project)
    install = [sys.executable, "-m", "pip", "install", "--no-index", "--no-build-isolation", "--target"]
    subprocess.run([*install, site, package], check=True, capture_output=True)
    config.write_text(documented("yaml")[-1])
    nodes = [node(f"g{number}", labels={"generation": str(number)}) for number in (4, 5, 7)]
    arguments = "plan", "-", "--explain", "--config", config
    options = {"stdin": documents(*nodes, pod("p")), "PYTHONPATH": str(site)}

    result = podstow_json(*arguments, **options)
    assert seats(result) == {"p": "g7"}
    explanation = result["explanations"]["default/p"]
    assert explanation["rejected"] == {"g4": ["node(s) were too old"]}
    assert explanation["scores"]["g7"]["Generation"] == 70

    config.write_text(config.read_text().replace("oldest", "eldest"))
    assert "pluginConfig[0].args: generation:Generation" in podstow(*arguments, code=2, **options).stderr


def with_plugin(**methods):
    plugin = SimpleNamespace(**({"filter": lambda *_: None, "score": lambda *_: None} | methods))
    profile = Profile(((PluginScorer("Mine", plugin), 1),), (*FILTERS, PluginFilter("Mine", plugin)))
    return Config({"default": profile})


def test_a_plugin_that_reads_free_room_sees_each_placement():
    config = with_plugin(
        filter=lambda _, nodes: nodes.free("cpu") > 2000,
        score=lambda _, nodes: 100 * nodes.free("cpu") / nodes.allocatable("cpu"),
    )
    result = plan(node("a"), node("b"), pods("p", 5), config=config)
    assert list(seats(result).values()) == ["a", "b", "a", "b"]
    assert messages(result) == {"p-4": "0/2 nodes are available: 2 node(s) didn't satisfy plugin(s) [Mine]."}


@pytest.mark.parametrize(
    ("methods", "cause"),
    [
        ({"filter": lambda *_: 1 / 0}, "ZeroDivisionError"),
        ({"filter": lambda *_: True}, "one value for each"),
        ({"filter": lambda *_: ["no"]}, "True or False"),
        ({"score": lambda *_: [101]}, "0 to 100"),
        ({"score": lambda *_: [float("nan")]}, "0 to 100"),
    ],
)
def test_a_broken_plugin_is_named_and_not_skipped(methods, cause):
    with pytest.raises(PluginFailed, match=f"plugin Mine failed: .*{cause}"):
        plan(node("a"), pod("p"), config=with_plugin(**methods))

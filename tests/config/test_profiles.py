import subprocess
import sys

import pytest

from models.errors import InputError
from scheduler.placement.profiles import BUILT_IN
from tasks.config import load_config
from tests.builders import (
    GPU,
    HOST,
    PREFERRED,
    REQUIRED,
    ZONE,
    Bench,
    instance_type,
    messages,
    near,
    node,
    node_pool,
    plan,
    pod,
    pods,
    requirement,
    seats,
    service,
    settings,
    taint,
)
from tests.cli.commands import podstow
from tests.config.files import documented, plugins, profile
from tests.shared import ROOT

MOST = {"NodeResourcesFit": {"scoringStrategy": {"type": "MostAllocated"}}}
HALF_FULL = [node("a"), node("b"), pod("old", "2", "4Gi", on="b")]
ZONAL = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
HARD_SPREAD = {"PodTopologySpread": {"defaultingType": "List", "defaultConstraints": [ZONAL]}}


def weights(profile):
    return {scorer.name: weight for scorer, weight in profile.scorers}


def scores(config, *manifests):
    return plan(*manifests, config=config, explain=True)["explanations"]["default/p"]["scores"]


def test_a_profile_that_changes_nothing_is_the_built_in_one(configure):
    unused = plugins("DefaultPreemption", "EBSLimits", DefaultBinder=0, VolumeRestrictions=0)
    args = {"VolumeBinding": {"kind": "VolumeBindingArgs", "bindTimeoutSeconds": 600}}
    config = configure(
        leaderElection={"leaderElect": True},
        clientConnection={"qps": 50},
        profiles=[profile(args=args, multiPoint=unused, bind={}, preScore=None)],
    )
    made, built_in = config.profiles["default"], BUILT_IN["default"]
    assert list(map(type, made.filters)) == list(map(type, built_in.filters))
    assert weights(made) == weights(built_in)


@pytest.mark.parametrize(
    ("points", "weight"),
    [
        pytest.param({"multiPoint": plugins(TaintToleration=7)}, 7, id="multiPoint replaces a weight"),
        pytest.param({"multiPoint": plugins(TaintToleration=0)}, 1, id="no weight means 1"),
        pytest.param(
            {"multiPoint": plugins(TaintToleration=7), "score": plugins(TaintToleration=9)},
            9,
            id="score wins",
        ),
        pytest.param({"score": plugins("*")}, None, id="a star disables all"),
        pytest.param(
            {"score": plugins("*"), "multiPoint": plugins(TaintToleration=7)}, None, id="multiPoint too"
        ),
        pytest.param(
            {"multiPoint": plugins("TaintToleration"), "score": plugins(TaintToleration=2)}, 2, id="one point"
        ),
        pytest.param({"filter": plugins("TaintToleration")}, 3, id="points are apart"),
    ],
)
def test_weights_merge_as_upstream(configure, points, weight):
    assert (
        weights(configure(profiles=[profile(**points)]).profiles["default"]).get("TaintToleration") == weight
    )


def test_a_filter_can_be_disabled_or_moved_first_and_groups_still_hold(configure):
    tainted = node("a", taints=[taint("t")])
    config = configure(profiles=[profile(multiPoint=plugins("*", NodeResourcesFit=1))])
    result = plan(tainted, pods("p", 2, groups={"group": "g", "max-per-node": 1}), config=config)
    assert seats(result) == {"p-0": "a"}
    config = configure(profiles=[profile(filter=plugins(NodeResourcesFit=0))])
    assert "Insufficient cpu" in messages(plan(tainted, pod("p", "9"), config=config))["p"]


@pytest.mark.parametrize(
    ("name", "cluster", "seat"),
    [("tight", "default", "b"), ("other", "default", "a"), ("default-scheduler", "tight", "b")],
)
def test_a_pod_goes_by_the_profile_that_it_names_or_else_the_clusters(configure, name, cluster, seat):
    config = configure(profiles=[profile(), profile("tight", MOST)])
    result = plan(
        HALF_FULL, settings(profile=cluster), pod("p", "1", "2Gi", schedulerName=name), config=config
    )
    assert seats(result) == {"p": seat}


def test_binpack_reorders_only_its_own_pods(configure):
    config = configure(profiles=[profile("batch", score=plugins("*", BinPack=1))])
    queue = (
        pod("first", "1"),
        pod("small", "1", schedulerName="batch"),
        pod("large", "3", schedulerName="batch"),
    )
    assert set(seats(plan(node("a"), *queue, pod("last", "1"), config=config))) == {"first", "large"}


def test_resource_args_reach_the_scorers(configure):
    shape = [{"utilization": 0, "score": 0}, {"utilization": 50, "score": 10}]
    strategy = {"type": "RequestedToCapacityRatio", "requestedToCapacityRatio": {"shape": shape}}
    args = {
        "NodeResourcesFit": {"scoringStrategy": strategy | {"resources": [{"name": "cpu"}]}},
        "NodeResourcesBalancedAllocation": {"resources": [{"name": "cpu"}, {"name": GPU}]},
    }
    got = scores(configure(profiles=[profile(args=args)]), node("a", more={GPU: 4}), pod("p", more={GPU: 3}))[
        "a"
    ]
    assert (got["NodeResourcesFit"], got["NodeResourcesBalancedAllocation"]) == (50, 75)


@pytest.mark.parametrize("args", [{"ignoredResources": [GPU]}, {"ignoredResourceGroups": ["nvidia.com"]}])
def test_an_ignored_resource_needs_no_room_on_old_or_new_nodes(configure, args):
    config = configure(profiles=[profile("lax", {"NodeResourcesFit": args})])
    wanting = pods("p", 2, "3", more={GPU: 1}, schedulerName="lax")
    result = plan(
        node("a"), instance_type("t", "4", "8Gi", 1), wanting, pod("q", more={GPU: 1}), config=config
    )
    assert set(seats(result)) == {"p-0", "p-1"}


@pytest.mark.parametrize(("args", "score"), [({}, 100), ({"hardPodAffinityWeight": 0}, 0)])
def test_the_pull_of_required_affinity_can_be_turned_off(configure, args, score):
    old = pod("old", on="b", **near(HOST, app="x"))
    config = configure(profiles=[profile(args={"InterPodAffinity": args})])
    got = scores(config, node("a"), node("b"), old, pod("p", labels={"app": "x"}))
    assert got["b"].get("InterPodAffinity", 0) == score


def test_added_affinity_filters_scores_and_holds_on_new_nodes(configure):
    added = {
        REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [requirement(ZONE, "NotIn", "x")]}]},
        PREFERRED: [{"weight": 1, "preference": {"matchExpressions": [requirement(ZONE, "In", "z")]}}],
    }
    config = configure(profiles=[profile(args={"NodeAffinity": {"addedAffinity": added}})])
    result = plan([node(zone, zone=zone) for zone in "xyz"], pod("p"), config=config, explain=True)
    assert seats(result) == {"p": "z"}
    reason = "node(s) didn't match scheduler-enforced node affinity"
    assert result["explanations"]["default/p"]["rejected"] == {"x": [reason]}
    result = plan(instance_type("t", "4", "8Gi", 1), node_pool(zones="xy"), pod("p"), config=config)
    assert result["packings"][0]["nodes"][0]["labels"][ZONE] == "y"


def test_a_hard_default_constraint_holds_and_its_pods_are_tried_again(configure):
    web = {"labels": {"app": "web"}}
    bench = Bench(config=configure(profiles=[profile(args=HARD_SPREAD)]))
    nodes = node("a", "8", zone="x"), node("b", "500m", zone="y")
    result = bench.send(*nodes, service("web", app="web"), pods("p", 4, **web), pod("small", "100m", **web))
    assert seats(result) == {"p-0": "a", "small": "b", "p-1": "a"}
    bench.send(pod("another", "100m", **web))
    assert (bench.pod("p-2").node, bench.pod("p-3").node) == ("a", None)
    bench.send(delete=["Service/web"])
    assert bench.pod("p-3").node == "a"


def test_a_hard_default_constraint_holds_on_new_nodes(configure):
    market = instance_type("t", "4", "8Gi", 1), node_pool(zones="xy"), service("web", app="web")
    config = configure(profiles=[profile(args=HARD_SPREAD)])
    result = plan(*market, pods("p", 4, labels={"app": "web"}), config=config)
    bought = [(n["labels"][ZONE], len(n["pods"])) for each in result["packings"] for n in each["nodes"]]
    assert sorted(bought) == [("x", 2), ("y", 2)]


def test_classic_scorers_take_their_args_and_rotate_ties(configure):
    score = plugins("*", NodeLabel=2, ServiceAntiAffinity=1, ClassicNodeAffinity=1, ClassicImageLocality=1)
    args = {"NodeLabel": {"label": ZONE, "presence": False}, "ServiceAntiAffinity": {"label": ZONE}}
    config = configure(profiles=[profile(args=args, score=score)])
    got = scores(config, node("a", zone="z"), node("b"), pod("p"))
    rest = {"ClassicNodeAffinity": 0, "ClassicImageLocality": 0}
    assert got["a"] == {"total": 10, "NodeLabel": 0, "ServiceAntiAffinity": 10} | rest
    assert got["b"] == {"total": 20, "NodeLabel": 10, "ServiceAntiAffinity": 0} | rest
    assert seats(plan(node("a"), node("b"), pods("p", 2), config=config)) == {"p-0": "b", "p-1": "a"}


def one(**fields):
    return {"profiles": [profile(**fields)]}


def extender(**fields):
    return {"extenders": [{"urlPrefix": "https://127.0.0.1"} | fields]}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (
            one(score=plugins(ImageLocalty=1)),
            "score.enabled[0].name: 'ImageLocalty' is not a plugin; did you mean ImageLocality?",
        ),
        (one(filter=plugins("NodePort")), "filter.disabled[0].name: 'NodePort' is not a plugin"),
        (one(args={"Nope": {}}), "profiles[0].pluginConfig[0].name: 'Nope' is not a plugin"),
        (one(filter=plugins("*")), "filter.disabled: the NodeResourcesFit filter cannot be disabled"),
        (one(multiPoint=plugins("NodeResourcesFit")), "multiPoint.disabled: the NodeResourcesFit filter"),
        (one(filter=plugins("PlacementGroups")), "groups hold in every profile"),
        (one(filter=plugins(BinPack=1)), "BinPack is not a filter plugin"),
        (one(score=plugins(NodeLabel=1)), "NodeLabel, with no args in pluginConfig: label is required"),
        (one(score=plugins(BinPack=-1)), "score.enabled[0].weight: must be greater"),
        (one(scores={}), "profiles[0].plugins.scores: must be"),
        (one(args={"NodeResourcesFit": {"scoringStrategi": {}}}), "did you mean scoringStrategy?"),
        (one(args={"NodeResourcesFit": {"ignoredResources": ["cpu"]}}), "must be an extended resource"),
        (
            one(args={"NodeAffinity": {"addedAffinity": {"required": {}}}}),
            "args.addedAffinity.required: is not a field",
        ),
        (one(args={"PodTopologySpread": {"defaultConstraints": [ZONAL]}}), "defaultingType: must be List"),
        ({"profiles": [profile(), profile("default")]}, "profiles[1].schedulerName: an earlier profile"),
        ({"kind": "Policy"}, "kind: must be KubeSchedulerConfiguration"),
        ({"extender": []}, "did you mean extenders?"),
        (extender(bindVerb="bind"), "extenders[0].bindVerb: is not honoured"),
        (extender(prioritizeVerb="p"), "extenders[0].weight: must be positive"),
        (extender(urlPrefix="127.0.0.1:80"), "extenders[0].urlPrefix: must be an http"),
        (extender(httpTimeout=5), "extenders[0].httpTimeout: must be a duration"),
        (extender(tlsConfig={"caFile": "absent.pem"}), "extenders[0].tlsConfig.caFile: cannot be loaded"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_is_named_with_its_file_and_field(configure, fields, message):
    with pytest.raises(InputError, match=r"scheduler\.yaml: ") as error:
        configure(**fields)
    assert message in str(error.value)


def test_the_command_exits_2_on_a_bad_file(config_file):
    path = config_file(**one(score=plugins(Binpack=1)))
    assert "did you mean BinPack?" in podstow("plan", "examples", "--config", path, code=2).stderr


def test_the_documented_files_load_even_as_windows_saves_them(tmp_path):
    path = tmp_path / "scheduler.yaml"
    profiles, extenders, _ = documented("yaml")
    path.write_text(f"---\n{profiles}---\n", encoding="utf-8-sig", newline="\r\n")
    assert weights(load_config(path).profiles["batch"]) == {"BinPack": 1}
    path.write_text(extenders)
    assert load_config(path).extenders[0].timeout_seconds == 2


def test_with_no_file_nothing_heavy_is_imported():
    script = "import sys, scheduler.engine, tasks.config as c; c.load_config(None); print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True
    )
    assert {"httpx", "asyncio", "pydantic", "tasks.config.file"}.isdisjoint(done.stdout.split())

"""The summaries behind the web page must say what the lists say."""

import random
from collections import Counter

import pytest

from tests.api.manifests import catalog, pack_window, pool, reference, sandbox
from tests.builders import daemon_set, instance_type, node, node_pool, pod, pods, settings
from tests.generated import random_market, random_nodes, random_pods


def summary(cluster, name, /, **query):
    answer = cluster.get(f"overview/{name}", **query)
    assert answer.status_code == 200, answer.text
    return answer.json()


@pytest.mark.parametrize("seed", [1, 2])
def test_the_summaries_agree_with_the_lists(cluster, seed):
    rng = random.Random(seed)
    market = [*random_market(rng), daemon_set("agent")]
    cluster.send(pack_window(), *market, *random_nodes(rng, 4), *random_pods(rng, 40, odds=0.05))

    columns, listed = summary(cluster, "nodes"), cluster.items("nodes")
    assert columns["names"] == [each["name"] for each in listed]
    for field in ("planned", "unschedulable", "pods", "price", "instance_type", "node_pool", "capacity_type"):
        assert columns[field] == [each[field] for each in listed]
    assert {"cpu", "memory", "pods"} <= columns["resources"].keys()
    for resource, amounts in columns["resources"].items():
        for part in ("requested", "allocatable"):
            assert amounts[part] == [each[part].get(resource, 0) for each in listed]

    plans = summary(cluster, "packings", limit=100)["plans"]
    drawn = [packing for plan in plans for packing in plan["packings"]]
    assert drawn
    assert {each["name"]: (each["nodes"], each["fullness"]) for each in drawn} == {
        each["name"]: (each["node_quantity"], each["fullness"]) for each in cluster.items("packings")
    }
    cpu = {each["name"]: each["requested"]["cpu"] for each in listed}
    for box in (box for packing in drawn for box in packing["boxes"]):
        pods_cpu = sum(like["count"] * like["requests"].get("cpu", 0) for like in box["tenants"])
        assert box["overhead"]["cpu"] + pods_cpu == cpu[box["name"]]

    reasons = Counter()
    for group in summary(cluster, "waiting")["groups"]:
        reasons[tuple(group["reasons"])] += group["count"]
    assert reasons == Counter(tuple(sorted(each["reasons"])) for each in cluster.items("pending"))


def test_packings_come_newest_first_and_page(cluster):
    cluster.send(pack_window(), catalog(), instance_type("huge", "16", "8Gi", 3), node_pool(), pod("a", "4"))
    cluster.send(pod("b", "16"))
    pages = [summary(cluster, "packings", limit=1, offset=offset) for offset in range(3)]
    assert [[plan["cost"] for plan in page["plans"]] for page in pages] == [[3], [0.5], []]
    assert {page["total"] for page in pages} == {2}


@pytest.mark.parametrize("readiness", ["Assumed", "Reported"])
def test_the_states_of_a_pools_pods_agree_with_its_counts(cluster, readiness):
    def states():
        found = {each["state"]: each for each in summary(cluster, "pool", name="default/p")["states"]}
        counts = Counter({state: each["count"] for state, each in found.items()})
        [listed] = cluster.items("pools")
        assert counts["held"] + counts["recycling"] == listed["allocated"]
        assert counts["warm"] == listed["available"]
        holders = {each["name"]: each["holder"] for each in found.get("held", {"pods": []})["pods"]}
        assert holders == {pod: box["sandbox"] for box in cluster.items("allocations") for pod in box["pods"]}
        return counts

    restarting = pool("p", 5)
    restarting["spec"] |= {"recycleStrategy": {"type": "Restart"}, "scaleStrategy": {"maxUnavailable": 5}}
    cluster.send(settings(readiness=readiness), node("a", "40m"), restarting)
    cluster.send(sandbox("one", "p"), sandbox("two", "p", 2))
    if readiness == "Reported":
        assert states() == {"starting": 4, "waiting": 1}
    else:
        assert states() == {"held": 3, "warm": 1, "waiting": 1}
    cluster.send(delete=[reference("BatchSandbox", "two")])
    assert states().total() == 5


def test_messages_that_differ_only_in_numbers_are_one_reason(cluster):
    cluster.send(pack_window(), catalog(), node_pool(), node("a"), *pods("big", 3, "8"))
    cluster.send(node("b"), pod("bigger", "9"), pod("hungry", "1", "99Gi"), sandbox("box", "absent"))
    waiting = summary(cluster, "waiting")
    assert (waiting["pods"], waiting["sandboxes"]) == (5, 1)
    assert [(group["kind"], group["count"], group["reasons"]) for group in waiting["groups"]] == [
        ("pod", 4, ["Insufficient cpu"]),
        ("pod", 1, ["Insufficient memory"]),
        ("sandbox", 1, ["PoolNotFound"]),
    ]
    assert [(each["name"], each["count"], each["requests"]) for each in waiting["groups"][0]["examples"]] == [
        ("default/big-0", 3, {"cpu": 8000}),
        ("default/bigger", 1, {"cpu": 9000}),
    ]


def test_search_finds_every_kind_by_prefix_in_any_namespace_and_after_deletion(cluster):
    in_namespaces = [pod("web", "10m", namespace=name) for name in ("a", "a-b", "a0", "web")]
    cluster.send(node("web-host"), pool("p", 1), sandbox("web-box", "p"), pod("web-old"), *in_namespaces)
    cluster.send(pod("cobweb", "10m"), delete=[reference("Pod", "web-old")])

    def found(prefix, **query):
        answer = summary(cluster, "search", prefix=prefix, **query)
        return sorted((each["kind"], each["name"], each["deleted"]) for each in answer["items"]), answer[
            "more"
        ]

    present = [("pod", f"{name}/web", False) for name in ("a", "a-b", "a0", "web")]
    others = [("node", "web-host", False), ("sandbox", "default/web-box", False)]
    assert found("web") == (sorted([*present, *others, ("pod", "default/web-old", True)]), False)
    assert found("a/w") == ([("pod", "a/web", False)], False)
    assert found("web", limit=1) == (sorted([*others, ("pod", "a-b/web", False)]), True)
    assert found("%") == found("w_b") == ([], False)
    assert cluster.get("overview/search", prefix="a\0").status_code == 422


def test_the_page_and_its_files_are_served_with_their_policy_and_nothing_beside_them(service):
    elsewhere = {"Sec-Fetch-Site": "cross-site"}  # as when a link to the page is followed
    for path in ("/", "/web/main.js", "/web/views/map.js", "/web/theme.css"):
        answer = service.http.get(path, headers=elsewhere)
        assert answer.status_code == 200
        assert answer.headers["Content-Security-Policy"].startswith("default-src 'none'; script-src 'self';")
        assert service.http.get(path, headers={"If-None-Match": answer.headers["ETag"]}).status_code == 304
    assert service.http.get("/v1/status", headers=elsewhere).status_code == 403
    for path in ("/web/", "/web/absent.js", "/web/%2e%2e/app.py", "/web/%00.js"):
        assert service.http.get(path).status_code == 404

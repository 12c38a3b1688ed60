import httpx

from tests.api.manifests import pool, sandbox
from tests.builders import HOST, instance_type, node, pod, settings, spread, workload
from tests.cli.commands import podstow, podstow_json


def test_explain_tells_each_story_and_keeps_text_as_text(url, cluster):
    def send(*manifests):
        body = {"apply": manifests}
        answer = httpx.post(
            f"{url}/v1/clusters/{cluster}/requests?wait=60", json=body, trust_env=False, timeout=90
        )
        assert answer.json()["status"] == "done", answer.text
        return answer.json()["result"]

    def explain(*arguments, **options):
        return podstow("explain", *arguments, "--cluster", cluster, PODSTOW_URL=url, **options)

    send(node("a", "4"), node("b", "2"), pod("web"), pool("warm", 1, image="[red]x"), pool("fit", 1))
    window = settings(packWindow={"idle": "10ms", "max": "10ms"})
    market = instance_type("m", "8", "8Gi", 0.2), instance_type("l", "16", "8Gi", 0.5)
    result = send(window, *market, pod("big", "8"), pod("huge", "64"), sandbox("s", "*"))
    bought = result["packings"][0]["nodes"][0]["name"]

    placed = explain("Pod", "web").stdout
    assert placed.startswith("Pod default/web was placed on a, which scored")
    assert "2 of 2 nodes passed" in placed and "NodeResourcesFit" in placed
    waiting = explain("pod", "huge").stdout
    assert "a lacks 61" in waiting and "No node can be bought" in waiting
    assert "l at 0.50 an hour, 0.30 more" in explain("node", bought).stdout
    claim = explain("sandbox", "s").stdout
    assert "warm in the pool" in claim and "[red]x" in claim
    past = podstow_json("explain", "pod", "web", "--at", "1", "--cluster", cluster, PODSTOW_URL=url)
    assert (past["revision"], past["evidence"]) == (1, "recomputed")
    assert "has never had a node named nope" in explain("node", "nope", code=2).stderr

    rule = spread(HOST, when="ScheduleAnyway", app="pair")
    pair = workload("Deployment", "pair", "5", replicas=2, **rule)
    (packing,) = send(instance_type("wide", "10", "8Gi", 0.38), pair)["packings"]
    story = explain("node", packing["nodes"][0]["name"]).stdout
    assert "0.02 an hour of that is for soft spread" in story

    with httpx.Client(base_url=f"{url}/v1/clusters/{cluster}/explain/", trust_env=False, timeout=60) as http:
        for path, status in {
            "pod?name=big&at=1": 404,
            "pod?name=web&at=999": 422,
            "pod?name=web&at=soon": 422,
            "pod?name=web&name=big": 422,
            "pod?name=%00": 422,
            "pod?name=": 422,
            "pool?name=warm": 422,
        }.items():
            assert http.get(path).status_code == status, path

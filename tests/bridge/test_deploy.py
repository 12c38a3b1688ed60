"""deploy/, as far as it can be tested with an API server and no kubelet."""

import json
import re

import httpx
import pytest
import typer

from bridge.kube.kinds import READ
from podstow.cli import app
from tests.bridge.admin import name_of, our_pod, ready_node
from tests.bridge.roles import DEPLOY, VARIANTS, build, may
from tests.builders import manifest
from tests.cli.commands import podstow, running, serving
from tests.servers import eventually, free_port, migrated
from tests.shared import ROOT

GUIDE = (ROOT / "docs/deploy.md").read_text()
COMPONENTS = sorted(f"components/{each.name}" for each in (DEPLOY / "components").iterdir())
# The API server knows these only where KEDA and the Prometheus Operator are installed.
ADD_ON_KINDS = ("ScaledObject", "PodMonitor", "PrometheusRule")
READING = {"get", "list", "watch"}


@pytest.fixture(scope="module")
def pods(control_plane):
    """The pod template of each Deployment in the default installation."""
    return templates(build(control_plane, "."))


@pytest.fixture(scope="module")
def whole(control_plane):
    """The default installation with every component."""
    return build(control_plane, ".", *COMPONENTS)


def templates(built):
    return {
        each["metadata"]["name"]: each["spec"]["template"] for each in built if each["kind"] == "Deployment"
    }


def containers(template):
    return [*template["spec"].get("initContainers", []), *template["spec"]["containers"]]


def test_the_api_server_accepts_every_object_and_restricted_admits_every_pod(control_plane, kube, whole):
    built = [each for each in whole if each["kind"] not in ADD_ON_KINDS]
    kube.created += [(each["kind"], name_of(each)) for each in built if each["kind"] != "Namespace"]
    everything = json.dumps({"apiVersion": "v1", "kind": "List", "items": built})
    control_plane.kubectl("apply", "--server-side", "--validate=strict", "--filename", "-", stdin=everything)

    assert kube.names("Deployment") == [f"podstow/podstow-{each}" for each in ("api", "bridge", "worker")]
    for name, template in templates(built).items():
        kube.create(manifest("v1", "Pod", name, namespace="podstow", spec=template["spec"]))
    unrestricted = kube.http.post(kube.path("Pod", "podstow/"), json=our_pod("root"))
    assert "violates PodSecurity" in unrestricted.text

    [scaler] = (each for each in whole if each["kind"] == "ScaledObject")
    target = scaler["spec"]["scaleTargetRef"]
    scale = kube.http.get(
        kube.path(target["kind"], f"{scaler['metadata']['namespace']}/{target['name']}", "scale")
    )
    assert "component=worker" in scale.json()["status"]["selector"]

    bridge = kube.get("Deployment", "podstow/podstow-bridge")["spec"]
    assert (bridge["replicas"], bridge["strategy"]["type"]) == (2, "Recreate")
    service, api = kube.get("Service", "podstow/podstow-api"), templates(built)["podstow-api"]
    assert service["spec"]["selector"].items() <= api["metadata"]["labels"].items()
    [port], [listening] = service["spec"]["ports"], api["spec"]["containers"][0]["ports"]
    assert port["targetPort"] == listening["name"]
    assert api["spec"]["containers"][0]["args"][-2:] == ["--port", str(listening["containerPort"])]
    url = {"name": "PODSTOW_URL", "value": f"http://podstow-api:{port['port']}"}
    assert url in bridge["template"]["spec"]["containers"][0]["env"]


def within(tree, key):
    """Every value of that key, at any depth."""
    if isinstance(tree, dict) and key in tree:
        yield tree[key]
    for branch in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from within(branch, key)


def loose_ends(built):
    """What the manifests name, and neither they nor the guide make."""
    made = {(each["kind"], name_of(each)): each for each in built}

    def ports(pod):
        return {port["name"] for listed in within(pod, "ports") for port in listed}

    for each in built:
        kind, spec, namespace = each["kind"], each.get("spec", {}), each["metadata"].get("namespace")
        named = [*each.get("subjects", []), *within(each, "roleRef"), *within(spec, "scaleTargetRef")]
        named += [{"kind": "ServiceAccount", "name": name} for name in within(spec, "serviceAccountName")]
        for other in named:
            place = "" if other["kind"] == "ClusterRole" else f"{other.get('namespace', namespace)}/"
            if (other["kind"], place + other["name"]) not in made:
                yield other["name"]
        if namespace not in (None, "kube-system") and ("Namespace", namespace) not in made:
            yield namespace
        for secret in (*within(spec, "secretKeyRef"), *within(spec, "credentials")):
            if not re.search(rf"generic {secret['name']} (.*\\\n)*.*--from-literal {secret['key']}=", GUIDE):
                yield secret["key"]
        if kind in ("Deployment", "Service", "PodMonitor"):
            labels = spec["selector"].get("matchLabels", spec["selector"]).items()
            chosen = [pod for pod in templates(built).values() if labels <= pod["metadata"]["labels"].items()]
            if len(chosen) != 1:
                yield f"the pods of {name_of(each)}"
            used = within(spec, "targetPort" if kind == "Service" else "port")
            yield from (port for port in used for pod in chosen if port not in ports(pod))


def test_all_that_the_manifests_name_is_made_by_them_or_by_the_guide(whole):
    assert list(loose_ends(whole)) == []
    [worker] = (
        each for each in whole if (each["kind"], name_of(each)) == ("Deployment", "podstow/podstow-worker")
    )
    assert "replicas" not in worker["spec"]


@pytest.mark.parametrize(
    ("kind", "right", "wrong"),
    [
        ("ScaledObject", "podstow-worker", "podstow-decide"),
        ("PodMonitor", "metrics", "monitoring"),
        ("PodMonitor", "bridge", "kube"),
        ("PodMonitor", "token", "bearer"),
        ("Service", "http", "web"),
        ("Deployment", "redis-url", "broker-url"),
        ("ServiceAccount", "podstow-bridge", "bridge"),
        ("ClusterRole", "podstow-read", "podstow-view"),
    ],
)
def test_a_name_that_leads_nowhere_is_noticed(whole, kind, right, wrong):
    def misspelt(each):
        return json.loads(json.dumps(each).replace(f'"{right}"', f'"{wrong}"'))

    assert list(loose_ends([misspelt(each) if each["kind"] == kind else each for each in whole]))


def test_the_workers_probe_fails_without_either_server(redis_server, postgres_url):
    servers = {"PODSTOW_DATABASE_URL": postgres_url, "PODSTOW_REDIS_URL": redis_server.url}
    assert "not migrated" in podstow("ping", code=2, **servers).stderr
    migrated(postgres_url)
    podstow("ping", **servers)
    redis_server.stop()
    assert "cannot use Redis" in podstow("ping", code=1, **servers).stderr


def test_only_the_bridge_gets_a_service_account_token_and_only_it_lacks_the_database(pods):
    for name, template in pods.items():
        has_token = template["spec"].get("automountServiceAccountToken", True)
        has_database = "PODSTOW_DATABASE_URL" in json.dumps(template)
        assert has_token == (name == "podstow-bridge") != has_database


@pytest.mark.parametrize(
    ("variant", "observes", "buys"),
    [("observe", True, False), ("schedule", False, False), ("everything", False, True)],
)
def test_each_variant_gives_the_command_its_flags(control_plane, variant, observes, buys):
    [container] = containers(templates(build(control_plane, *VARIANTS[variant]))["podstow-bridge"])
    name, *arguments = container["args"]
    parsed = typer.main.get_command(app).commands[name].make_context(name, arguments).params
    assert (parsed["observe"], parsed["node_claims"], parsed["kubeconfig"]) == (observes, buys, None)


def test_the_guides_kustomization_builds_with_the_users_image(control_plane, tmp_path):
    (tmp_path / "podstow").symlink_to(DEPLOY.parent)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/kustomization.yaml").write_text(re.search(r"```yaml\n(.*?)```", GUIDE, re.S)[1])
    built = control_plane.kubectl("kustomize", tmp_path / "mine")
    assert set(re.findall(r"image: (\S+)", built)) == {"my-team/podstow:0.2.0"}
    assert "--node-claims" in built


def granted(roles, variant):
    """What the API server says that the variant may do, beyond what any service account may."""

    def rules(token):
        with roles.admin.control_plane.http(token) as http:
            path, review = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", {"namespace": "podstow"}
            status = http.post(path, json={"spec": review}).json()["status"]
        return {
            (verb, resource)
            for rule in status["resourceRules"]
            for verb in rule["verbs"]
            for resource in rule["resources"]
        }

    return {each for each in rules(roles.token(variant)) if not each[1].startswith("selfsubject")}


def test_observing_lists_and_watches_what_the_engine_reads_and_nothing_else(roles):
    wanted = {(verb, each.plural) for each in READ.values() for verb in ("list", "watch")}
    assert granted(roles, "observe") == wanted


def test_scheduling_writes_only_bindings_volumes_conditions_and_events(roles):
    written = {resource for verb, resource in granted(roles, "schedule") if verb not in READING}
    assert written == {"pods/binding", "pods/status", "events", "persistentvolumes", "persistentvolumeclaims"}


def test_the_api_server_refuses_an_observers_writes(control_plane, kube, roles):
    kube.create(ready_node("a"), our_pod("web"))
    binding = manifest("v1", "Binding", "web", target={"kind": "Node", "name": "a"})
    with control_plane.http(roles.token("observe")) as http:
        assert http.get(kube.path("Pod")).status_code == 200
        assert http.post(kube.path("Pod", "web", "binding"), json=binding).status_code == 403
        assert http.post(kube.path("Pod", "default/"), json=our_pod("more")).status_code == 403
        assert http.delete(kube.path("Pod", "web")).status_code == 403


def test_no_role_reads_secrets_enters_pods_deletes_nodes_or_grants_roles(control_plane, kube, roles):
    with control_plane.http(roles.token("everything")) as http:
        assert http.get(kube.path("Secret")).status_code == 403
        assert may(http, "create", "", "pods/binding")
        for asked in [
            ("get", "", "secrets"),
            ("get", "", "configmaps"),
            ("create", "", "pods/exec"),
            ("get", "", "pods/log"),
            ("delete", "", "nodes"),
            ("create", "", "serviceaccounts/token"),
            ("patch", "apps", "deployments"),
            ("patch", "karpenter.sh", "nodepools"),
            ("create", "rbac.authorization.k8s.io", "clusterrolebindings"),
        ]:
            assert not may(http, *asked), asked


def test_the_containers_bind_a_pod_as_local_processes(pods, kube, roles, redis_url, postgres_url, tmp_path):
    postgres_url = "postgresql+psycopg://" + postgres_url.partition("://")[2]
    secrets = {"podstow-servers": {"database-url": postgres_url, "redis-url": redis_url}}

    def options(container):
        settings = {"cwd": tmp_path}
        for each in container["env"]:
            if source := each.get("valueFrom", {}).get("secretKeyRef"):
                settings[each["name"]] = secrets[source["name"]][source["key"]]
            else:
                settings[each["name"]] = each["value"]
        return settings

    (migrate, api), (same, worker), [bridge] = (
        containers(pods[f"podstow-{each}"]) for each in ("api", "worker", "bridge")
    )
    assert migrate == same
    podstow(*migrate["args"], **options(migrate))
    step = re.search(r"-c api -- podstow (token create bridge .*)\)", GUIDE)[1]
    secrets["podstow-bridge"] = {"token": podstow(*step.split(), **options(api)).stdout.strip()}
    kube.create(ready_node("a"), our_pod("web"))

    serve = [{"0.0.0.0": "127.0.0.1", "8000": "0"}.get(word, word) for word in api["args"]]
    with running(*worker["args"], **options(worker)), serving(*serve, **options(api)) as url:
        # In a pod, the cluster's DNS and the mounted token would stand for these.
        local = {"PODSTOW_URL": url, "KUBECONFIG": str(roles.electing("schedule"))}
        [port], free = bridge["ports"], str(free_port())
        here = {"0.0.0.0": "127.0.0.1", str(port["containerPort"]): free}
        with running(*(here.get(word, word) for word in bridge["args"]), **options(bridge) | local) as (
            process,
            log,
        ):
            for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
                assert httpx.get(url + api[probe]["httpGet"]["path"], trust_env=False, timeout=60).is_success
            program, *arguments = worker["readinessProbe"]["exec"]["command"]
            assert program == "podstow"
            podstow(*arguments, **options(worker))
            eventually(lambda: kube.node_of("web") or process.poll() is not None, 120)
            assert kube.node_of("web") == "a", log.read_text()
            for probe in (bridge[each]["httpGet"] for each in ("livenessProbe", "readinessProbe")):
                assert probe["port"] == port["name"]
                assert httpx.get(f"http://127.0.0.1:{free}{probe['path']}", trust_env=False).is_success

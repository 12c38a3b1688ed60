"""What a kubeconfig's edits do to a connection that is open, as seen by a server on loopback."""

import asyncio
import base64
import json
import os
import ssl
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import certifi
import pytest
from aiohttp import web

from bridge.kube import credentials, plugins
from bridge.kube.client import KubeError, connect
from bridge.kube.kubeconfig import read_context
from models.errors import InputError
from tests.certificates import self_signed
from tests.servers import free_port

END = "-----END CERTIFICATE-----\n"
AUTHORITIES = [each + END for each in Path(certifi.where()).read_text().split(END)[:2]]


@pytest.fixture(autouse=True)
def read_again_for_each_request(monkeypatch):
    monkeypatch.setattr(credentials, "_KEEP_SECONDS", 0)


class Kubeconfig:
    def __init__(self, folder):
        self.path, self.port = folder / "config", free_port()
        self.current = "ours"
        self.contexts = {name: {"cluster": name, "user": name} for name in ("ours", "other")}
        self.users = {name: {"token": name} for name in self.contexts}
        self.clusters = {name: {"server": f"http://127.0.0.1:{self.port}/{name}"} for name in self.contexts}

    def write(self):
        config = {
            f"{sort}s": [{"name": name, sort: entry} for name, entry in getattr(self, f"{sort}s").items()]
            for sort in ("context", "user", "cluster")
        }
        self.path.write_text(json.dumps(config | {"current-context": self.current}))

    @asynccontextmanager
    async def connected(self, context=None, source=None, tls=None):
        """Gives a function that saves the edits, and says what the next request carries and where to."""

        async def echo(request):
            return web.Response(text=f"{request.headers.get('Authorization')} to {request.path}")

        async def next_request():
            self.write()
            return (await kube.request("GET", "")).decode()

        self.write()
        runner = web.ServerRunner(web.Server(echo))
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", self.port, ssl_context=tls).start()
            async with connect(source or self.path, context) as kube:
                yield next_request
        finally:
            await runner.cleanup()


@pytest.fixture
def config(tmp_path):
    return Kubeconfig(tmp_path)


def test_the_token_of_the_first_context_rotates_after_use_context(config):
    async def run():
        async with config.connected() as next_request:
            config.current = "other"
            assert await next_request() == "Bearer ours to /ours"
            config.users["ours"]["token"] = "rotated"
            assert await next_request() == "Bearer rotated to /ours"

    asyncio.run(run())


EDITS = {
    "another cluster": lambda config: config.contexts["ours"].update(cluster="other"),
    "another user": lambda config: config.contexts["ours"].update(user="other"),
    "another server": lambda config: config.clusters["ours"].update(config.clusters["other"]),
    "another TLS name": lambda config: config.clusters["ours"].update({"tls-server-name": "other"}),
    "another proxy": lambda config: config.clusters["ours"].update(
        {"proxy-url": f"http://127.0.0.1:{config.port}"}
    ),
    "another identity": lambda config: config.users["ours"].update({"as": "other"}),
    "no context": lambda config: config.contexts.pop("ours"),
    "no cluster": lambda config: config.clusters.pop("ours"),
    "no user": lambda config: config.users.pop("ours"),
}


@pytest.mark.parametrize("named", [None, "ours"])
@pytest.mark.parametrize("edit", EDITS)
def test_a_context_that_comes_to_mean_something_else_is_not_followed(config, caplog, edit, named):
    async def run():
        async with config.connected(named) as next_request:
            config.users["ours"]["token"] = config.users["other"]["token"] = "hunter2"
            EDITS[edit](config)
            assert await next_request() == "Bearer ours to /ours"
            assert (str(config.path) in caplog.text, "hunter2" in caplog.text) == (True, False)
            fresh = Kubeconfig(config.path.parent)
            config.contexts, config.users = fresh.contexts, {"ours": {"token": "rotated"}}
            config.clusters["ours"] = {"server": f"http://127.0.0.1:{config.port}/ours"}
            assert await next_request() == "Bearer rotated to /ours"

    asyncio.run(run())


@pytest.mark.parametrize(
    ("trusted", "token"), [(AUTHORITIES, "new"), (AUTHORITIES[1:], "ours")], ids=["added", "replaced"]
)
def test_a_server_with_another_authority_is_another_cluster(config, trusted, token):
    """Clusters behind tunnels often share one address, and all their names."""

    def trust(authorities):
        data = base64.b64encode("".join(authorities).encode()).decode()
        server = f"https://127.0.0.1:{config.port}"
        config.clusters["ours"] = {"server": server, "certificate-authority-data": data}
        config.write()

    async def run():
        trust(AUTHORITIES[:1])
        found = await credentials.Credentials.find(config.path, None)
        config.users["ours"]["token"] = "new"
        trust(trusted)
        await found.refresh()
        return found

    found = asyncio.run(run())
    assert found.headers == {"Authorization": f"Bearer {token}"}
    assert (found.tls.verify_mode, len(found.tls.get_ca_certs())) == (ssl.CERT_REQUIRED, 1)


def plugin(**status):
    version = "client.authentication.k8s.io/v1"
    reply = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})
    return {"exec": {"apiVersion": version, "command": sys.executable, "args": ["-c", f"print({reply!r})"]}}


@pytest.mark.parametrize(
    ("user", "sent"),
    [
        ({"tokenFile": "token"}, "Bearer filed"),
        ({"token": "inline", "tokenFile": "absent"}, "Bearer inline"),
        ({"username": "a", "password": 1}, "Basic YTox"),
        (plugin(token="issued"), "Bearer issued"),
        ({"auth-provider": {"name": "oidc", "config": {"id-token": "a.e30.c"}}}, "Bearer a.e30.c"),
        ({}, "None"),
    ],
)
def test_each_sort_of_user_is_read_from_the_first_file_that_names_it(config, tmp_path, user, sent):
    first = tmp_path / "elsewhere" / "users"
    first.parent.mkdir()
    first.write_text(json.dumps({"users": [{"name": "ours", "user": user}]}))
    first.with_name("token").write_text("filed\n")
    source = os.pathsep.join(map(str, [first, tmp_path / "absent", config.path]))

    async def run():
        async with config.connected(source=source) as next_request:
            return await next_request()

    assert asyncio.run(run()) == f"{sent} to /ours"


@pytest.mark.parametrize("form", ["files", "data", "plugin"])
def test_a_client_certificate_is_presented(config, tmp_path, form):
    cert, key = self_signed(tmp_path)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=cert)
    tls.load_cert_chain(cert, key)
    tls.verify_mode = ssl.CERT_REQUIRED
    files = {"client-certificate": cert, "client-key": key}
    config.clusters["ours"] = {"server": f"https://127.0.0.1:{config.port}/", "certificate-authority": "cert"}
    config.users["ours"] = {
        "files": {field: path.name for field, path in files.items()},
        "data": {
            f"{field}-data": base64.b64encode(path.read_bytes()).decode() for field, path in files.items()
        },
        "plugin": plugin(clientCertificateData=cert.read_text(), clientKeyData=key.read_text()),
    }[form]

    async def run():
        async with config.connected(tls=tls) as next_request:
            return await next_request()

    assert asyncio.run(run()) == "None to /"


def test_an_empty_authority_does_not_stand_for_the_systems(config, tmp_path):
    (tmp_path / "ca").touch()
    config.clusters["ours"] = {"server": f"https://127.0.0.1:{config.port}", "certificate-authority": "ca"}
    config.write()
    with pytest.raises(InputError, match="holds no certificate"):
        asyncio.run(credentials.Credentials.find(config.path, None))


def test_the_first_file_that_has_a_current_context_gives_it_as_in_kubectl(config, tmp_path):
    first, later = tmp_path / "first", tmp_path / "later"
    first.write_text(json.dumps({"current-context": "ours"}))
    later.write_text(json.dumps({"current-context": "another"}))
    config.write()
    assert read_context(os.pathsep.join(map(str, [first, config.path, later])), None).name == "ours"


def test_the_api_server_sees_whom_the_kubeconfig_acts_as(control_plane):
    path = control_plane.write_kubeconfig("acting", control_plane.token)
    config, extra = json.loads(path.read_text()), {"example.com/team": ["a", "b"]}
    config["users"][0]["user"] |= {
        "as": "ops",
        "as-uid": "7",
        "as-groups": ["x", "y"],
        "as-user-extra": extra,
    }
    path.write_text(json.dumps(config))

    async def run():
        async with connect(path) as kube:
            return await kube.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})

    seen = json.loads(asyncio.run(run()))["status"]["userInfo"]
    assert seen == {
        "username": "ops",
        "uid": "7",
        "groups": ["x", "y", "system:authenticated"],
        "extra": extra,
    }


def test_requests_go_through_the_proxy_whose_password_is_never_shown(config):
    asked = []

    async def refuse(reader, writer):
        asked.append((await reader.readuntil(b"\r\n\r\n")).decode())
        writer.write(b"HTTP/1.1 407 Who\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async def run():
        async with await asyncio.start_server(refuse, "127.0.0.1", config.port), connect(config.path) as kube:
            await kube.request("GET", "/api")

    address = f"127.0.0.1:{config.port}"
    config.clusters["ours"] = {"server": f"https://{address}", "proxy-url": f"http://me:hunter2@{address}"}
    config.write()
    with pytest.raises(KubeError, match=r"the proxy-url answered 407 Who$"):
        asyncio.run(run())
    assert asked[0].startswith(f"CONNECT {address} ")
    assert base64.b64encode(b"me:hunter2").decode() in asked[0]
    assert "Bearer" not in asked[0]


def shell(script):
    return {"exec": plugin()["exec"] | {"command": "sh", "args": ["-c", script]}}


def oidc(**config):
    return {"auth-provider": {"name": "oidc", "config": config | {"refresh-token": "hunter2"}}}


@pytest.mark.parametrize(
    ("user", "cluster", "cause"),
    [
        ({"as-groups": ["x"]}, {}, "as-groups needs `as`"),
        ({"as": "a", "as-groups": "x"}, {}, "as-groups must be a list"),
        ({"as": "a\nb"}, {}, "as must hold text on one line"),
        ({}, {"proxy-url": "socks5://me:hunter2@127.0.0.1"}, "proxy-url .* SOCKS is not supported"),
        (shell("sleep 60; true"), {}, "exec plugin sh gave no answer"),
        (shell("echo log in first >&2; exit 3"), {}, "status 3. log in first"),
        (shell("echo hunter2"), {}, "printed no .* ExecCredential"),
        (oidc(), {}, "auth-provider oidc .* does not refresh"),
        (oidc(**{"id-token": "a.eyJleHAiOjF9.c"}), {}, "auth-provider oidc .* does not refresh"),
        ({"auth-provider": {"name": "azure"}}, {}, "auth-provider azure is not supported"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(config, monkeypatch, user, cluster, cause):
    if "no answer" in cause:
        monkeypatch.setattr(plugins, "_TIMEOUT_SECONDS", 0.2)
    config.users["ours"] = user
    config.clusters["ours"] |= cluster
    config.write()
    with pytest.raises(InputError, match=cause) as raised:
        asyncio.run(credentials.Credentials.find(config.path, None))
    assert "hunter2" not in str(raised.value)

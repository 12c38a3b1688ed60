"""Reads a kubeconfig, or the account of the pod that we run in. A bad file can raise anything.

kubernetes_asyncio takes longer to import than the rest of the bridge, so only a user with a plugin needs it.
"""

import base64
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----(.*?)-----END", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Server:
    url: str
    authorities: frozenset[bytes]  # as DER; none means the system's
    is_verified: bool = True
    tls_name: str | None = None
    proxy: str | None = field(default=None, repr=False)

    def is_same(self, other: "Server") -> bool:
        """Clusters behind tunnels share an address. One whose authority rotates lists both for a time."""
        return (self.url, self.tls_name, self.proxy) == (other.url, other.tls_name, other.proxy) and (
            self.authorities == other.authorities or bool(self.authorities & other.authorities)
        )


@dataclass(frozen=True, slots=True, repr=False)
class Login:
    authorization: str | None = None
    certificate: bytes = b""  # as PEM, with its key


@dataclass(frozen=True, slots=True, repr=False)
class Entry:
    """A context, cluster or user, and the folder that its paths start from."""

    fields: dict[str, Any]
    folder: Path

    def content(self, path_key: str, data_key: str = "") -> bytes:
        if data := self.fields.get(data_key or f"{path_key}-data"):
            return str(data).encode() if data_key else base64.b64decode(data)
        return self.folder.joinpath(path).read_bytes() if (path := self.fields.get(path_key)) else b""


@dataclass(frozen=True, slots=True)
class KubeContext:
    name: str | None
    server: Server
    user_name: str | None  # None if there is no such user
    user: Entry

    async def login(self) -> Login:
        """It may run the user's plugin."""
        user = self.user.fields
        if "exec" in user or "auth-provider" in user:
            return await self._login_by_plugin()
        certificate = _joined(self.user.content("client-certificate"), self.user.content("client-key"))
        if token := self.user.content("tokenFile", "token").decode().strip():
            return Login(f"Bearer {token}", certificate)
        if "username" in user and "password" in user:
            pair = f"{user['username']}:{user['password']}".encode()
            return Login(f"Basic {base64.b64encode(pair).decode()}", certificate)
        return Login(None, certificate)

    async def _login_by_plugin(self) -> Login:
        from kubernetes_asyncio.client import Configuration
        from kubernetes_asyncio.config.kube_config import KubeConfigLoader

        config = {
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "clusters": [{"name": "it", "cluster": {"server": self.server.url}}],
            "users": [{"name": "it", "user": self.user.fields}],
        }
        found = Configuration()
        await KubeConfigLoader(config, "it", config_base_path=str(self.user.folder)).load_and_set(found)
        parts = (Path(each).read_bytes() if each else b"" for each in (found.cert_file, found.key_file))
        return Login(found.api_key.get("BearerToken", "").strip(), _joined(*parts))


def read_context(source: str, name: str | None) -> KubeContext:
    """That context, or else the current one. The source is a list of files, as in KUBECONFIG."""
    import yaml

    paths = [Path(each).expanduser().absolute() for each in source.split(os.pathsep) if each]
    if not (paths := [path for path in paths if path.exists()]):
        raise FileNotFoundError("there is no such file; name a kubeconfig with --kubeconfig")
    try:
        files = {path: yaml.safe_load(path.read_text()) for path in paths}
    except (yaml.YAMLError, UnicodeError) as error:  # the parser's message quotes the file
        mark = getattr(error, "problem_mark", None)
        raise ValueError("is not valid YAML" + (f" at line {mark.line + 1}" if mark else "")) from None

    def find(sort: str, wanted: str | None) -> Entry | None:
        for path, config in files.items():
            found = [each for each in config.get(f"{sort}s") or () if each["name"] == wanted]
            if found:
                return Entry(found[0].get(sort) or {}, path.parent)
        return None

    currents = [config.get("current-context") for config in files.values()]
    if not (name := name or next(filter(None, currents), None)):
        raise ValueError("has no current-context; name a context with --context")
    if (context := find("context", name)) is None:
        raise ValueError(f"has no context {name}")
    if (cluster := find("cluster", context.fields.get("cluster"))) is None:
        raise ValueError(f"does not have the cluster of the context {name}")
    user_name = context.fields.get("user")
    user = find("user", user_name)
    return KubeContext(name, _server(cluster), user_name if user else None, user or Entry({}, Path()))


def read_service_account() -> KubeContext:
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{part}", "") for part in ("HOST", "PORT"))
    if not port:
        raise ValueError("KUBERNETES_SERVICE_PORT is not set")
    if not (token := (SERVICE_ACCOUNT / "token").read_text()):
        raise ValueError("its token is empty")
    url = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    server = _server(Entry({"server": url, "certificate-authority": "ca.crt"}, SERVICE_ACCOUNT))
    return KubeContext(None, server, None, Entry({"token": token}, SERVICE_ACCOUNT))


def _server(cluster: Entry) -> Server:
    fields = cluster.fields
    url = str(fields.get("server")).rstrip("/")
    if not url.startswith(("https://", "http://")):
        raise ValueError("the cluster's server must be a URL that starts with https://")
    authorities: frozenset[bytes] = frozenset()
    if url.startswith("https://") and (
        fields.get("certificate-authority") or fields.get("certificate-authority-data")
    ):
        blocks = _CERTIFICATE.findall(cluster.content("certificate-authority"))
        if not (authorities := frozenset(map(base64.b64decode, blocks))):
            raise ValueError("the cluster's certificate authority holds no certificate")
    is_verified = not fields.get("insecure-skip-tls-verify")
    return Server(url, authorities, is_verified, fields.get("tls-server-name"), fields.get("proxy-url"))


def _joined(certificate: bytes, key: bytes) -> bytes:
    return certificate and b"\n".join((certificate, key))

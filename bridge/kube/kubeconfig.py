"""Reads a kubeconfig, or the account of the pod that we run in. A bad file can raise anything."""

import base64
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from bridge.kube.plugins import exec_credential, provider_token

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
    cluster: Entry | None = None

    async def login(self) -> Login:
        """It may run the user's plugin."""
        user = self.user.fields
        certificate = _joined(self.user.content("client-certificate"), self.user.content("client-key"))
        if provider := user.get("auth-provider"):
            return Login(f"Bearer {await provider_token(provider)}", certificate)
        if plugin := user.get("exec"):
            issued = await exec_credential(plugin, self.user.folder, self._cluster_info)
            own = _joined(issued.client_certificate_data.encode(), issued.client_key_data.encode())
            return Login(issued.token and f"Bearer {issued.token}", own or certificate)
        if token := self.user.content("tokenFile", "token").decode().strip():
            return Login(f"Bearer {token}", certificate)
        if "username" in user and "password" in user:
            pair = f"{user['username']}:{user['password']}".encode()
            return Login(f"Basic {base64.b64encode(pair).decode()}", certificate)
        return Login(None, certificate)

    def impersonation(self) -> list[tuple[str, str]]:
        """The headers for `as` and its kin."""
        user = self.user.fields
        extras = user.get("as-user-extra") or {}
        wanted = [
            ("as", "User", [user["as"]] if user.get("as") else []),
            ("as-uid", "Uid", [user["as-uid"]] if user.get("as-uid") else []),
            ("as-groups", "Group", user.get("as-groups") or []),
            *(("as-user-extra", f"Extra-{quote(key, safe='')}", values) for key, values in extras.items()),
        ]
        for key, _, values in wanted:
            if not isinstance(values, list):
                raise ValueError(f"the user's {key} must be a list")
            if not all(isinstance(each, str) and each.isprintable() for each in values):
                raise ValueError(f"the user's {key} must hold text on one line")
            if values and not user.get("as"):
                raise ValueError(f"the user's {key} needs `as`, the user to act as")
        return [(f"Impersonate-{header}", value) for _, header, values in wanted for value in values]

    def _cluster_info(self) -> dict[str, Any]:
        """What a plugin with provideClusterInfo is told."""
        assert self.cluster
        fields = self.cluster.fields
        extensions = {each["name"]: each["extension"] for each in fields.get("extensions") or ()}
        told = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url")
        return {key: fields[key] for key in told if key in fields} | {
            "certificate-authority-data": base64.b64encode(
                self.cluster.content("certificate-authority")
            ).decode(),
            "config": extensions.get("client.authentication.k8s.io/exec"),
        }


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
    return KubeContext(
        name, _server(cluster), user_name if user else None, user or Entry({}, Path()), cluster
    )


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
    return Server(
        url, authorities, is_verified, fields.get("tls-server-name"), _proxy(fields.get("proxy-url"))
    )


def _proxy(url: object) -> str | None:
    if not url:
        return None
    with suppress(ValueError):
        parts = urlsplit(str(url))
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return str(url)
    raise ValueError("the cluster's proxy-url must be an http:// or https:// URL; SOCKS is not supported")


def _joined(certificate: bytes, key: bytes) -> bytes:
    return certificate and b"\n".join((certificate, key))

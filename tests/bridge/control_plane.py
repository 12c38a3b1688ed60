"""A real etcd and kube-apiserver on loopback, with no scheduler or kubelet, and controllers on demand.

Nodes are plain API objects, bound pods stay Pending, namespaces never finish deleting and cordoning adds
no taint. etcd has no authentication and skips fsync, so this is for tests and benchmarks only.
"""

import json
import os
import secrets
import shutil
import signal
import ssl
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Self

import httpx

from tests.servers import eventually, free_port
from tests.shared import program

ETCD, API_SERVER, CONTROLLER_MANAGER = "etcd", "kube-apiserver", "kube-controller-manager"
# Not the node lifecycle controller, which would evict from nodes that send no heartbeat.
_CONTROLLERS = (
    "deployment replicaset statefulset disruption garbage-collector pod-garbage-collector ephemeral-volume "
    "persistentvolume-binder persistentvolume-protection persistentvolumeclaim-protection"
)
_HOST = "127.0.0.1"
_UNDERTAKER = 'while read -r ids; do live=$ids; done; [ -z "$live" ] || kill -s KILL $live; rm -rf "$0"'


class ControlPlane:
    """Use it in a `with`. `kubeconfig` is an administrator's."""

    def __init__(self, **variables: str) -> None:
        program(ETCD)
        self._variables = variables
        # The kubectl that came with the server, if any: another may be of any version, or a wrapper.
        self.kubectl_path = shutil.which("kubectl", path=Path(program(API_SERVER)).parent) or program(
            "kubectl"
        )
        self.folder = Path(tempfile.mkdtemp(prefix="podstow-test-")).resolve()
        self.authority = str(self.folder / "certs" / "apiserver.crt")
        self.token = secrets.token_hex(16)
        self.processes: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        # It reads the ids of the servers, and ends the latest when its input ends, even if we are killed.
        self._undertaker = subprocess.Popen(
            ["sh", "-c", _UNDERTAKER, self.folder], stdin=subprocess.PIPE, bufsize=0, start_new_session=True
        )
        try:
            self._start_on_free_ports()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(signal.SIGKILL)
        self._undertaker.communicate()

    def _start_on_free_ports(self) -> None:
        (self.folder / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        for tries_left in (2, 1, 0):  # another process may take a port between its choice and its use
            self._etcd_url, self._peer_url = (f"http://{_HOST}:{free_port()}" for _ in range(2))
            self.url = f"https://{_HOST}:{free_port()}"
            self.kubeconfig = self.write_kubeconfig("admin", self.token)
            try:
                self.start()
                return
            except AssertionError:
                if not tries_left or "address already in use" not in self.log():
                    raise
            self.stop(signal.SIGKILL)
            shutil.rmtree(self.folder / ETCD, ignore_errors=True)

    def start(self) -> None:
        """On the same ports, with the same objects and tokens."""
        flags = {
            "data-dir": self.folder / ETCD,
            "listen-client-urls": self._etcd_url,
            "advertise-client-urls": self._etcd_url,
            "listen-peer-urls": self._peer_url,
            "initial-advertise-peer-urls": self._peer_url,
            "initial-cluster": f"default={self._peer_url}",
            "unsafe-no-fsync": "true",
        }
        self._spawn(ETCD, flags)
        with httpx.Client(base_url=self._etcd_url, trust_env=False) as http:
            self._await(ETCD, http, "/health")
        self.start_api_server()

    def stop(self, etcd_signal: signal.Signals = signal.SIGTERM) -> None:
        self.stop_controllers()
        self.stop_api_server()
        self._end(ETCD, etcd_signal)

    def start_api_server(self) -> None:
        """Does nothing if it is running."""
        if API_SERVER in self.processes and self.processes[API_SERVER].poll() is None:
            return
        key = self.folder / "certs" / "apiserver.key"
        flags = {
            "etcd-servers": self._etcd_url,
            "bind-address": _HOST,
            "advertise-address": _HOST,
            "secure-port": httpx.URL(self.url).port,
            "endpoint-reconciler-type": "none",  # Endpoints may not hold a loopback address
            "service-cluster-ip-range": "10.0.0.0/24",  # only stored, never dialled
            "cert-dir": key.parent,
            "token-auth-file": self.folder / "tokens.csv",
            "anonymous-auth": "false",
            "authorization-mode": "RBAC",
            # A signing key is mandatory; the self-signed serving key is made in time.
            "service-account-issuer": self.url,
            "service-account-key-file": key,
            "service-account-signing-key-file": key,
            # No controller would create service accounts or lift the not-ready taint.
            "disable-admission-plugins": "ServiceAccount,TaintNodesByCondition",
        }
        self._spawn(API_SERVER, flags)
        eventually(lambda: self._is_alive(API_SERVER) and key.exists(), 120)  # written after the certificate
        with self.http() as http:
            self._await(API_SERVER, http, "/readyz")
            self._await(API_SERVER, http, "/api/v1/namespaces/default")

    def stop_api_server(self) -> None:
        # Asked politely, it waits a minute for its watches to end.
        self._end(API_SERVER, signal.SIGKILL)

    def restart_api_server(self) -> None:
        self.stop_api_server()
        self.start_api_server()

    def start_controllers(self) -> None:
        """They take a second or two to begin."""
        flags = {
            "kubeconfig": self.kubeconfig,
            "controllers": ",".join(f"{name}-controller" for name in _CONTROLLERS.split()),
            "leader-elect": "false",
            "secure-port": 0,
            "kube-api-qps": 200,
            "kube-api-burst": 400,
            "pvclaimbinder-sync-period": "1s",
            "flex-volume-plugin-dir": self.folder / "volume-plugins",
        }
        self._spawn(CONTROLLER_MANAGER, flags)

    def stop_controllers(self) -> None:
        self._end(CONTROLLER_MANAGER, signal.SIGKILL)

    def _spawn(self, name: str, flags: dict[str, object]) -> None:
        with (self.folder / f"{name}.log").open("a") as log:
            self.processes[name] = subprocess.Popen(
                [program(name), *(f"--{flag}={value}" for flag, value in flags.items())],
                env=self._variables,  # no proxy, ETCD_* or in-cluster settings leak in
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._tell_undertaker()

    def _tell_undertaker(self) -> None:
        assert self._undertaker.stdin
        ids = " ".join(str(process.pid) for process in self.processes.values())
        self._undertaker.stdin.write(f"{ids}\n".encode())

    def _is_alive(self, name: str) -> bool:
        assert self.processes[name].poll() is None, self.log()
        return True

    def _await(self, name: str, http: httpx.Client, path: str) -> None:
        def answers() -> bool:
            with suppress(httpx.TransportError):
                return self._is_alive(name) and http.get(path).is_success
            return False

        eventually(answers, 120)

    def _end(self, name: str, stop_signal: signal.Signals) -> None:
        if process := self.processes.pop(name, None):
            process.send_signal(stop_signal)
            process.wait()
            self._tell_undertaker()

    def log(self) -> str:
        return "".join(path.read_text()[-4000:] for path in sorted(self.folder.glob("*.log")))

    def http(self, token: str | None = None) -> httpx.Client:
        return httpx.Client(
            base_url=self.url,
            verify=ssl.create_default_context(cafile=self.authority),
            headers={"Authorization": f"Bearer {token or self.token}"},
            timeout=120,
            trust_env=False,
        )

    def write_kubeconfig(self, name: str, token: str) -> Path:
        """A kubeconfig for a user of this control plane."""
        cluster = {"server": self.url, "certificate-authority": self.authority}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "local", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": "admin"}}],
            "current-context": "local",
        }
        path = self.folder / f"{name}.kubeconfig"
        path.write_text(json.dumps(config))
        return path

    def kubectl(self, *arguments: str | Path, stdin: str | None = None) -> str:
        """The standard output of a command that must succeed, with no warning from the server."""
        own = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder}/cache", "--warnings-as-errors"]
        finished = subprocess.run(
            [self.kubectl_path, *own, *arguments],
            input=stdin,
            env={"PATH": os.environ["PATH"], "HOME": str(self.folder), "KUBECONFIG": str(self.kubeconfig)},
            capture_output=True,
            text=True,
            check=False,
        )
        assert finished.returncode == 0, finished.stderr
        return finished.stdout

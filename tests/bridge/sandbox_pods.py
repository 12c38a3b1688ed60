"""Stands in for what listens in a sandbox's pod: OpenSandbox's task executor, and the ping of its execd."""

import json
import secrets
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from bridge.actuators.warm_pods.executor import PORT

_EXECD_PORT = 44772


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._answer(200, self.server.pod.tasks if self.path == "/getTasks" else {})

    def do_POST(self):
        assert self.path == "/setTasks"
        self._answer(*self.server.pod.set(json.loads(self.rfile.read(int(self.headers["Content-Length"])))))

    def _answer(self, code, body):
        if not self.server.pod.is_silent:
            self.send_response(code)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


class SandboxPod:
    """The ports are fixed, so each has a loopback address of its own. It records tasks, and runs none."""

    def __init__(self):
        self.ip = "127." + ".".join(str(1 + secrets.randbelow(254)) for _ in range(3))
        self.tasks, self.started, self.stopped, self.is_silent = [], [], [], False
        self._servers = [HTTPServer((self.ip, port), _Handler, False) for port in (PORT, _EXECD_PORT)]
        for server in self._servers:
            server.pod = self
            server.socket.bind(server.server_address)  # its own way of binding would look the address up
            server.server_activate()
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def set(self, wanted):
        if not wanted:
            # As in the real one, a task is still listed in the reply to the call that stops it.
            stopping, self.tasks = self.tasks, []
            self.stopped += [each["name"] for each in stopping]
            return 200, stopping
        if "/missing" in json.dumps(wanted):
            return 500, {"message": "failed to sync tasks: no such file"}
        self.started += wanted
        self.tasks = [each | {"processStatus": {"running": {"startedAt": None}}} for each in wanted]
        return 200, self.tasks

    def finish(self, code):
        self.tasks = [each | {"processStatus": {"terminated": {"exitCode": code}}} for each in self.tasks]

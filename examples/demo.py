"""Start a throwaway service, send it the examples, show what it decided, and stop it."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from podstow import Client

ROOT = Path(__file__).resolve().parent.parent
PODSTOW = [sys.executable, "-m", "podstow"]
START_SECONDS = 60
STEPS = [
    "submit examples/cluster.yaml examples/release.yaml examples/sandboxes.yaml"
    " --catalog examples/catalog.csv --wait",
    "audit nodes",
    "simulate examples/day.jsonl --catalog examples/catalog.csv",
]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def service(folder: Path) -> Iterator[dict[str, str]]:
    """Run `podstow serve`, and give the environment that points a command at it."""
    port = free_port()
    # The user's own settings may name a real database or service.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PODSTOW_")}
    environment["PODSTOW_DATABASE_URL"] = f"sqlite:///{folder / 'demo.db'}"
    environment["PODSTOW_URL"] = f"http://127.0.0.1:{port}"
    log = folder / "serve.log"
    print(f"$ podstow serve --port {port} &", flush=True)
    with log.open("w") as output:
        command = [*PODSTOW, "serve", "--port", str(port)]
        server = subprocess.Popen(command, env=environment, cwd=folder, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + START_SECONDS
        with Client(environment["PODSTOW_URL"], token="") as client:
            while not client.ready():
                if server.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"The service did not start:\n{log.read_text()}")
                time.sleep(0.1)
        yield environment
    finally:
        server.terminate()
        server.wait()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, service(Path(folder)) as environment:
        for step in STEPS:
            print(f"\n$ podstow {step}", flush=True)
            if code := subprocess.call([*PODSTOW, *step.split()], env=environment, cwd=ROOT):
                sys.exit(code)
    print("\nThe service has stopped, and its database is gone. The prices were illustrative.")


if __name__ == "__main__":
    main()

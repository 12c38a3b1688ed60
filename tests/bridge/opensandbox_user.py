"""A user of OpenSandbox's SDK, run by the Python that has it. It prints what it saw."""

import json
import sys
from datetime import timedelta

from opensandbox import SandboxManagerSync, SandboxSync
from opensandbox.config import ConnectionConfigSync
from opensandbox.exceptions import SandboxException
from opensandbox.models.sandboxes import SandboxFilter


def use(address, key):
    def config():
        patience = timedelta(seconds=90)
        return ConnectionConfigSync(
            domain=address, api_key=key, disable_metrics=True, request_timeout=patience
        )

    def create(**options):
        return SandboxSync.create("runner:1", connection_config=config(), **options)

    def listed():
        return {
            each.id: each.status.state for each in manager.list_sandbox_infos(SandboxFilter()).sandbox_infos
        }

    manager, pooled = SandboxManagerSync.create(config()), {"extensions": {"poolRef": "warm"}}
    box = create(entrypoint=["python", "agent.py"], env={"TOKEN": "s3cr3t"}, metadata={"team": "a"}, **pooled)
    seen = {"id": box.id, "state": box.get_info().status.state, "endpoint": box.get_endpoint(8080).endpoint}
    seen["expiry"] = box.renew(timedelta(hours=2)).expires_at.isoformat()
    box.pause()
    seen["listed"] = listed()
    own = create()
    seen["own"] = own.get_endpoint(8080).endpoint
    own.kill()
    try:
        create(entrypoint=["/missing"], **pooled)
    except SandboxException as error:
        seen["refusal"] = str(error)
    print(json.dumps(seen), flush=True)
    sys.stdin.readline()  # the test looks at the cluster meanwhile
    box.kill()


if __name__ == "__main__":
    use(*sys.argv[1:])

import json
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from models.errors import InputError, Problem
from podstow.cli.options import ClusterName
from podstow.cli.output.streams import write

_SCRIPT = """\
# 1. Keep the pool's limits, budgets and expiry for Podstow. Only consolidation: Act replaces expired nodes.
podstow submit - --cluster {cluster} --wait <<'POLICY' &&
{policy}POLICY
# 2. Make Karpenter passive on the pool. It still launches and terminates Podstow's claims,
#    but from now on nothing buys nodes of this pool for another scheduler's pods.
{kubectl} {patch}

# The way back, in this order. To give Karpenter the running nodes too, stop the bridge first.
# {kubectl} {way_back}
# podstow delete {reference} --cluster {cluster}
"""


def handover(
    node_pool: Annotated[str, typer.Argument(metavar="NODEPOOL", help="The name of a Karpenter NodePool.")],
    kubeconfig: Annotated[
        Path | None, typer.Option(metavar="FILE", help="By default KUBECONFIG or ~/.kube/config.")
    ] = None,
    context: Annotated[str | None, typer.Option(metavar="NAME", help="The kubeconfig's context.")] = None,
    cluster: ClusterName = "default",
    adopt: Annotated[
        bool, typer.Option("--adopt", help="Also let Podstow move and release the pool's running nodes.")
    ] = False,
) -> None:
    """Print the commands that hand a NodePool from Karpenter to Podstow, and back. It changes nothing."""
    import asyncio

    import yaml

    from bridge.kube.handover import hand_over

    steps = hand_over(asyncio.run(_read(node_pool, kubeconfig, context)), cluster if adopt else None)
    flags = [
        f"--{name}={value}" for name, value in (("kubeconfig", kubeconfig), ("context", context)) if value
    ]
    script = _SCRIPT.format(
        cluster=shlex.quote(cluster),
        policy=yaml.safe_dump(steps.policy, sort_keys=False),
        kubectl=shlex.join(["kubectl", *flags, "patch", "nodepool", node_pool, "--type=merge", "-p"]),
        patch=shlex.quote(json.dumps(steps.patch)),
        way_back=shlex.quote(json.dumps(steps.way_back)),
        reference=shlex.join(["NodePoolPolicy", node_pool]),
    )
    write(script)


async def _read(name: str, kubeconfig: Path | None, context: str | None) -> dict[str, Any]:
    from bridge.kube.client import KubeError, connect
    from bridge.kube.handover import before_handover, may_buy
    from bridge.kube.kinds import RESOURCES, name_of

    async with connect(kubeconfig, context, read_only=True) as kube:
        try:
            listed = json.loads(await kube.request("GET", RESOURCES["NodePool"].path()))
        except KubeError as error:
            raise InputError([Problem(kube.server, message=f"NodePools cannot be listed: {error}")]) from None
    pools: dict[str, dict[str, Any]] = {name_of(each): each for each in listed["items"]}
    if name not in pools:
        fault = f"there is no NodePool {name}; it has {', '.join(pools) or 'none'}"
    elif pools[name]["spec"].get("replicas") is not None:
        fault = f"NodePool {name} has spec.replicas, so Karpenter would keep it at that size"
    elif not (may_buy(pools[name]) or before_handover(pools[name])):
        fault = (
            f"NodePool {name} has a limit of 0 and no note of its earlier limits, so a policy made from it "
            "would let Podstow buy nothing. Restore spec.limits first, or write the NodePoolPolicy yourself"
        )
    else:
        return pools[name]
    raise InputError([Problem(kube.server, message=fault)])

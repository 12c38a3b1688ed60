import os
import re
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from podstow.cli.options import ClusterName, Url

_LABEL = "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
_LEASE = re.compile(rf"{_LABEL}/{_LABEL}(\.{_LABEL}){{0,2}}")


def kube(
    kubeconfig: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="By default KUBECONFIG, the pod's own account, or ~/.kube/config."),
    ] = None,
    context: Annotated[str | None, typer.Option(metavar="NAME", help="The kubeconfig's context.")] = None,
    cluster: ClusterName = "default",
    observe: Annotated[
        bool, typer.Option("--observe", help="Keep the ledger current, and write nothing to Kubernetes.")
    ] = False,
    node_claims: Annotated[
        bool, typer.Option("--node-claims", help="Launch planned nodes as Karpenter NodeClaims.")
    ] = False,
    lease: Annotated[
        str | None,
        typer.Option(
            metavar="NAMESPACE/NAME",
            help="Elect a leader on this Lease, or exit. By default kube-system/podstow, if it is allowed.",
        ),
    ] = None,
    health_port: Annotated[
        int | None,
        typer.Option(metavar="PORT", min=1, max=65535, help="Serve /healthz, /readyz and /metrics here."),
    ] = None,
    health_host: Annotated[
        str, typer.Option(metavar="HOST", help="The address for --health-port.")
    ] = "127.0.0.1",
    url: Url = None,
) -> None:
    """Schedule a Kubernetes cluster's pods with the service at PODSTOW_URL."""
    if observe and node_claims:
        raise typer.BadParameter(
            "it writes to the cluster, and --observe does not", param_hint="--node-claims"
        )
    if lease is not None and observe:
        raise typer.BadParameter("it writes to the cluster, and --observe does not", param_hint="--lease")
    if lease is not None and not _LEASE.fullmatch(lease):
        raise typer.BadParameter("it must look like kube-system/podstow", param_hint="--lease")

    _import_aiohttp()
    import uvloop

    from bridge.actuators.context import Options
    from bridge.running import run_bridge
    from models.collector import settle_collector

    _configure_logs()
    settle_collector()
    options = Options(
        node_claims=node_claims,
        observe=observe,
        lease=lease,
        health_host=health_host,
        health_port=health_port,
    )
    uvloop.run(run_bridge(kubeconfig, context, cluster, options, url=url))


def _import_aiohttp() -> None:
    """As it loads, it reads the system's authorities twice, for TLS contexts that the bridge never uses."""
    named = os.environ.get("SSL_CERT_FILE")
    os.environ["SSL_CERT_FILE"] = os.devnull
    import_module("aiohttp")
    if named is None:
        del os.environ["SSL_CERT_FILE"]
    else:
        os.environ["SSL_CERT_FILE"] = named


def _configure_logs() -> None:
    from worker.logs import configure_logs

    # pydantic-settings is slow to import, and has nothing to check unless a variable is set.
    if {"PODSTOW_LOG_FORMAT", "PODSTOW_LOG_LEVEL"} & set(map(str.upper, os.environ)):
        from worker.environment import LogSettings, read_environment

        configure_logs(**read_environment(LogSettings).model_dump())
    else:
        configure_logs()

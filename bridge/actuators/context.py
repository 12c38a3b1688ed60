"""What each of the bridge's actors is given."""

from dataclasses import dataclass

from bridge.fence import Fence
from bridge.kube.client import KubeApi
from bridge.kube.cluster_view import ClusterView
from bridge.service.client import Service
from bridge.service.ledger_view import LedgerView
from bridge.sync.sender import Sender


@dataclass(frozen=True, slots=True)
class Options:
    scheduler_name: str = "podstow"
    node_claims: bool = False
    observe: bool = False
    lease: str | None = None
    health_host: str = "127.0.0.1"
    health_port: int | None = None


@dataclass(frozen=True, slots=True)
class Context:
    kube: KubeApi
    cluster: ClusterView
    ledger: LedgerView
    sender: Sender
    service: Service
    options: Options
    fence: Fence

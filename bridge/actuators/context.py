"""What each of the bridge's actors is given."""

from dataclasses import dataclass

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


@dataclass(frozen=True, slots=True)
class Context:
    kube: KubeApi
    cluster: ClusterView
    ledger: LedgerView
    sender: Sender
    service: Service
    options: Options

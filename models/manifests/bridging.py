"""What the program that joins a real cluster says of itself, and of the pods that it could not bind."""

from typing import Annotated

from pydantic import Field

from models import records
from models.manifests.fields import Message, Name, Text
from models.manifests.metadata import Manifest
from models.manifests.settings import ClusterMetadata
from models.manifests.shapes import Own


class BridgeSpec(Own):
    scheduler_names: Annotated[tuple[Name, ...], Field(min_length=1)]
    cluster_uid: Text = ""
    ledger_id: Text = ""
    observe: bool = False
    evicts: bool = False
    preempts: bool = False


class Bridge(Manifest):
    strays = "refuse"
    metadata: ClusterMetadata | None = None  # type: ignore[assignment]
    spec: BridgeSpec

    def record(self) -> records.Bridge:
        spec = self.spec
        return records.Bridge(
            records.SETTINGS_NAME,
            spec.scheduler_names,
            spec.cluster_uid,
            spec.ledger_id,
            spec.observe,
            spec.evicts,
            spec.preempts,
        )


class BindFailureSpec(Own):
    node: Text = ""
    uid: Text = ""
    reason: Message = ""


class BindFailure(Manifest):
    strays = "refuse"
    spec: BindFailureSpec

    def record(self) -> records.BindFailure:
        spec = self.spec
        return records.BindFailure(self.metadata.full_name, spec.node, spec.uid, spec.reason)

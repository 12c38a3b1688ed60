"""What is known of a NodePool's machines besides the catalog."""

from datetime import datetime

from models.specs import Named, Resources


class EC2NodeClass(Named, frozen=True):
    zones: dict[str, str] = {}  # those with a subnet, each with its id or ""; empty while none is reported
    sizing: str = ""  # a digest of the settings on which a node's size depends
    uid: str = ""


class MeasuredSize(Named, frozen=True):
    """A type came smaller than its catalog entry. The name is "NodePool/type"."""

    allocatable: Resources  # only what fell short
    node: str  # on which it was seen
    basis: str  # a digest of the catalog's size and the node class, with which it stands or falls
    until: datetime

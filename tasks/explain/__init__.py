"""Explains a pod, node or sandbox: the ledger gives what was recorded, and the engine adds the details."""

from ledger.audit.paging import View
from ledger.formats import require_known
from models.explanations import AnyExplanation, Kind
from scheduler.config import Config
from tasks.explain.inquiry import Inquiry
from tasks.explain.nodes import explain_node
from tasks.explain.pods import explain_pod
from tasks.explain.sandboxes import explain_sandbox


def explain(view: View, kind: Kind, name: str, config: Config) -> AnyExplanation:
    """A bare pod or sandbox name is in the default namespace. Raises NotFound and TooNew."""
    require_known(view.cluster, view.format)
    inquiry = Inquiry(view, config)
    if kind == "node":
        return explain_node(inquiry, name)
    name = name if "/" in name else f"default/{name}"
    return explain_pod(inquiry, name) if kind == "pod" else explain_sandbox(inquiry, name)

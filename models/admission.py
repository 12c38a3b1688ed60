"""The objects by which an API server changes a new pod, or refuses it."""

from models.specs import Frozen, Labels, Named, Thousandths, Toleration


class Bounds(Frozen, frozen=True):
    """One item of a LimitRange."""

    whole_pod: bool = False  # otherwise it is about each container
    least: Thousandths = {}
    most: Thousandths = {}
    most_ratio: Thousandths = {}  # of limit to request


class LimitRange(Named, frozen=True):
    default_requests: Thousandths = {}
    default_limits: Thousandths = {}
    bounds: tuple[Bounds, ...] = ()


class RuntimeClass(Named, frozen=True):
    overhead: Thousandths = {}
    node_selector: Labels = {}
    tolerations: tuple[Toleration, ...] = ()

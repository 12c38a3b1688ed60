"""Why a pod or a sandbox waits."""

from typing import Literal

from models.specs import Frozen

# No offering holds a pod, or the limits allow none that does.
Obstacle = Literal["", "offerings", "limits"]


class Waiting(Frozen, frozen=True):
    """Why a pod has no node, as of its last attempt."""

    verdict: str  # kube-scheduler's sentence
    reasons: dict[str, int] = {}
    packing: bool = False  # the packer has yet to answer
    refusal: str = ""  # why no node can be bought
    retry: bool = False  # an extender or another pending pod is the cause, so it is tried again on a timer
    obstacle: Obstacle = ""  # what the refusal rests on, if it holds even for the pod alone
    full_pools: tuple[str, ...] = ()  # of a sandbox that says "*": the pools that lack nothing but room
    quota: str = ""  # "Kind namespace/name" of the quota that holds the pod back
    gang: str = ""  # the pod waits with this gang, and gets no attempt of its own
    preemption: str = ""  # why it did not help, or what the pod now waits for

    @property
    def message(self) -> str:
        told = f"{self.verdict.removesuffix('.')}. {self.refusal}" if self.refusal else self.verdict
        return f"{told.removesuffix('.')}. preemption: {self.preemption}" if self.preemption else told

"""What a claim token may do."""

from datetime import timedelta

from models.specs import Frozen


class Claimant(Frozen, frozen=True):
    """Each of the token's requests carries a copy, so the engine and a replay need no token."""

    name: str  # the token's
    pools: tuple[str, ...] = ()  # "namespace/name"
    namespaces: tuple[str, ...] = ()  # every pool in these
    max_pods: int | None = None  # that its sandboxes in one cluster hold or wait for
    max_ttl: timedelta | None = None

    def may_use(self, pool: str) -> bool:
        return pool in self.pools or pool.partition("/")[0] in self.namespaces

    @property
    def reach(self) -> str:
        return ", ".join((*self.pools, *(f"{namespace}/*" for namespace in self.namespaces)))

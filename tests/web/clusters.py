"""The clusters that the page's tests look at."""

from datetime import UTC, datetime, timedelta

from ledger.db.database import Database
from ledger.db.schema import migrate
from tasks.maintenance.pruning import prune
from tests.api.manifests import catalog, pack_window, pool, reference, sandbox
from tests.builders import node, node_pool, pod, pods, resource_quota
from tests.ledger.fleets import Wasteful
from tests.services import ClusterClient

# Every name in the shop holds "zz", and each view is listed with one that it must show.
VIEWS = {
    "": "zone-zz",
    "/packings": "type-zz",
    "/pools": "default/pool-zz",
    "/pool?name=default/pool-zz": "default/box-zz",
    "/waiting": "default/huge-zz",
    "/quotas": "default/quota-zz",
    "/spend?by=instance_type": "type-zz",
    "?q=default": "default/web-zz",
    "/pod?name=default/web-zz": "half-zz",
    "/pod?name=default/huge-zz": "default/huge-zz",
    "/pod?name=default/job-zz-0": "type-zz",
    "/node?name=full-zz": "full-zz",
    "/sandbox?name=default/box-zz": "default/pool-zz",
}


MIDNIGHT = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)


def days_ago(days):
    return MIDNIGHT - timedelta(days=days)


def write_history(database_url):
    """Call it before the service starts, since a search for moves waits for a pause in the changes."""
    database = Database(database_url)
    migrate(database)
    Wasteful(database, "thrifty", timedelta(minutes=2)).consolidate()
    Wasteful(database, "moving", timedelta(minutes=2), "-zz").search("Act")
    # Two nodes at 2.00 an hour, so a whole day costs 96.
    aged = Wasteful(database, "pruned", datetime.now(UTC) - days_ago(5))
    aged.wait(hours=36)
    aged.send(resource_quota({"pods": 50}))
    aged.send(resource_quota({"pods": 60}))
    prune(database, ["pruned"], aged.now)
    database.dispose()


def open_shop(service):
    shop = ClusterClient(service, "shop")
    spot = {"eks.amazonaws.com/capacityType": "SPOT"}
    nodes = [node(f"{name}-zz", zone="zone-zz", labels=spot) for name in ("full", "half", "spare")]
    tenants = [pod("fixed-zz", "4", "1Gi", on="full-zz"), pod("small-zz", "1", "7Gi", on="half-zz")]
    shop.send(
        pack_window(),
        *nodes,
        *tenants,
        node("closed-zz", unschedulable=True),
        pod("old-zz", on="spare-zz"),
    )
    shop.send(
        resource_quota({"pods": 50}, "quota-zz"),
        pod("web-zz", "1", nodeSelector={"kubernetes.io/hostname": "half-zz"}),
    )
    shop.send(pool("pool-zz", 3), sandbox("box-zz", "*", 2), delete=[reference("Pod", "old-zz")])
    offer = catalog() | {"metadata": {"name": "type-zz"}}
    jobs = pods("job-zz", 3, "2", nodeSelector={"tier": "batch"})
    shop.send(offer, node_pool("batch-zz", labels={"tier": "batch"}), *jobs, pod("huge-zz", "64"))

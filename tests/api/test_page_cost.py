"""The work of a page, counted in steps of SQLite's virtual machine so that no clock is involved."""

import pytest

from ledger.audit import events, history, nodes, pods
from ledger.audit.paging import Key, open_view
from ledger.db.database import Database
from tests.api.manifests import catalog, pack_window, pool, reference, sandbox
from tests.builders import node, pod
from tests.services import ClusterClient, Service

SIZES = {"small": 10, "large": 300}


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("pages")) as service:
        for name, size in SIZES.items():
            cluster = ClusterClient(service, name)
            numbers = [f"{number:03}" for number in range(size)]
            # Pods that have come and gone on the first node.
            cluster.send(pack_window(), node("a-000"), *(pod(f"was-{n}", on="a-000") for n in numbers))
            cluster.send(delete=[reference("Pod", f"was-{n}") for n in numbers])
            cluster.send(*(node(f"a-{n}") for n in numbers), *(pod(f"a-{n}", 3) for n in numbers))
            cluster.send(catalog(), *(pod(f"waits-{n}", 64) for n in numbers))
            for number in range(4):
                cluster.send(pod(f"bought-{number}", 4))
            cluster.send(pool("warm", size), *(sandbox(f"box-{n}", "warm") for n in numbers))
    database = Database(service.database_url)
    yield database
    database.dispose()


def steps_of_a_page(database, cluster, read):
    steps = []
    with database.read() as connection:
        view = open_view(connection, cluster)
        sqlite = connection.connection.driver_connection
        read(view, Key(), 3)  # the first use of a statement also reads the schema
        sqlite.set_progress_handler(lambda: steps.append(None), 1)
        assert len(read(view, Key(), 3).items) == 3
        sqlite.set_progress_handler(None, 1)
    return len(steps)


@pytest.mark.parametrize(
    "read",
    [
        pods.list_placements,
        pods.list_allocations,
        pods.list_pending,
        nodes.list_nodes,
        nodes.list_packings,
        events.list_events,
        history.list_requests,
    ],
)
def test_a_page_costs_the_same_in_a_cluster_thirty_times_the_size(database, read):
    assert steps_of_a_page(database, "large", read) < 1.5 * steps_of_a_page(database, "small", read)

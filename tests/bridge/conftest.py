"""One control plane and one embedded service for each pytest process."""

from contextlib import closing

import pytest

from tests.bridge.admin import Admin
from tests.bridge.control_plane import ControlPlane
from tests.bridge.kubelet import Kubelet
from tests.bridge.roles import Roles
from tests.bridge.running import Bridge
from tests.services import running_service


@pytest.fixture(scope="session")
def control_plane():
    with ControlPlane(GOGC="400") as running:  # trades memory for CPU time
        yield running


@pytest.fixture(scope="session")
def roles(control_plane):
    admin = Admin(control_plane)
    with closing(admin.http):
        # Once for all tests: the API server holds each create for 2 s while a definition is new.
        admin.install_crds()
        roles = Roles(admin)
        admin.keep_what_is_there()
        yield roles


@pytest.fixture
def kube(roles):
    """An administrator of a cluster that is emptied after the test."""
    yield roles.admin
    roles.admin.empty()


@pytest.fixture
def controllers(kube):
    """The real kube-controller-manager during this test. It gives the stand-in for the kubelets."""
    kube.control_plane.start_controllers()
    try:
        with Kubelet(kube.control_plane) as kubelet:
            yield kubelet
    finally:
        kube.control_plane.stop_controllers()


@pytest.fixture
def install_crds(kube):
    return kube.install_crds


@pytest.fixture(scope="session")
def ledger_service(request):
    """Shared by the tests here: do not stop it."""
    with running_service("embedded", request) as running:
        yield running


@pytest.fixture
def bridge(kube, roles, request, tmp_path):
    """Starts `podstow kube`, under the role from deploy/ that its flags call for."""
    bridges = []

    def make(*flags, role=None, kubeconfig=None, service=None, cluster=None, start=True):
        if role is None:
            role = (
                "observe"
                if "--observe" in flags
                else "everything"
                if "--node-claims" in flags
                else "warm-pods"
            )
        service = service or request.getfixturevalue("ledger_service")
        bridges.append(Bridge(service, kubeconfig or roles.kubeconfig(role), tmp_path, flags, cluster))
        return bridges[-1].start() if start else bridges[-1]

    yield make
    for each in bridges:
        each.kill()
        print(each.log())  # pytest shows it if the test failed

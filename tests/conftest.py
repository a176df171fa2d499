import os
import sys

import pytest
from hypothesis import HealthCheck, settings

import rayjob_widgets as rw
from tests.support.environments import borrowing_environment
from tests.support.jobs import Gate, Puppet
from tests.support.kernels import new_kernel
from tests.support.proxy import Proxy

_TOGETHER = {"browser", "kuberay"}
# So that both workers end at about the same time.
_LONGEST_FIRST = {"nodes": 0, "browser": 1, "kuberay": 2, "cluster": 3}

pytest_plugins = [
    "tests.support.kube_fixtures",
    "tests.support.node",
    "tests.support.world",
]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a costly fixture go to one worker: the hosts, browser or API server."""
    items.sort(key=lambda item: _LONGEST_FIRST.get(item.path.parent.name, len(_LONGEST_FIRST)))
    folders = {item.path.parent.name for item in items}
    for item in items:
        folder = item.path.parent.name.replace("sdk", "kuberay")
        is_together = folder == "nodes" or (folder in _TOGETHER and len(folders) > 1)
        item.add_marker(pytest.mark.xdist_group(folder if is_together else item.path.stem))


@pytest.fixture(scope="session", autouse=True)
def _private_environment(tmp_path_factory):
    """Keep the tests off the developer's own clusters, proxies and saved logs."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            is_a_pointer = name.startswith(
                ("RAY_AUTH", "RAY_ADDRESS", "RAY_API", "KUBERNETES_", "PIP_")
            )
            if is_a_pointer or name.lower().endswith("_proxy"):
                patch.delenv(name)
        patch.setenv("RAYJOB_WIDGETS_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("RAYJOB_WIDGETS_DATA_DIR", str(tmp_path_factory.mktemp("data")))
        patch.setenv("PIP_CONFIG_FILE", os.devnull)
        patch.setenv("KUBECONFIG", str(tmp_path_factory.mktemp("kube") / "none"))
        yield


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Each test has records and saved logs of its own, and leaves no task behind."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("RAYJOB_WIDGETS_CACHE_DIR", str(home / "cache"))
    monkeypatch.setenv("RAYJOB_WIDGETS_DATA_DIR", str(home / "data"))
    yield home
    new_kernel()
    report = home / "data/last-error.txt"
    assert not report.exists(), f"A background task met a bug:\n{report.read_text()}"


@pytest.fixture
def cache(home):
    return home / "cache" / "logs"


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        python = borrowing_environment(tmp_path_factory.mktemp("environment"))
        patch.setattr(sys, "executable", str(python))
        cluster = rw.LocalCluster(num_cpus=2).start()
    with cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    return rw.RayJobClient(cluster.address, token=cluster.token)


@pytest.fixture
def proxy(cluster):
    """A proxy that adds the cluster's token itself, so that its clients need none."""
    with Proxy(cluster.address, upstream_headers={"Authorization": f"Bearer {cluster.token}"}) as p:
        yield p


@pytest.fixture
def puppet(tmp_path_factory):
    puppet = Puppet(tmp_path_factory.mktemp("puppet"))
    yield puppet
    puppet.end()


@pytest.fixture
def gate(tmp_path_factory):
    gate = Gate(tmp_path_factory.mktemp("gate"))
    yield gate
    gate.open()

"""Fixtures for a namespace on a real API server."""

import os
import re
import secrets
from pathlib import Path

import pytest
import yaml

import rayjob_widgets as rw
from tests.support.control_plane import CRD_FOLDERS, GROUPS, ControlPlane
from tests.support.kubelet import Kubelet
from tests.support.operators import Operator
from tests.support.operators.kueue import Webhook


def documented_rules():
    """The least Role in the manual, and the rules that it offers on top."""
    page = (Path(__file__).parents[2] / "docs/reference/kuberay.md").read_text()
    role, extras = map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", page, re.DOTALL))
    return role["rules"], extras


@pytest.fixture(scope="session")
def plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("plane")) as plane:
        plane.install(GROUPS, CRD_FOLDERS[-1] if CRD_FOLDERS else None)
        yield plane


@pytest.fixture(scope="session")
def kubelet(plane, tmp_path_factory):
    with Kubelet(plane, tmp_path_factory.mktemp("pods")) as kubelet:
        yield kubelet


@pytest.fixture(scope="session")
def webhook(plane):
    with Webhook(plane) as webhook:
        yield webhook


@pytest.fixture
def bare_objects(plane, webhook):
    """A new namespace, in which only the administrator has rights."""
    name = f"team-{secrets.token_hex(3)}"
    plane.namespace(None).create("Namespace", name)
    return plane.namespace(name)


@pytest.fixture
def objects(bare_objects):
    least, extras = documented_rules()
    bare_objects.allow("scientist", least + extras)
    return bare_objects


@pytest.fixture
def kubeconfig(plane, bare_objects, tmp_path_factory, monkeypatch):
    path = tmp_path_factory.mktemp("kube") / "config"
    monkeypatch.setenv("KUBECONFIG", plane.kubeconfig(path, "scientist", bare_objects.name))
    return path


@pytest.fixture
def kube(objects, kubeconfig):
    return rw.KubeRayClient()


@pytest.fixture
def large_folder(tmp_path):
    """Too large to travel in a Secret."""
    (tmp_path / "data").write_bytes(os.urandom(5 * 10**6))
    return tmp_path


@pytest.fixture
def operator(bare_objects, kubelet, cluster):
    with Operator(bare_objects, kubelet, cluster) as operator:
        yield operator

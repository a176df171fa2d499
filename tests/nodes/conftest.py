import pytest


@pytest.fixture
def client(hosts):
    return hosts.client()

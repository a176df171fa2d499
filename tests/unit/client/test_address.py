import pytest
from yarl import URL

import rayjob_widgets as rw
from rayjob_widgets.backends.http.network import proxy_for


@pytest.mark.parametrize(
    ("pasted", "address"),
    [
        ("http://head:8265", "http://head:8265"),
        (' "http://head:8265/" \n', "http://head:8265"),
        ("HTTP://Head:8265/#/jobs/raysubmit_1", "http://head:8265"),
        ("head:8265", "http://head:8265"),
        ("localhost", "http://localhost:8265"),
        ("127.0.0.1", "http://127.0.0.1:8265"),
        ("[::1]:8265", "http://[::1]:8265"),
        ("c-head-svc.team.svc", "http://c-head-svc.team.svc:8265"),
        ("c-head-svc.team.svc.cluster.local", "http://c-head-svc.team.svc.cluster.local:8265"),
        ("ray.example.com", "https://ray.example.com"),
        ("https://gw.example.com/ray/team/c/#/overview", "https://gw.example.com/ray/team/c"),
        ("https://gw.example.com/a%20b/api/jobs/x?token=t", "https://gw.example.com/a%20b"),
        ("https://me:pw@ray.example.com", "https://ray.example.com"),
        (
            "https://k.example.com/api/v1/namespaces/n/services/s:8265/proxy/api/version",
            "https://k.example.com/api/v1/namespaces/n/services/s:8265/proxy",
        ),
    ],
)
def test_pasted_addresses(pasted, address):
    client = rw.RayJobClient(pasted)
    assert client.address() == client.get_address() == address
    assert repr(client) == f"<RayJobClient {address}>"


@pytest.mark.parametrize(
    "pasted", ["ray://head:10001", "head:6379", "http://head:6379", "head:10001"]
)
def test_rays_other_addresses_point_to_the_dashboard(pasted):
    with pytest.raises(rw.InvalidInputError, match="such as http://head:8265"):
        rw.RayJobClient(pasted)


@pytest.mark.parametrize(
    "pasted", ["", "auto", "two words", "http://", "http://h:port", "ftp://h", 5]
)
def test_what_is_no_address(pasted):
    with pytest.raises(rw.InvalidInputError, match="dashboard"):
        rw.RayJobClient(pasted)


def test_an_explicit_address_beats_the_environment(monkeypatch):
    assert rw.RayJobClient().address() == "http://127.0.0.1:8265"
    monkeypatch.setenv("RAY_ADDRESS", "http://second:8265")
    assert rw.RayJobClient().address() == "http://second:8265"
    monkeypatch.setenv("RAY_API_SERVER_ADDRESS", "http://first:8265")
    assert rw.RayJobClient().address() == "http://first:8265"
    assert rw.RayJobClient("http://given:8265").address() == "http://given:8265"


def test_a_bad_address_in_the_environment_is_named(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "head:6379")
    with pytest.raises(rw.InvalidInputError, match="In RAY_ADDRESS: 6379"):
        rw.RayJobClient()


@pytest.mark.parametrize(
    ("no_proxy", "host", "is_proxied"),
    [
        ("", "ray.example.com", True),
        (".example.com", "ray.example.com", False),
        ("ample.com", "ray.example.com", True),
        ("a, ray.example.com:8265", "ray.example.com", False),
        ("127.0.0.0/8", "127.1.2.3", False),
        ("*", "ray.example.com", False),
    ],
)
def test_no_proxy(monkeypatch, no_proxy, host, is_proxied):
    monkeypatch.setenv("HTTP_PROXY", "proxy.example.com:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert (proxy_for(URL(f"http://{host}:8265")) is not None) == is_proxied


@pytest.mark.parametrize(
    "arguments",
    [{"token": "sec\nret"}, {"headers": {"a": "sec\r\nret: 1"}}, {"cookies": {"a": "sec\nret"}}],
)
def test_credentials_cannot_break_out_of_their_header(arguments):
    with pytest.raises(rw.InvalidInputError) as raised:
        rw.RayJobClient("head", **arguments)
    assert "sec" not in str(raised.value)

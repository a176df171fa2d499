"""Finding credentials, and the ways to a dashboard."""

import base64
import shutil
import socket

import pytest
import requests
import yaml
from aiohttp import web
from kubernetes import config

import rayjob_widgets as rw
from rayjob_widgets.backends.kuberay.api import login
from tests.support.control_plane import ControlPlane
from tests.support.jobs import own_output, wait_for_output
from tests.support.kube_fixtures import documented_rules
from tests.support.pip_index import server_tls
from tests.support.proxy import Proxy
from tests.support.waiting import collect, wait_until


@pytest.fixture
def workbench(plane, objects, tmp_path, monkeypatch):
    """This process as a pod, whose service account has no rights."""
    (tmp_path / "token").write_text(plane.tokens["workbench"])
    (tmp_path / "namespace").write_text(objects.name)
    shutil.copy(plane.ca, tmp_path / "ca.crt")
    monkeypatch.setattr(login, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(plane.port))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    return tmp_path / "config"


@pytest.mark.oldest
def test_a_token_beats_the_kubeconfig_which_beats_the_service_account(plane, objects, workbench):
    client = rw.KubeRayClient()
    assert client.namespace == objects.name
    with pytest.raises(rw.UnauthorizedError) as refusal:
        client.jobs()
    for part in ("serviceaccount:team:workbench", 'list resource "rayjobs"', "oc whoami -t"):
        assert part in str(refusal.value)
    assert rw.KubeRayClient(token=plane.tokens["scientist"]).jobs() == []

    plane.kubeconfig(workbench, "scientist", "elsewhere", f"https://localhost:{plane.port}")
    assert client.jobs() == []  # It notices `oc login`.
    with pytest.raises(rw.SignInExpiredError) as refusal:
        rw.KubeRayClient(token="planted-token").jobs()
    assert "planted" not in f"{refusal.value} {client!r} {vars(client._async.target)!r}"


@pytest.mark.oldest
def test_an_api_client_a_client_certificate_and_an_untrusted_server(plane, objects, kubeconfig):
    api_client = config.new_client_from_config(str(kubeconfig))
    assert rw.KubeRayClient(api_client=api_client).namespace == objects.name
    settings = yaml.safe_load(kubeconfig.read_text())
    certificate = plane.authority.issue_cert("me.example.com", common_name="scientist")
    settings["users"][0]["user"] = {
        "client-certificate-data": base64.b64encode(
            certificate.cert_chain_pems[0].bytes()
        ).decode(),
        "client-key-data": base64.b64encode(certificate.private_key_pem.bytes()).decode(),
    }
    kubeconfig.write_text(yaml.safe_dump(settings))
    assert rw.KubeRayClient().jobs() == []
    with pytest.raises(rw.UnauthorizedError, match="workbench"):
        rw.KubeRayClient(token=plane.tokens["workbench"]).jobs()

    kubeconfig.unlink()
    assert rw.KubeRayClient(objects.name, api_client=api_client).jobs() == []
    with pytest.raises(rw.UnauthorizedError, match="No Kubernetes sign-in"):
        rw.KubeRayClient()
    explicit = {"server": f"127.0.0.1:{plane.port}", "token": plane.tokens["scientist"]}
    with pytest.raises(rw.CertificateError):
        rw.KubeRayClient(objects.name, **explicit).jobs()
    assert rw.KubeRayClient(objects.name, **explicit, verify=plane.ca).jobs() == []


def test_stored_credentials_go_to_no_other_server(kubeconfig):
    with pytest.raises(rw.UnauthorizedError, match="both server= and token="):
        rw.KubeRayClient(server="https://127.0.0.1:1")


def test_a_damaged_kubeconfig_is_named_and_not_quoted(kubeconfig):
    kubeconfig.write_text("users: [{token: planted-token")
    with pytest.raises(rw.InvalidInputError, match="oc login") as refusal:
        rw.KubeRayClient()
    assert "planted" not in str(refusal.value)


@pytest.mark.extended
def test_missing_operators_are_named(tmp_path, monkeypatch):
    with ControlPlane(tmp_path) as plane:
        monkeypatch.setenv("KUBECONFIG", plane.kubeconfig(tmp_path / "config", "admin", "default"))
        client = rw.KubeRayClient()
        with pytest.raises(rw.RayJobError, match="KubeRay is not installed"):
            client.submit(rw.JobSpec("true"))
        plane.install(["RayJob"])
        with pytest.raises(rw.InvalidInputError, match="Kueue is not installed"):
            client.submit(rw.JobSpec("true"), queue="gpu")
        assert client.submit(rw.JobSpec("true")).status().phase is rw.Phase.STARTING


@pytest.mark.oldest
def test_the_least_documented_role_is_enough(bare_objects, kubeconfig, operator, puppet, tmp_path):
    bare_objects.allow("scientist", documented_rules()[0])
    (tmp_path / "file").write_text("sent\n")
    spec = rw.JobSpec(f"cat file; {puppet.entrypoint}", working_dir=tmp_path)
    job = rw.KubeRayClient().submit(spec)
    wait_until(lambda: job.status().phase is rw.Phase.RUNNING)
    wait_for_output(job, "sent\n")
    job.stop()
    assert job.wait(60).phase is rw.Phase.STOPPED
    assert own_output(job.logs()) == "sent\n"
    job.delete()
    assert bare_objects.list("RayJob") == []


def test_in_a_pod_the_service_comes_first_with_the_clusters_token(
    plane, objects, operator, workbench, cluster, monkeypatch
):
    route = operator.add_cluster("main")
    objects.patch("RayCluster", "main", spec={"authOptions": {"mode": "token"}})
    objects.create("Secret", "main", stringData={"auth_token": cluster.token})
    port = {"name": "dashboard", "containerPort": int(cluster.address.split(":")[2])}
    pod = {"spec": {"containers": [{"name": "head", "ports": [port]}]}}
    objects.patch("RayCluster", "main", spec={"headGroupSpec": {"template": pod}})
    resolve, service = socket.getaddrinfo, f"main-head-svc.{objects.name}.svc"
    monkeypatch.setattr(
        socket,
        "getaddrinfo",
        lambda host, *rest, **options: resolve(
            host.replace(service, "127.0.0.1"), *rest, **options
        ),
    )
    client = rw.KubeRayClient(token=plane.tokens["scientist"]).dashboard("main")
    assert service in client.address()
    assert own_output(collect(client.submit(rw.JobSpec("echo hi")).tail())) == "hi\n"
    assert route.seen == []


@pytest.mark.parametrize("kind", ["Route", "HTTPRoute"])
def test_a_gate_gets_the_users_token_once_it_asks(plane, objects, kubeconfig, operator, kind):
    operator.clusters.makes_routes = False
    dashboard = operator.add_cluster("main")
    prefix = f"/ray/{objects.name}/main" if kind == "HTTPRoute" else ""

    async def demand_sign_in(request):
        if request.headers.get("Authorization") != f"Bearer {plane.tokens['scientist']}":
            return web.Response(status=403, text="<html>Log in</html>", content_type="text/html")
        return None

    with Proxy(dashboard.address, prefix=prefix, tls=server_tls(plane.authority)) as gate:
        gate.fault, host = demand_sign_in, f"127.0.0.1:{gate.port}"
        if kind == "Route":
            objects.create("Route", "ray-dashboard-main", spec={"host": host, "tls": {}})
        else:
            labels = {"ray.io/cluster-name": "main", "ray.io/cluster-namespace": objects.name}
            objects.create("Gateway", "gate", spec={"listeners": [{"hostname": host}]})
            objects.create(kind, "main", labels=labels, spec={"parentRefs": [{"name": "gate"}]})
        client = rw.KubeRayClient(verify=plane.ca).dashboard("main")
        assert client.address() == gate.address
        client.jobs()
        assert "authorization" not in gate.seen[0].headers


def test_a_gateway_route_that_may_be_got_and_not_listed(plane, objects, kubeconfig, operator):
    operator.clusters.makes_routes = False
    dashboard, everywhere = operator.add_cluster("main"), plane.namespace(None)
    everywhere.create("Namespace", "redhat-ods-applications")
    platform, prefix = plane.namespace("redhat-ods-applications"), f"/ray/{objects.name}/main"
    gets = {"apiGroups": ["*"], "verbs": ["get"]}
    platform.allow("scientist", [{**gets, "resources": ["httproutes", "gateways"]}])
    everywhere.allow("scientist", [{**gets, "resources": ["gatewayconfigs"]}])
    labels = {"ray.io/cluster-name": "main", "ray.io/cluster-namespace": objects.name}
    route = {"parentRefs": [{"name": "gate"}]}
    platform.create("HTTPRoute", f"{objects.name}-main", labels=labels, spec=route)
    platform.create("Gateway", "gate", spec={"listeners": [{"name": "https"}]})
    with Proxy(dashboard.address, prefix=prefix, tls=server_tls(plane.authority)) as gate:
        domain = {"domain": f"127.0.0.1:{gate.port}"}
        everywhere.create("GatewayConfig", "default-gateway", status=domain)
        assert rw.KubeRayClient(verify=plane.ca).dashboard("main").address() == gate.address


@pytest.mark.parametrize("options", [{}, {"enableK8sTokenAuth": True}])
def test_the_submitter_has_the_token_that_the_cluster_wants(kube, operator, options):
    operator.add_cluster("main", authOptions={"mode": "token", **options})
    job = kube.submit(rw.JobSpec("echo in"), cluster="main")
    assert job.wait(30).phase is rw.Phase.SUCCEEDED
    assert own_output(job.logs()) == "in\n"


def test_every_way_that_failed_is_named(objects, kube, operator):
    operator.add_cluster("main").stop()
    rule = {"host": "localhost"}
    objects.create("Ingress", "ray-dashboard-main", spec={"rules": [rule]})
    with pytest.raises(rw.UnreachableError, match=r"a Route: .* an Ingress: .* the API server: "):
        kube.dashboard("main")
    with pytest.raises(rw.RayJobError, match="has no RayCluster 'other'"):
        kube.dashboard("other")


def test_the_api_servers_proxy_is_the_last_way(plane, objects, operator, cluster):
    """A real API server will not proxy to loopback, so a front does that part."""
    operator.clusters.makes_routes = False
    operator.add_cluster("main")
    objects.patch("RayCluster", "main", spec={"authOptions": {"mode": "token"}})
    objects.create("Secret", "main", stringData={"auth_token": cluster.token})
    prefix = f"/api/v1/namespaces/{objects.name}/services/main-head-svc:8265/proxy"

    async def route(request):
        if request.path.startswith(prefix):
            assert request.headers["Authorization"] == "Bearer mine"
            headers = {"X-Ray-Authorization": request.headers["X-Ray-Authorization"]}
            url = cluster.address + request.path.removeprefix(prefix)
            return web.json_response(requests.get(url, headers=headers).json())  # noqa: ASYNC210
        found = plane.request("GET", request.path_qs)
        return web.json_response(found or {}, status=200 if found else 404)

    with Proxy() as front:
        front.fault = route
        client = rw.KubeRayClient(objects.name, server=front.address, token="mine").dashboard(
            "main"
        )
        assert client.address() == front.address + prefix
        assert isinstance(client.list_jobs(), list)

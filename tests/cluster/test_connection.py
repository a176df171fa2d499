"""Credentials, TLS, proxies and faults, with a real Ray behind a proxy."""

import asyncio
import traceback

import pytest
import trustme
from aiohttp import web

import rayjob_widgets as rw
from rayjob_widgets.backends.http import retrying
from rayjob_widgets.backends.ray import dashboard
from rayjob_widgets.client import loop
from tests.support.files import write_files
from tests.support.jobs import own_output
from tests.support.lab import free_port
from tests.support.pip_index import server_tls
from tests.support.proxy import LOG_ROUTE, Proxy, always, drop
from tests.support.waiting import Tail, collect, wait_until

SIGN_IN_PAGE = {"text": "<html>Log in with OpenShift</html>", "content_type": "text/html"}


@pytest.fixture
def bare_proxy(cluster):
    """Passes the client's own credentials on."""
    with Proxy(cluster.address) as proxy:
        yield proxy


@pytest.fixture
def wants_token(cluster):
    try:
        rw.RayJobClient(cluster.address, token="wrong").jobs()
    except rw.UnauthorizedError:
        return
    pytest.skip("This Ray is older than token authentication.")


def use_every_route(client, folder):
    spec = rw.JobSpec("cat note", working_dir=write_files(folder / "job", {"note": str(folder)}))
    job = client.submit(spec)
    assert own_output(collect(job.tail())) == str(folder)
    job.stop()
    job.delete()


def test_every_route_gets_the_prefix_credentials_and_ca(cluster, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.crt")
    token = {"Authorization": f"Bearer {cluster.token}"}
    tls = server_tls(authority)
    with Proxy(cluster.address, prefix="/ray/a", tls=tls, upstream_headers=token) as proxy:
        client = rw.RayJobClient(
            f"{proxy.address}/#/jobs",
            token="for-ray",
            headers={"Authorization": "Bearer for-the-proxy", "X-Team": "a"},
            cookies={"session": "s1"},
            verify=str(tmp_path / "ca.crt"),
        )
        use_every_route(client, tmp_path)
        proxy.fault = always(404, on=LOG_ROUTE)
        job = client.submit(rw.JobSpec("sleep 600"))
        with Tail(job):
            wait_until(lambda: proxy.requests("/logs/tail"))
        job.stop()
    assert {seen.method for seen in proxy.seen} == {"GET", "PUT", "POST", "DELETE"}
    assert {
        tuple(map(seen.headers.get, ("authorization", "x-ray-authorization", "x-team", "cookie")))
        for seen in proxy.seen
    } == {("Bearer for-the-proxy", "Bearer for-ray", "a", "session=s1")}


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "SSL_CERT_FILE", "CURL_CA_BUNDLE"])
def test_certificates(variable, tmp_path, monkeypatch):
    authority = trustme.CA()
    with Proxy(tls=server_tls(authority)) as server:
        server.fault = always(200, "[]")
        with pytest.raises(rw.CertificateError, match="verify="):
            rw.RayJobClient(server.address).jobs()
        assert rw.RayJobClient(server.address, verify=False).jobs() == []
        authority.cert_pem.write_to_path(tmp_path / "ca.crt")
        monkeypatch.setenv(variable, str(tmp_path / "ca.crt"))
        assert rw.RayJobClient(server.address).jobs() == []


def test_proxy_variables_apply_on_every_route(proxy, tmp_path, monkeypatch):
    address = f"http://127.0.0.1:{free_port()}"  # Nothing listens; only the proxy can answer.
    monkeypatch.setenv("HTTP_PROXY", proxy.address)
    use_every_route(rw.RayJobClient(address), tmp_path)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with pytest.raises(rw.UnreachableError, match="refused"):
        rw.RayJobClient(address).jobs()


@pytest.mark.usefixtures("wants_token")
@pytest.mark.parametrize("place", ["RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH", "HOME"])
def test_rays_token_is_found_where_ray_looks(place, cluster, bare_proxy, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(rw.UnauthorizedError, match="wants a token"):
        rw.RayJobClient(bare_proxy.address).jobs()
    name = ".ray/auth_token" if place == "HOME" else "token"
    values = {"RAY_AUTH_TOKEN": cluster.token, "RAY_AUTH_TOKEN_PATH": tmp_path / name}
    write_files(tmp_path, {name: f"{cluster.token}\n"})
    monkeypatch.setenv(place, str(values.get(place, tmp_path)))
    rw.RayJobClient(bare_proxy.address).jobs()
    assert bare_proxy.seen[-1].headers["authorization"] == f"Bearer {cluster.token}"


@pytest.mark.parametrize("status", [200, 401])
def test_rays_token_goes_to_no_server_that_did_not_ask_as_ray(status, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "planted")
    with Proxy() as server:
        server.fault = always(status, "{}")
        with pytest.raises(rw.RayJobError):
            rw.RayJobClient(server.address).jobs()
    assert server.seen
    assert "planted" not in repr(server.seen)


def test_a_given_token_is_dropped_for_a_ray_that_refuses_any():
    async def ray_without_auth(request):
        if "Authorization" in request.headers:
            return web.Response(status=401)
        is_mode = "authentication_mode" in request.path
        return web.json_response({"authentication_mode": "disabled"} if is_mode else [])

    with Proxy() as server:
        server.fault = ray_without_auth
        assert rw.RayJobClient(server.address, token="unwanted").jobs() == []


def test_credentials_never_follow_a_redirect_to_another_server(proxy):
    with Proxy() as elsewhere:
        job = rw.RayJobClient(proxy.address, token="t", cookies={"c": "1"}).submit(
            rw.JobSpec("true")
        )

        async def redirect(request):
            return web.Response(
                status=307, headers={"Location": elsewhere.address + request.path_qs}
            )

        proxy.fault = redirect
        with pytest.raises(rw.RayJobError, match="credentials do not follow"):
            rw.RayJobClient(proxy.address, token="t").jobs()
        socket = job._async.binding._bound[0].backend.logs.replay(job._async.status, follow=True)
        with pytest.raises(rw.SignInExpiredError):
            collect(loop.iterate(socket))
    assert elsewhere.seen == []


def test_a_redirect_within_the_server_is_followed():
    async def moved(request):
        if request.path.startswith("/new"):
            return web.json_response([])
        return web.Response(status=308, headers={"Location": f"/new{request.path}"})

    with Proxy() as server:
        server.fault = moved
        assert rw.RayJobClient(server.address).jobs() == []


async def silence(_request):
    await asyncio.Event().wait()


async def hang_up(request):
    return drop(request)


@pytest.mark.parametrize(
    ("fault", "error", "words"),
    [
        (always(403, "Forbidden: Invalid token planted"), rw.UnauthorizedError, "refused the cred"),
        (always(403, **SIGN_IN_PAGE), rw.SignInExpiredError, "oc whoami"),
        (always(200, **SIGN_IN_PAGE), rw.SignInExpiredError, "sign-in"),
        (always(302, headers={"Location": "/oauth/start"}), rw.SignInExpiredError, "sign-in"),
        (always(503, "<html>" * 999), rw.UnreachableError, "not ready"),
        (always(404, "404: Not Found"), rw.RayJobError, "like a Ray dashboard"),
        (always(200, "hello"), rw.RayJobError, "like a Ray dashboard"),
        (always(200, "[1]"), rw.RayJobError, "like a Ray dashboard"),
        (
            always(
                500, 'Traceback (most recent call last):\n  File "a"\nValueError: bad planted\n'
            ),
            rw.RayJobError,
            "HTTP 500: bad •",
        ),
        (silence, rw.UnreachableError, "in time"),
        (hang_up, rw.UnreachableError, "dropped"),
    ],
)
def test_each_failure_has_a_short_error_of_its_own(fault, error, words, monkeypatch):
    monkeypatch.setattr(dashboard, "REQUEST_TIME_LIMIT", 2)
    secret = "planted"
    with Proxy() as server:
        server.fault = fault
        with pytest.raises(error, match=words) as raised:
            rw.RayJobClient(server.address, token=secret).jobs()
    assert len(str(raised.value)) < 200
    assert secret not in "".join(traceback.format_exception(raised.value))


def jobs_running(client, entrypoint):
    return [job for job in client.list_jobs() if job.entrypoint == entrypoint]


@pytest.mark.parametrize("submission_id", [None, "given-id"])
def test_one_submit_makes_one_job_on_a_bad_network(proxy, client, submission_id):
    no_agent = "No available agent to submit job, please try again later."
    troubles = [
        always(503),
        always(500, no_agent),
        hang_up,
        lambda request: proxy.forward(request, cut_after=0),  # Ray has it; the answer is lost.
    ]

    async def fault(request):
        return await troubles.pop(0)(request) if request.method == "POST" and troubles else None

    proxy.fault = fault
    spec = rw.JobSpec(f"echo once {submission_id}", submission_id=submission_id)
    job = rw.RayJobClient(proxy.address).submit(spec)
    assert len(proxy.requests(method="POST")) == 5
    assert [info.submission_id for info in jobs_running(client, spec.entrypoint)] == [job.id]


def test_submitting_again_after_no_answer_finds_the_first_job(proxy, client, monkeypatch):
    monkeypatch.setattr(retrying, "RETRY_SECONDS", 0)

    async def lose_answers(request):
        return await proxy.forward(request, cut_after=0) if request.method == "POST" else None

    proxy.fault = lose_answers
    flaky, spec = rw.RayJobClient(proxy.address), rw.JobSpec("echo unanswered")
    with pytest.raises(rw.UnreachableError, match="may have been created"):
        flaky.submit(spec)
    proxy.fault = None
    flaky.submit(spec)
    assert len(jobs_running(client, spec.entrypoint)) == 1
    flaky.submit(spec)
    assert len(jobs_running(client, spec.entrypoint)) == 2


def test_an_upload_that_a_proxy_finds_too_large(proxy, tmp_path):
    async def fault(request):
        return web.Response(status=413) if request.method == "PUT" else None

    proxy.fault = fault
    spec = rw.JobSpec("true", working_dir=write_files(tmp_path, {"a": str(tmp_path)}))
    with pytest.raises(rw.InvalidInputError, match="refuses an upload"):
        rw.RayJobClient(proxy.address).submit(spec)
    assert proxy.requests(method="POST") == []

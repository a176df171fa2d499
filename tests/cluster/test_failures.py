"""Each reason that depends on Ray, on a failure that real Ray produced."""

import re
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import rayjob_widgets as rw
from rayjob_widgets.diagnosis import diagnose, setup_failures, shell_failures
from rayjob_widgets.spec.calls import capture
from rayjob_widgets.spec.lowering import as_command
from tests.support.failures import OF_RAY, OF_THE_COMMAND
from tests.support.pip_index import pip_index, server_tls, source_package, wheel

pytestmark = [pytest.mark.extended, pytest.mark.exhaustive, pytest.mark.timeout(900)]

# The fast tier runs all of the command's own failures. These few show that Ray changes none.
SAMPLED = ["chained", "ignored module", "killed", "crashed", "timeout", "misspelt"]
SCRIPTED = OF_RAY | {name: OF_THE_COMMAND[name] for name in SAMPLED}
EXPECTED = {name: failure.reason for name, failure in SCRIPTED.items()} | {
    "python": "The code is from Python 3.9, and the job has Python 3.1",
    "unknown": "The package index has no rjwnope for",
    "unknown to uv": "The package index has no rjwnope for",
    "conflict": "The packages ask for versions that conflict",
    "unreachable": "The cluster cannot reach the package index",
    "untrusted": "The package index is not trusted",
    "password": "The package index wants a password",
    "silent": "Setting up took over 1 s, probably",
    "build imports": "rjwattn failed to build, as its build imports rjwthere, .* --no-build-isol",
    "build imports, uv": "rjwattn failed to build, as its build imports rjwthere",
    "build raises": "rjwcuda failed to build: OSError: CUDA_HOME is not set. Take a version",
    "full disk": "The node's disk filled up",
    "other ray": r"The packages bring Ray 2\.12\.0, and the cluster has Ray 2\.[4-9]",
}


def installing(url, *packages, installer="pip", env=(), **runtime_env):
    runtime_env[installer] = list(map(str, packages))
    env = {"PIP_INDEX_URL": url, "PIP_RETRIES": 1, **dict(env)}
    return rw.JobSpec("true", env=env, runtime_env=runtime_env)


def failing_installs(stack, folder):
    def index(**options):
        return stack.enter_context(pip_index("rjwthere", "", **options)).address

    silent = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
    source_package(folder, "rjwattn", "import rjwthere")
    source_package(folder, "rjwcuda", "raise OSError('CUDA_HOME is not set.')")
    name, content = wheel("ray", "", "2.12.0")
    (folder / name).write_bytes(content)
    links = {"PIP_FIND_LINKS": str(folder), "UV_FIND_LINKS": str(folder)}
    return {
        "unknown": installing(index(), "rjwnope"),
        "unknown to uv": installing(index(), "rjwnope", installer="uv"),
        "conflict": installing(index(), "rjwthere==1.0", "rjwthere>=2"),
        "unreachable": installing("http://127.0.0.1:1/simple", "rjwthere"),
        "untrusted": installing(index(tls=server_tls()), "rjwthere"),
        "password": installing(index(login="me:secret"), "rjwthere"),
        "silent": installing(
            f"http://127.0.0.1:{silent}", "rjwthere", config={"setup_timeout_seconds": 1}
        ),
        "build imports": installing(index(), "rjwthere", "rjwattn", env=links),
        "build imports, uv": installing(index(), "rjwthere", "rjwattn", installer="uv", env=links),
        "build raises": installing(index(), "rjwcuda", env=links),
        "full disk": installing(index(), "rjwthere", env={"PIP_REPORT": "/dev/full"}),
        "other ray": installing(index(), f"ray @ {(folder / name).as_uri()}"),
    }


@pytest.fixture(scope="module")
def failures(cluster, tmp_path_factory):
    folder, client = tmp_path_factory.mktemp("packages"), cluster.client()
    specs = {
        name: failure.spec(tmp_path_factory.mktemp("job")) for name, failure in SCRIPTED.items()
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(capture, "PYTHON", "3.9")
        specs["python"] = as_command(rw.JobSpec(lambda: 1), folder)

    def run(spec):
        job = client.submit(spec)
        job.wait(200)
        return job

    # More at once would need more of Ray's workers.
    with ExitStack() as stack, ThreadPoolExecutor(2) as pool:
        specs |= failing_installs(stack, folder)
        return dict(zip(specs, pool.map(run, specs.values()), strict=True))


@pytest.mark.parametrize("name", EXPECTED)
def test_a_failure_leads_with_its_cause(failures, name):
    status = failures[name].status()
    assert re.match(EXPECTED[name], status.reason), status.message


def test_every_rule_has_its_failure(failures, node, tmp_path):
    others = [failure.spec(tmp_path / name) for name, failure in OF_THE_COMMAND.items()]
    reasons = [job.status().reason for job in failures.values()]
    reasons += [node.client.submit(spec).wait(60).reason for spec in others]
    rules = [*diagnose._LAST_LINES_RULES, *diagnose._EXCEPTION_RULES, *setup_failures.RULES]
    for rule in [*rules, *shell_failures.RULES, *shell_failures._BY_NAME]:
        pattern = ".+".join(map(re.escape, re.split(r"{\d}", rule.reason)))
        assert any(re.match(pattern, reason) for reason in reasons), rule


def test_a_failure_that_is_found_in_a_list_is_explained_too(failures, proxy):
    jobs = {job.id: job for job in rw.RayJobClient(proxy.address).jobs()}
    assert jobs[failures["chained"].id].status().reason == failures["chained"].status().reason

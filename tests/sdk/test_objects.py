"""codeflare-sdk's own objects, on a real API server."""

import sys
from dataclasses import fields

import codeflare_sdk as sdk
import pytest
from codeflare_sdk.common.kubernetes_cluster import auth
from codeflare_sdk.common.utils.constants import SUPPORTED_PYTHON_VERSIONS
from kubernetes import client, config

import rayjob_widgets as rw
from rayjob_widgets import codeflare as ours
from tests.support.files import write_files
from tests.support.jobs import own_output
from tests.support.kernels import new_kernel
from tests.support.waiting import collect

pytestmark = pytest.mark.oldest
since_0_40 = pytest.mark.skipif(not hasattr(sdk, "WorkerGroup"), reason="Added in 0.40.")


@pytest.fixture
def signed_in(plane, objects, tmp_path_factory, monkeypatch):
    """Only codeflare-sdk knows this sign-in. It names another namespace than the cluster's."""
    for name in ("api_client", "config_path"):
        monkeypatch.setattr(auth, name, None)
    monkeypatch.setattr(client.Configuration, "_default", None)
    monkeypatch.delenv("KUBECONFIG")
    monkeypatch.setenv("HOME", str(folder := tmp_path_factory.mktemp("sign-in")))
    path = plane.kubeconfig(folder / "config", "admin", "default")
    sdk.KubeConfigFileAuthentication(path).load_kube_config()
    return path


def made_by_codeflare(operator, **settings):
    configuration = sdk.ClusterConfiguration("main", operator.objects.name, **settings)
    cluster = sdk.Cluster(configuration)
    operator.add_cluster("main", **cluster.resource_yaml["spec"])
    return cluster


def test_a_cluster_brings_its_namespace_and_its_sign_in(signed_in, plane, operator):
    cluster = made_by_codeflare(operator)
    elsewhere = rw.KubeRayClient("elsewhere", server=plane.url, token="expired", verify=plane.ca)
    job = elsewhere.submit(rw.JobSpec("echo ran"), cluster=cluster)
    assert own_output(collect(job.tail())) == "ran\n"
    assert (job.wait().cluster, job.wait().namespace) == ("main", operator.objects.name)
    assert len(elsewhere.dashboard(cluster).jobs()) == 1

    console = rw.JobConsole(cluster)
    assert [listed.id for listed in console.client.jobs()] == [job.id]
    assert console._form._picker.choice.cluster == "main"
    console.close()

    [lack] = rw.JobSpec("true", num_gpus=9).check(cluster=cluster)
    assert "9 GPU" in lack.message
    with pytest.raises(rw.InvalidInputError, match="JobConsole"):
        rw.KubeRayClient(cluster)

    rayjob = ours.RayJob("named", "true", cluster_name=cluster)
    rayjob.submit()
    new_kernel()
    assert (rayjob.cluster_name, rw.history()[0].wait(60).phase) == ("main", rw.Phase.SUCCEEDED)


def test_a_sign_in_by_token_is_used(signed_in, plane, objects):
    # This login builds its client before it sets ca_cert_path, so it fails with our CA.
    sdk.TokenAuthentication(plane.tokens["workbench"], plane.url, skip_tls=True).login()
    with pytest.raises(rw.UnauthorizedError, match="workbench"):
        ours.RayJob("a", "true", cluster_name="main", namespace=objects.name).submit()


def test_a_ddp_job_fills_the_clusters_workers(signed_in, operator, tmp_path, monkeypatch):
    cluster = made_by_codeflare(operator, num_workers=2)
    monkeypatch.chdir(write_files(tmp_path, {"a.py": "import os; print(os.environ['WORLD_SIZE'])"}))
    job = ours.DDPJobDefinition(name="ddp", script="a.py", j="1x2").submit(cluster)
    assert own_output(collect(job.tail())).count("2\n") == 2

    cluster.config.worker_extended_resource_requests = {"nvidia.com/gpu": 4}
    with operator.paused:
        job = ours.DDPJobDefinition(script="a.py").submit(cluster)
        assert (job.spec.nodes, job.spec.processes_per_node, job.spec.num_gpus) == (2, 4, 1)
        operator.objects.delete("RayJob", job.id)


def test_a_configuration_gives_the_pods_that_codeflare_would_make(signed_in, objects):
    def essentials(spec, **added):
        for group in [spec["headGroupSpec"], *spec["workerGroupSpecs"]]:
            pod = group["template"]["spec"]
            [container] = pod["containers"]
            amounts = {
                (bound, name): str(amount)
                for bound, by_name in container["resources"].items()
                for name, amount in by_name.items()
                if amount != 0
            }
            paths = {mount["mountPath"] for mount in container["volumeMounts"]}
            variables = {variable["name"]: variable["value"] for variable in container["env"]}
            yield group.get("replicas"), container["image"], amounts, paths, variables | added
            yield pod.get("tolerations")

    configuration = sdk.ClusterConfiguration(
        name="theirs",
        namespace=objects.name,
        num_workers=3,
        worker_cpu_requests="250m",
        worker_memory_requests=4,
        worker_memory_limits=6,
        head_extended_resource_requests={"nvidia.com/gpu": 0},
        worker_extended_resource_requests={"nvidia.com/gpu": 1},
        worker_tolerations=[client.V1Toleration(key="gpu", operator="Exists")],
        envs={"A": "1"},
    )
    theirs = sdk.Cluster(configuration).resource_yaml["spec"]
    ours.RayJob("a", "true", cluster_config=configuration).submit()
    made = objects.get("RayJob", "a")["spec"]["rayClusterSpec"]
    # We always say whether Ray wants a token, since its default depends on its version.
    assert list(essentials(made)) == list(essentials(theirs, RAY_AUTH_MODE="disabled"))
    ours_alike = ours.ClusterConfiguration(**vars(configuration))
    assert sdk.Cluster(ours_alike).resource_yaml["spec"] == theirs
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    assert SUPPORTED_PYTHON_VERSIONS[python] in str(made)


def test_what_cannot_be_honoured_is_refused_by_name(signed_in):
    configuration = sdk.ClusterConfiguration(name="a", enable_gcs_ft=True, redis_address="r:6379")
    with pytest.raises(rw.InvalidInputError, match="cannot have enable_gcs_ft, redis_address"):
        ours.RayJob("a", "true", cluster_config=configuration)


@since_0_40
def test_our_configuration_has_codeflares_fields_and_defaults():
    theirs, mine = sdk.ClusterConfiguration(), ours.ClusterConfiguration()
    assert vars(theirs) | {"appwrapper": False} == vars(mine)
    assert [field.name for field in fields(theirs)] == [field.name for field in fields(mine)][:-1]


@since_0_40
def test_worker_groups_autoscaling_and_an_api_client(objects, kubeconfig):
    api_client = config.new_client_from_config(str(kubeconfig))
    kubeconfig.unlink()
    gpus = sdk.WorkerGroup("gpus", 0, 0, 2, gpu_type="nvidia.com/gpu", gpu_count=1, envs={"B": "2"})
    configuration = sdk.ClusterConfiguration(
        namespace=objects.name,
        enable_autoscaling=True,
        min_workers=1,
        max_workers=4,
        additional_worker_groups=[gpus],
    )
    ours.RayJob("a", "true", cluster_config=configuration, api_client=api_client).submit()
    made = objects.get("RayJob", "a")["spec"]["rayClusterSpec"]
    sizes = [
        [group[key] for key in ("groupName", "replicas", "minReplicas", "maxReplicas")]
        for group in made["workerGroupSpecs"]
    ]
    assert sizes == [["workers", 1, 1, 4], ["gpus", 0, 0, 2]]
    assert made["enableInTreeAutoscaling"]
    assert made["workerGroupSpecs"][1]["rayStartParams"] == {"num-gpus": "1"}


@since_0_40
def test_a_cluster_of_the_codeflare_entry_point(signed_in, plane, operator):
    settings = sdk.AuthConfig(
        method="openshift", k8s_api_host=plane.url, token=plane.tokens["admin"], ca_cert=plane.ca
    )
    entry = sdk.Codeflare(sdk.SDKConfig(auth=settings, namespace=operator.objects.name))
    entry.clusters.create(sdk.ClusterConfiguration(name="main")).apply(timeout=0)
    auth.api_client = auth.config_path = None  # The cluster has its own.
    job = ours.RayJob("a", "true", client=entry.clusters.get("main"))
    job.submit()
    assert job.job.wait(60).phase is rw.Phase.SUCCEEDED

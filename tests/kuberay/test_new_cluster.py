"""A job's own cluster: what its pods have, and why they do not start."""

import pytest

import rayjob_widgets as rw
from rayjob_widgets.client import loop
from rayjob_widgets.client.async_rerun import AsyncRerun
from rayjob_widgets.client.submit.submitting import Feedback
from rayjob_widgets.client.submit.variant import Variant
from tests.support.jobs import running
from tests.support.kube_fixtures import documented_rules
from tests.support.waiting import wait_until

RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}


def pods_in(rayjob):
    cluster = rayjob["spec"]["rayClusterSpec"]
    groups = [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]
    return [group["template"]["spec"] for group in groups]


def wait_for_reason(job, words):
    return wait_until(lambda: words in (reason := job.status().reason) and reason)


def test_pods_pass_the_api_servers_restricted_pod_security(plane, kube, operator):
    plane.namespace(None).patch("Namespace", kube.namespace, metadata={"labels": RESTRICTED})
    refused = kube.submit(rw.JobSpec("true"), cluster=rw.ClusterSpec(restricted=False))
    wait_for_reason(refused, 'violates PodSecurity "restricted')
    assert kube.submit(rw.JobSpec("true")).wait(60).phase is rw.Phase.SUCCEEDED


def test_pods_trust_the_sites_certificates_and_send_no_statistics(kube):
    for pod in pods_in(kube.manifest(rw.JobSpec("true"))):
        [container] = pod["containers"]
        assert container["env"] == [{"name": "RAY_USAGE_STATS_ENABLED", "value": "0"}]
        sources = {(v["configMap"]["name"], v["configMap"]["optional"]) for v in pod["volumes"]}
        assert sources == {("odh-trusted-ca-bundle", True)}
        paths = {mount["mountPath"] for mount in container["volumeMounts"]}
        assert "/etc/pki/tls/certs/odh-trusted-ca-bundle.crt" in paths


def test_a_site_names_the_default_image(kube, monkeypatch):
    image = f"mirror.example.com/ray@sha256:{'0' * 64}"
    monkeypatch.setenv("RAYJOB_WIDGETS_IMAGE", image)
    pods = pods_in(kube.manifest(rw.JobSpec("true")))
    assert {pod["containers"][0]["image"] for pod in pods} == {image}
    monkeypatch.setenv("RAYJOB_WIDGETS_IMAGE", "https://example.com/ray")
    with pytest.raises(rw.InvalidInputError, match="Check RAYJOB_WIDGETS_IMAGE"):
        kube.manifest(rw.JobSpec("true"))


@pytest.mark.parametrize("program", ["bash", "wget"])
def test_a_program_that_the_image_lacks_is_named(kube, operator, program):
    job = kube.submit(rw.JobSpec("true"), cluster=rw.ClusterSpec(image=f"example.com/no-{program}"))
    assert "nodes are available" not in wait_for_reason(job, f"its image has no {program}.")


@pytest.mark.parametrize(
    ("stage", "words"),
    [
        (
            "ContainerCreating",
            "has a node, and is being created. Pulling an image can take minutes.",
        ),
        ("ContainersNotReady", "runs, and Ray is starting in it."),
    ],
)
def test_a_normal_start_reads_as_one(kube, operator, stage, words):
    operator.clusters.stage = stage
    job = kube.submit(rw.JobSpec("true"))
    wait_until(
        lambda: any(cluster.get("status") for cluster in operator.objects.list("RayCluster"))
    )
    assert job.status().reason == f"The head pod {words}"


@pytest.mark.parametrize(
    ("reason", "ending", "count", "is_shown"),
    [
        ("FailedToDeleteRayJobSubmitter", "not found", 1, False),
        ("FailedToCreateRayCluster", "already exists", 1, False),
        ("FailedToCreateRayCluster", "already exists", 9, True),
        ("FailedToCreateRayCluster", "not found", 1, True),
    ],
)
def test_a_step_that_kuberay_took_twice_is_no_trouble(
    kube, operator, reason, ending, count, is_shown
):
    operator.clusters.stage = "ContainerCreating"
    job = kube.submit(rw.JobSpec("true"))
    wait_until(
        lambda: any(cluster.get("status") for cluster in operator.objects.list("RayCluster"))
    )
    rayjob = operator.objects.get("RayJob", job.id)
    operator.objects.warn(rayjob, reason, f'Failed: "name" {ending}', count=count)
    shown = job.status().reason
    assert (ending in shown, "Pulling an image" in shown) == (is_shown, not is_shown)


@pytest.mark.parametrize(("tag", "has_token"), [("2.61.0", True), ("latest", False)])
def test_ray_2_61_starts(kube, operator, puppet, tag, has_token):
    cluster = rw.ClusterSpec(image=f"rayproject/ray:{tag}")
    job = kube.submit(rw.JobSpec(puppet.entrypoint), cluster=cluster)
    name = running(job).cluster
    assert bool(operator.clusters.heads[name].tokens) is has_token
    assert len(kube.dashboard(name).jobs()) == 1


def test_the_token_of_a_job_with_the_longest_name_is_found(kube, operator, puppet):
    spec = rw.JobSpec(puppet.entrypoint, submission_id="run-" + "1" * 43)
    job = kube.submit(spec, cluster=rw.ClusterSpec(image="rayproject/ray:2.61.0"))
    assert len(kube.dashboard(running(job).cluster).jobs()) == 1


def test_a_head_of_ray_2_61_that_is_told_nothing_crashes(kube, operator):
    rayjob = kube.manifest(rw.JobSpec("true"), cluster=rw.ClusterSpec(image="ray:2.61.0"))
    del rayjob["spec"]["rayClusterSpec"]["authOptions"]
    operator.objects.create("RayJob", "untold", spec=rayjob["spec"])
    wait_for_reason(kube.job("untold"), "The head pod keeps crashing (Error, exit code 1).")


def test_a_taint_is_offered_and_tolerated(kube, operator):
    operator.clusters.taint = ("nvidia.com/gpu", "present")
    job = kube.submit(rw.JobSpec("true"))
    wait_for_reason(job, "3 with a taint that it does not tolerate")
    [taint] = job._async.status.taints
    again = loop.run(AsyncRerun(job._async).submit_variant(Variant(taint=taint), Feedback()))
    assert kube.job(again.status.job_id).wait(60).phase is rw.Phase.SUCCEEDED
    assert job.wait(30).phase is rw.Phase.STOPPED


def test_the_namespaces_own_choices_are_offered(kube, objects):
    size = {"resources": {"requests": {"storage": "1Gi"}}}
    objects.create("PersistentVolumeClaim", "data", spec={"accessModes": ["ReadWriteOnce"], **size})
    notes = {"opendatahub.io/connection-type": "s3", "openshift.io/display-name": "My bucket"}
    objects.create("Secret", "s3", annotations=notes, stringData={"KEY": "planted"})
    objects.create("Secret", "plain")
    login = {"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": "{}"}}
    objects.create("Secret", "registry", **login)
    objects.create("ServiceAccount", "trainer")
    kube.submit(rw.JobSpec("true", env={"A_TOKEN": "in a Secret of the job's own"}))
    offers = {name: texts for name, texts in loop.run(kube._async.offers()).items() if texts}
    assert offers == {
        "volumes": {"data, one node at a time": "data:/mnt/data"},
        "env_from_secrets": {"My bucket (s3), a connection": "s3", "plain": "plain"},
        "pull_secrets": {"registry": "registry"},
        "service_account": {"trainer": "trainer"},
    }


def mounting(claim, **settings):
    return rw.ClusterSpec(
        volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": claim}}],
        volume_mounts=[{"name": "data", "mountPath": "/mnt/data"}],
        **settings,
    )


def test_a_claim_for_one_node_is_warned_of_where_there_are_several_pods(kube, objects, caplog):
    size = {"resources": {"requests": {"storage": "1Gi"}}}
    for name, mode in {"own": "ReadWriteOnce", "shared": "ReadWriteMany"}.items():
        objects.create("PersistentVolumeClaim", name, spec={"accessModes": [mode], **size})
    spec = rw.JobSpec("true")
    assert spec.check(kube, cluster=mounting("shared")) == []
    assert spec.check(kube, cluster=mounting("own", workers=0)) == []
    [warning] = spec.check(kube, cluster=mounting("own"))
    assert (warning.field, warning.is_error) == ("volumes", False)
    kube.submit(spec, cluster=mounting("own"))
    assert "The claim own attaches to one node at a time" in caplog.text


def test_the_form_names_what_is_missing_before_submit_and_until_it_is_made(kube, objects):
    form = rw.SubmitForm(kube)
    fields = {field.name: field for field in form._cluster.fields}
    fields["volumes"].text, fields["env_from_secrets"].text = "dtaa:/mnt/data", "s3"
    remarks = form._options._problems
    wait_until(lambda: "Volumes names &#x27;dtaa&#x27;, which does not exist" in remarks.value)
    wait_until(lambda: "Connections names &#x27;s3&#x27;" in remarks.value)
    objects.create("Secret", "s3")
    wait_until(lambda: "Connections" not in remarks.value)
    form.close()


@pytest.mark.parametrize("place", ["main", rw.ClusterSpec(idle_minutes=20)], ids=["old", "warm"])
def test_the_link_to_the_dashboard_goes_with_the_cluster(kube, operator, place):
    operator.clusters.makes_routes = True
    operator.add_cluster("main")
    job = kube.submit(rw.JobSpec("true"), cluster=place)
    name = job.wait(60).cluster
    panel = rw.StatusPanel(job)
    wait_until(lambda: "Dashboard" in panel._link.value)
    if place == "main":
        operator.objects.delete("RayCluster", name)
        wait_until(lambda: kube.jobs() and not panel._link.value)
    else:
        kube.end_warm_cluster(name)
        wait_until(lambda: not panel._link.value)
    panel.close()


def test_without_rights_nothing_is_offered(bare_objects, kubeconfig):
    bare_objects.allow("scientist", documented_rules()[0])
    bare_objects.create("Secret", "plain")
    assert not any(loop.run(rw.KubeRayClient()._async.offers()).values())


def test_the_nodes_choices_are_offered_to_those_who_may_list_them(plane, kubelet):
    keys = ["nvidia.com/gpu", "node-role.kubernetes.io/master"]
    plane.namespace(None).create(
        "Node",
        "gpu",
        labels={"nvidia.com/gpu.product": "A100", "kubernetes.io/hostname": "gpu"},
        spec={"taints": [{"key": key, "effect": "NoSchedule"} for key in keys]},
        status={"allocatable": {"amd.com/gpu": "2", "cpu": "8"}},
    )
    admin = rw.KubeRayClient("default", server=plane.url, token=plane.tokens["admin"], verify=False)
    offers = loop.run(admin._async.offers())
    found = [list(offers[name]) for name in ("accelerators", "tolerations", "node_selector")]
    assert found == [["amd.com/gpu"], ["nvidia.com/gpu"], ["nvidia.com/gpu.product=A100"]]

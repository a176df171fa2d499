"""From the form to a RayJob's finished log."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.browser.test_console import button, option, submit, summary
from tests.support.operators.kueue import QUEUE_LABEL
from tests.support.profiles import add_profile
from tests.support.waiting import wait_until

pytestmark = pytest.mark.extended


def test_sign_in_then_a_new_cluster_and_an_existing_one(
    notebook, plane, objects, operator, tmp_path
):
    operator.add_cluster("main")
    operator.kueue.has_quota = False
    objects.create("LocalQueue", "other", spec={})
    objects.create("LocalQueue", "default", spec={})
    config = plane.kubeconfig(tmp_path / "config", "workbench", objects.name)
    book = notebook(f"%env KUBECONFIG={config}\nrw.JobConsole(rw.KubeRayClient())")
    (book.folder / "hello.py").write_text("print('hello from', 'a RayJob')")
    console = book.run(0)
    expect(console).to_contain_text('workbench" cannot list resource "rayclusters"')
    console.get_by_placeholder("from oc whoami -t", exact=True).fill(plane.tokens["scientist"])
    button(console, "Sign in").click()
    expect(console).to_contain_text(f"connected · namespace {objects.name}")

    option(console, "New cluster")
    button(console, "More cluster settings").click()
    expect(console.get_by_role("combobox", name="Queue")).to_have_value("default")
    expect(console.get_by_role("combobox", name="Queue")).not_to_contain_text("No queue")
    console.get_by_label("Workers").fill("two")
    submit(console, "python hello.py")
    expect(console.get_by_role("alert")).to_contain_text("whole number")
    console.get_by_label("Workers").fill("2")
    button(console, "Submit").click()
    expect(console.get_by_role("status")).to_have_text("Queued")
    expect(summary(console)).to_contain_text("Workers 2 Queue default")
    expect(console).to_contain_text("It can start once other jobs free 2 CPUs.")
    console.get_by_text("Full message").click()
    expect(console.get_by_text("insufficient unused quota")).to_be_visible()
    button(console, "Stop").click()
    expect(console).to_contain_text("It leaves the queue")
    button(console, "Cancel").click()
    operator.kueue.has_quota = True
    expect(console.get_by_role("status")).to_have_text("Succeeded")
    expect(console.get_by_role("log")).to_contain_text("hello from a RayJob")
    [sent] = objects.list("RayJob")
    assert sent["metadata"]["labels"] == {QUEUE_LABEL: "default"}
    assert sent["spec"]["rayClusterSpec"]["workerGroupSpecs"][0]["replicas"] == 2

    console.get_by_label("Run on").select_option(label="main")
    option(console, "General")
    expect(button(console, "New cluster")).to_be_hidden()
    submit(console, "echo on $((1 + 1)) clusters")
    expect(console.get_by_role("log")).to_contain_text("on 2 clusters")
    expect(console.locator(".rjw-status")).to_contain_text("on main")
    expect(console.get_by_role("status")).to_have_text("Succeeded")
    expect(console.get_by_role("table")).to_contain_text("echo on $((1 + 1)) clusters")
    objects.delete("RayCluster", "main")
    expect(console).to_contain_text("has no cluster main now")
    assert plane.tokens["scientist"] not in json.dumps(book.save())


def test_a_new_cluster_from_the_namespaces_choices(notebook, plane, objects, operator, tmp_path):
    size = {"resources": {"requests": {"storage": "1Gi"}}}
    objects.create("PersistentVolumeClaim", "data", spec={"accessModes": ["ReadWriteMany"], **size})
    objects.create("Secret", "s3", annotations={"opendatahub.io/connection-type": "s3"})
    objects.create("ServiceAccount", "trainer")
    operator.clusters.taint = ("nvidia.com/gpu", "present")
    config = plane.kubeconfig(tmp_path / "config", "scientist", objects.name)
    console = notebook(f"%env KUBECONFIG={config}\nrw.JobConsole(rw.KubeRayClient())").run(0)
    option(console, "New cluster")
    button(console, "More cluster settings").click()
    choices = {
        "Volumes": ("data", "data:/mnt/data"),
        "Connections": ("s3, a connection", "s3"),
        "Run as": ("trainer", "trainer"),
        "Worker GPUs": ("amd.com/gpu", "amd.com/gpu=1"),
    }
    for label, (choice, text) in choices.items():
        console.get_by_label(f"Choices for {label}").select_option(label=choice)
        expect(console.get_by_label(label, exact=True)).to_have_value(text)
    expect(console.get_by_label("Keep for")).to_be_hidden()
    console.get_by_label("Connections", exact=True).fill("s4")  # The field is not left.
    expect(console.get_by_role("alert")).to_contain_text("'s4', which does not exist")
    console.get_by_label("Connections", exact=True).fill("s3")
    expect(console.get_by_role("alert")).to_have_count(0)
    submit(console, "sleep 600")

    button(console, "Tolerate nvidia.com/gpu=present").click()
    expect(console.get_by_label("Tolerations", exact=True)).to_have_value("nvidia.com/gpu=present")
    button(console, "Submit").click()
    expect(console.get_by_role("status")).to_have_text("Running")
    [sent] = (rayjob for rayjob in objects.list("RayJob") if "'present'" in str(rayjob["spec"]))
    pod = sent["spec"]["rayClusterSpec"]["workerGroupSpecs"][0]["template"]["spec"]
    [container] = pod["containers"]
    assert pod["serviceAccountName"] == "trainer"
    assert pod["volumes"][0]["persistentVolumeClaim"] == {"claimName": "data"}
    assert container["envFrom"] == [{"secretRef": {"name": "s3"}}]
    assert container["resources"]["limits"]["amd.com/gpu"] == "1"


def test_a_cluster_that_is_kept_after_its_job(notebook, plane, objects, operator, tmp_path):
    config = plane.kubeconfig(tmp_path / "config", "scientist", objects.name)
    book = notebook(f"%env KUBECONFIG={config}\nkube = rw.KubeRayClient(); rw.JobConsole(kube)")
    console = book.run(0)
    job = book.evaluate("kube.submit(rw.JobSpec('sleep 600'), ttl_seconds='10m').id")
    console.get_by_role("button", name=job).click()
    expect(console.get_by_role("status")).to_have_text("Running")
    button(console, "Edit").click()
    expect(summary(console)).to_contain_text("Keep for 10m")
    panel = console.locator(".rjw-status")
    cluster = objects.get("RayJob", job)["status"]["rayClusterName"]
    button(panel, "Stop").click()
    expect(panel).to_contain_text(f"The cluster {cluster} is kept for 10m")
    button(panel, "Stop job").click()
    expect(panel).to_contain_text(f"Its cluster {cluster} still holds 3 CPU")
    expect(console.get_by_role("table")).to_contain_text("cluster kept")
    button(panel, "Delete").click()
    expect(panel).to_contain_text(f"Its cluster {cluster} is removed too")


def test_edit_restores_the_place_and_the_code_runs(notebook, plane, objects, operator, tmp_path):
    operator.add_cluster("main")
    operator.kueue.has_quota = False
    for queue in ("default", "gpu"):
        objects.create("LocalQueue", queue, spec={})
    config = plane.kubeconfig(tmp_path / "config", "workbench", objects.name)
    cluster = (
        "rw.ClusterSpec(image='example.com/ray:1', workers=3, memory='16Gi', cpu=(1, 2), "
        "accelerators={'nvidia.com/gpu': 2}, labels={'team': 'vision'})"
    )
    book = notebook(f"%env KUBECONFIG={config}\nkube = rw.KubeRayClient(); rw.JobConsole(kube)")
    console = book.run(0)
    console.get_by_placeholder("from oc whoami -t", exact=True).fill(plane.tokens["scientist"])
    button(console, "Sign in").click()
    expect(console).to_contain_text("connected")
    first = book.evaluate(
        f"kube.submit(rw.JobSpec('true'), cluster={cluster}, queue='gpu', deadline_seconds=600).id"
    )
    console.get_by_label("Run on").select_option(label="main")
    console.get_by_role("button", name=first).click()
    button(console, "Edit").click()
    expect(console.get_by_label("Run on")).to_have_value("New cluster for this job")
    option(console, "New cluster")
    shown = {"Image": "example.com/ray:1", "Workers": "3", "Worker GPUs": "2", "Worker RAM": "16Gi"}
    for label, value in {**shown, "Deadline": "10m"}.items():
        expect(console.get_by_label(label, exact=True)).to_have_value(value)
    expect(console.get_by_role("combobox", name="Queue")).to_have_value("gpu")
    button(console, "Submit").click()
    wait_until(lambda: len(objects.list("RayJob")) == 2)
    option(console, "Code")
    code = console.get_by_role("region", name="Python")
    expect(code).to_contain_text("deadline_seconds=600")
    book.evaluate(f"exec({code.text_content()!r}, {{}})")
    places = [
        (
            rayjob["metadata"]["labels"],
            rayjob["spec"]["activeDeadlineSeconds"],
            rayjob["spec"]["rayClusterSpec"],
        )
        for rayjob in objects.list("RayJob")
    ]
    assert places == [places[0]] * 3


def test_a_profile_and_a_warm_cluster(notebook, plane, objects, operator, tmp_path):
    for queue in ("default", "gpu"):
        objects.create("LocalQueue", queue, spec={})
    add_profile(objects, "small", "Small")
    add_profile(objects, "large", "Large GPU", gpus=True, kueue={"localQueueName": "gpu"})
    operator.kueue.has_quota = False
    operator.kueue.message = "resource nvidia.com/gpu unavailable in ClusterQueue"
    config = plane.kubeconfig(tmp_path / "config", "scientist", objects.name)
    book = notebook(f"%env KUBECONFIG={config}\nrw.JobConsole(rw.KubeRayClient())")
    console = book.run(0)
    option(console, "New cluster")
    console.get_by_label("Size").select_option(label="Large GPU · 1 GPU, 4 CPUs, 16Gi of memory")
    expect(console.get_by_label("Worker CPUs")).to_be_hidden()
    console.get_by_label("Keep warm").fill("20m")
    submit(console, "echo first; sleep 600")
    expect(console).to_contain_text("can never start in the queue gpu")
    operator.kueue.has_quota = True
    expect(console.get_by_role("log")).to_contain_text("first\n", use_inner_text=True)
    [sent] = objects.list("RayJob")
    assert sent["metadata"]["labels"][QUEUE_LABEL] == "gpu"

    warm = "Warm: 1 GPU, 6 CPUs, 24Gi of memory, until 20m after its last job"
    console.get_by_label("Run on").select_option(label=warm)
    submit(console, "echo $((1 + 1))nd")
    expect(console.get_by_role("log")).to_contain_text("2nd")
    picker = console.locator(".rjw-picker")
    button(picker, "Keep 1 hour longer").click()
    limit = sent["spec"]["activeDeadlineSeconds"] + 3600
    wait_until(lambda: objects.list("RayJob")[0]["spec"]["activeDeadlineSeconds"] >= limit)
    button(picker, "End cluster").click()
    expect(picker).to_contain_text(re.compile(r"That stops \w+-\w{6}\."))
    button(picker, "End cluster now").click()
    expect(picker).to_contain_text("It has ended, and Submit starts it again.")
    expect(console.get_by_role("table")).to_contain_text("Stopped")

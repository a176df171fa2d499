"""From the form to a RayJob's finished log."""

import json

import pytest
from playwright.sync_api import expect

from tests.browser.test_console import button, submit
from tests.support.operators.kueue import QUEUE_LABEL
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

    button(console, "New cluster").click()
    expect(console.get_by_role("combobox", name="Queue")).to_have_value("default")
    console.get_by_label("Workers").fill("two")
    submit(console, "python hello.py")
    expect(console.get_by_role("alert")).to_contain_text("whole number")
    console.get_by_label("Workers").fill("2")
    button(console, "Submit").click()
    expect(console.get_by_role("status")).to_have_text("Queued")
    expect(console).to_contain_text("insufficient unused quota")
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
    button(console, "New cluster").click()
    choices = {
        "Volumes": ("data", "data:/mnt/data"),
        "Connections": ("s3, a connection", "s3"),
        "Run as": ("trainer", "trainer"),
        "Worker GPUs": ("amd.com/gpu", "amd.com/gpu=1"),
    }
    for label, (choice, text) in choices.items():
        console.get_by_label(f"Choices for {label}").select_option(label=choice)
        expect(console.get_by_label(label, exact=True)).to_have_value(text)
    console.get_by_label("Keep for").fill("600")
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

    panel, cluster = console.locator(".rjw-status"), sent["status"]["rayClusterName"]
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
    shown = {"Image": "example.com/ray:1", "Workers": "3", "Worker GPUs": "2", "Worker RAM": "16Gi"}
    for label, value in {**shown, "Deadline": "600"}.items():
        expect(console.get_by_label(label, exact=True)).to_have_value(value)
    expect(console.get_by_role("combobox", name="Queue")).to_have_value("gpu")
    button(console, "Submit").click()
    wait_until(lambda: len(objects.list("RayJob")) == 2)
    button(console, "Code").click()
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

"""What a RayJob takes from the platform that it is made for."""

from pathlib import Path

import pytest
from aiohttp import web

import rayjob_widgets as rw
from rayjob_widgets.spec.cluster.placement import Placement


async def manifest(world, cluster):
    spec = rw.JobSpec("true")
    return (await world.kube_client().manifest(spec, Path.cwd(), Placement(cluster)))["spec"]


def modes_in(cluster):
    """RAY_AUTH_MODE of the head, the workers and the autoscaler."""
    groups = [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]
    containers = [group["template"]["spec"]["containers"][0] for group in groups]
    return [
        {variable["name"]: variable.get("value") for variable in container.get("env", [])}.get(
            "RAY_AUTH_MODE"
        )
        for container in [*containers, cluster.get("autoscalerOptions", {})]
    ]


async def kuberay_1_4(request):
    if request.method == "POST" and "authOptions" in await request.text():
        message = 'strict decoding error: unknown field "spec.rayClusterSpec.authOptions"'
        return web.json_response({"message": message}, status=400)
    return None


@pytest.mark.parametrize(
    ("image", "env", "obstacle", "has_token"),
    [
        ("ray:2.61.0", {}, None, True),
        ("ray:2.52.1-py311-cu121", {}, None, True),
        ("ray:2.47.1", {}, None, False),
        ("ray@sha256:00", {}, None, False),
        ("ray@sha256:00", {"RAY_AUTH_MODE": "token"}, None, True),
        ("ray:2.61.0", {"RAY_AUTH_MODE": "disabled"}, None, False),
        ("ray:2.61.0", {"RAY_AUTH_TOKEN": "unknown to KubeRay"}, None, False),
        ("ray:2.61.0", {}, "KubeRay 1.4", False),
        ("ray:2.61.0", {}, "rights", False),
    ],
)
async def test_a_cluster_has_a_token_or_is_told_to_want_none(
    world, image, env, obstacle, has_token
):
    if obstacle == "rights":
        world.kube.forbidden["owner"].add(("get", "secrets"))
    elif obstacle:
        world.fault = kuberay_1_4
    spec = await manifest(world, rw.ClusterSpec(image=image, env=env, max_workers=2))
    cluster = spec["rayClusterSpec"]
    if has_token:
        assert (cluster["authOptions"], bool(cluster["rayVersion"])) == ({"mode": "token"}, True)
        assert "disabled" not in modes_in(cluster)
    else:
        assert ("authOptions" in cluster, modes_in(cluster)) == (False, ["disabled"] * 3)


async def test_a_token_that_was_asked_for_is_not_dropped(world):
    world.fault = kuberay_1_4
    with pytest.raises(rw.InvalidInputError, match=r"older than 1\.5\.1"):
        await manifest(world, rw.ClusterSpec(env={"RAY_AUTH_MODE": "token"}))


@pytest.mark.parametrize("is_openshift", [True, False])
async def test_on_openshift_the_submitter_takes_no_user_from_the_head(world, is_openshift):
    async def discovery(request):
        if "security.openshift.io" in request.path:
            return web.json_response({}, status=200 if is_openshift else 404)
        return None

    world.fault = discovery
    of_pod = {"runAsNonRoot": True, "runAsUser": 1000, "fsGroup": 1000}
    of_container = {"runAsUser": 1000, "capabilities": {"drop": ["ALL"], "add": ["SYS_PTRACE"]}}
    container = {"image": "ray", "securityContext": of_container}
    head = {"template": {"spec": {"securityContext": of_pod, "containers": [container]}}}
    cluster = {"metadata": {"name": "main"}, "spec": {"headGroupSpec": head}}
    world.kube.objects["rayclusters"]["main"] = cluster
    pod = (await manifest(world, "main"))["submitterPodTemplate"]["spec"]
    found = pod["securityContext"], pod["containers"][0]["securityContext"]
    fitted = {"runAsNonRoot": True}, {"capabilities": {"drop": ["ALL"]}}
    assert found == (fitted if is_openshift else (of_pod, of_container))

"""What a running job waits for, and how busy its cluster is, from the text that Ray writes."""

from collections import Counter

import pytest
from aiohttp import web
from ray.autoscaler._private.util import format_pg, parse_usage

from rayjob_widgets.backends.ray.cluster.autoscaler_report import parse_report
from tests.support.scripted_ray import state_answer

PLAIN = "The entrypoint is running."
ONE, TWO, GPU = {"CPU": 1.0}, {"CPU": 2.0}, {"CPU": 1.0, "GPU": 1.0}


def report_of(usage, groups=()):
    lines = parse_usage(usage, verbose=False)
    for strategy, bundles in groups:
        shapes = Counter(tuple(bundle.items()) for bundle in bundles)
        group = {"strategy": strategy, "bundles": [(dict(s), n) for s, n in shapes.items()]}
        lines.append(f"{format_pg(group)}: 1+ pending placement groups")
    return "".join(f" {line}\n" for line in lines)


async def job_with_a_group(world, bundles, shown, state="PENDING"):
    async def answer(request):
        if request.path.endswith("/placement_groups"):
            group = {"creator_job_id": "02000000", "state": state}
            group["bundles"] = [{"unit_resources": bundle} for bundle in bundles]
            return state_answer(request, [group])
        return None

    world.ray.add_node("a", {"CPU": 2, "GPU": 2})
    world.ray.add_node("b", {"CPU": 2})
    world.ray.nodes[0]["resources_total"] = {}
    world.ray.report, world.fault = report_of({"CPU": (0.0, 4.0)}, shown), answer
    job, remote = await world.running()
    remote.info["job_id"] = "02000000"
    return job


@pytest.mark.parametrize(
    ("strategy", "bundles", "said"),
    [
        ("PACK", [ONE] * 3, PLAIN),
        ("STRICT_SPREAD", [ONE] * 2, PLAIN),
        ("STRICT_SPREAD", [GPU, TWO], PLAIN),
        ("STRICT_SPREAD", [ONE] * 3, "(STRICT_SPREAD), and the nodes can take only 2 that way."),
        ("STRICT_SPREAD", [GPU] * 2, "(STRICT_SPREAD), and the nodes can take only 1 that way."),
        ("STRICT_SPREAD", [GPU, ONE, ONE], "and the nodes can take only 2 that way."),
        ("STRICT_PACK", [ONE] * 2, PLAIN),
        ("STRICT_PACK", [ONE] * 3, "on one node (STRICT_PACK), and the largest has 2 CPU."),
    ],
)
async def test_a_groups_strategy(world, strategy, bundles, said):
    job = await job_with_a_group(world, bundles, [("SPREAD", [TWO]), (strategy, bundles)])
    assert said in (await job.refresh()).reason


@pytest.mark.parametrize(
    ("shown", "is_blamed"),
    [
        ([("STRICT_SPREAD", [TWO])], True),
        ([("STRICT_SPREAD", [TWO]), ("PACK", [TWO])], False),
        ([("STRICT_SPREAD", [ONE] * 3), ("PACK", [ONE] * 3)], False),
    ],
)
async def test_a_strategy_that_may_be_another_jobs_is_not_blamed(world, shown, is_blamed):
    job = await job_with_a_group(world, [ONE] * 3, shown)
    assert ("STRICT_SPREAD" in (await job.refresh()).reason) == is_blamed


async def test_a_group_that_has_lost_a_node_is_found_without_a_report(world):
    job = await job_with_a_group(world, [TWO] * 3, [], "RESCHEDULING")
    world.ray.report = "No cluster status. It may take a few seconds."
    assert "needs 3 bundles of 2 CPU, and the cluster has 4 CPU." in (await job.refresh()).reason


async def test_tasks_and_groups_are_not_asked_for_while_nothing_waits(world):
    job = await job_with_a_group(world, [ONE], [])
    await job.refresh()
    assert not world.requests("/v0/tasks") + world.requests("/v0/placement_groups")


async def test_the_meter_counts_all_that_a_group_holds(world):
    usage = {"CPU": (3.0, 4.0), f"CPU_group_{'a' * 36}": (0.5, 2.0), "GPU": (0.0, 1.0)}
    world.ray.report = report_of({**usage, "memory": (0.0, 3.5 * 2**30)})
    expected = {"CPU": (3, 4), "GPU": (0, 1), "memory": (0, 3.5 * 2**30)}
    assert await world.client().usage() == expected


async def test_an_answer_with_no_report_gives_no_meter(world):
    async def answer(_request):
        return web.json_response({"data": {"clusterStatus": None}})

    world.fault = answer
    assert await world.client().usage() == {}
    assert parse_report("") is None

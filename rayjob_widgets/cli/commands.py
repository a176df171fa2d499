"""What each subcommand does. Each returns its exit code."""

import asyncio
import re
from argparse import Namespace
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from pathlib import Path

from rayjob_widgets.cli import lookup
from rayjob_widgets.cli.exit_codes import ExitCode, of_status
from rayjob_widgets.cli.output import Output, status_data
from rayjob_widgets.client import loop
from rayjob_widgets.client.async_job import AsyncJob
from rayjob_widgets.client.async_rerun import AsyncRerun
from rayjob_widgets.client.async_sweep import AsyncSweep, number_of
from rayjob_widgets.client.comparison.ranking import result_rows
from rayjob_widgets.client.job import async_job, history
from rayjob_widgets.client.job_client import JobClient, async_client
from rayjob_widgets.client.kuberay_client import KubeRayClient
from rayjob_widgets.client.local_cluster import LocalCluster
from rayjob_widgets.client.tasks.signals import Wakeup
from rayjob_widgets.formatting import format_count, shorten
from rayjob_widgets.model.errors import InvalidInputError, LogGoneError, WaitTimeoutError
from rayjob_widgets.model.state import SubmissionMode
from rayjob_widgets.spec.cluster.cluster_spec import ClusterSpec
from rayjob_widgets.spec.cluster.placement import Placement
from rayjob_widgets.spec.job_fields import is_call
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.local_files import local_path
from rayjob_widgets.spec.lowering import with_params
from rayjob_widgets.spec.parsing import typed_params
from rayjob_widgets.spec.parsing.typed_text import parse_inputs
from rayjob_widgets.spec.sweep import Trials
from rayjob_widgets.tracing import ignoring

_LIST_SECONDS = 3
_UPLOADING = "Waiting for the new cluster, since this command has to upload the files to it."


def run(options: Namespace, output: Output) -> ExitCode:
    client = lookup.named_client(options)
    if options.command == "submit":
        return _submit_somewhere(options, client, output)
    if options.command == "list":
        jobs = [async_job(job) for job in (client.jobs() if client else history())]
        return loop.run(_list(jobs, output))
    job = loop.run(lookup.find_job(options.id, client))
    action = {
        "status": _status,
        "logs": _logs,
        "stacks": _stacks,
        "usage": _usage,
        "stop": _stop,
        "resume": _resume,
        "download": _download,
    }
    return loop.run(action[options.command](job, options, output))


def _submit_somewhere(options: Namespace, client: JobClient | None, output: Output) -> ExitCode:
    spec, trials = _request(options)
    if options.local and client:
        raise InvalidInputError("--local runs on this machine. Leave out the other cluster.")
    if options.local:
        options.wait, cluster = True, LocalCluster()
        try:
            return loop.run(_submit(cluster.client(), spec, trials, options, output))
        finally:
            cluster.stop()
    if (client := client or lookup.default_client()) is None:
        raise InvalidInputError("Say where the job runs: --address, --namespace or --local.")
    return loop.run(_submit(client, spec, trials, options, output))


def _request(options: Namespace) -> tuple[JobSpec, Trials | None]:
    spec = JobSpec.from_file(options.file)
    spec = replace(
        spec,
        inputs={**spec.inputs, **parse_inputs("\n".join(options.input))},
        checkpoints=options.checkpoints or spec.checkpoints,
        restarts=spec.restarts if options.restarts is None else options.restarts,
    )
    choices = typed_params.parse_choices(options.param, {}, is_for_a_command=not is_call(spec))
    spec = with_params(spec, typed_params.fixed_params(choices))
    if grid := typed_params.swept_params(choices):
        return spec, Trials.of(grid, options.max_parallel)
    if options.max_parallel:
        raise InvalidInputError("--max-parallel is for a sweep, such as --param lr=0.1,0.01.")
    return spec, None


async def _submit(
    client: JobClient, spec: JobSpec, trials: Trials | None, options: Namespace, output: Output
) -> ExitCode:
    is_kuberay = isinstance(client, KubeRayClient)
    placement = _placement(options) if is_kuberay else None
    job = await async_client(client).submit(spec, Path.cwd(), output.feedback, placement, trials)
    return await _announce(job, options, output)


def _placement(options: Namespace) -> Placement:
    if options.cluster and (options.profile or options.keep_warm):
        raise InvalidInputError(
            "--profile and --keep-warm are for a new cluster. Leave out --cluster."
        )
    new = ClusterSpec(profile=options.profile, idle_minutes=options.keep_warm)
    return Placement(options.cluster or new, options.queue)


async def _resume(job: AsyncJob, options: Namespace, output: Output) -> ExitCode:
    is_command = not is_call(await job.spec())
    choices = typed_params.parse_choices(options.param, {}, is_for_a_command=is_command)
    if typed_params.swept_params(choices):
        raise InvalidInputError("A resumed job takes one value of each parameter.")
    params = typed_params.fixed_params(choices)
    options.wait |= job.is_local  # Its cluster ends with this command.
    new = await AsyncRerun(job).resubmit(options.files, output.feedback, params, resume=True)
    return await _announce(new, options, output)


async def _announce(job: AsyncJob, options: Namespace, output: Output) -> ExitCode:
    """Prints a new job's id, and waits for the job if that is asked for."""
    output.feedback.progress("")
    is_waiting = options.follow or _waits(options)
    if is_waiting:
        output.remark(f"Submitted {job.status.job_id}.")
    if not (options.follow or (is_waiting and options.json)):
        output.answer(status_data(job.status), job.status.job_id)
    facts = job.status.rayjob
    if job.status.awaits_cluster and (facts.is_warm or facts.mode is SubmissionMode.INTERACTIVE):
        output.remark(_UPLOADING)
        await _reaching_ray(job)
    if not is_waiting:
        return of_status(job.status)
    await (_follow(job, options.timeout, output) if options.follow else _wait(job, options.timeout))
    if options.json:
        return await _show(job, output)
    output.remark(f"{job.status.phase}: {job.status.reason}")
    return of_status(job.status)


async def _list(jobs: list[AsyncJob], output: Output) -> ExitCode:
    jobs = [job for job in jobs if not job.status.trial]
    stale = [job for job in jobs if job.status.is_saved_copy and not job.status.phase.is_final]
    with ignoring(TimeoutError):
        async with asyncio.timeout(_LIST_SECONDS):
            await asyncio.gather(*(job.refresh() for job in stale))
    output.statuses([job.status for job in jobs])
    if not jobs:
        output.remark("There are no jobs.")
    return ExitCode.OK


async def _status(job: AsyncJob, options: Namespace, output: Output) -> ExitCode:
    await job.refresh()
    if _waits(options):
        await _wait(job, options.timeout)
    return await _show(job, output)


async def _logs(job: AsyncJob, options: Namespace, output: Output) -> ExitCode:
    if not options.follow:
        output.log(await job.logs())
        return ExitCode.NO_ACCESS if job.status.connection_error else ExitCode.OK
    await _follow(job, None, output)
    output.remark(f"{job.status.phase}: {job.status.reason}")
    return of_status(job.status)


async def _stacks(job: AsyncJob, _options: Namespace, output: Output) -> ExitCode:
    text = await job.inspection.stacks_text()
    output.answer({"text": text}, text)
    await job.inspection.await_cleanup()
    return ExitCode.OK


async def _usage(job: AsyncJob, _options: Namespace, output: Output) -> ExitCode:
    vitals = await job.inspection.usage(output.feedback.warn)
    output.usage(vitals)
    if not vitals.series:
        output.remark("There are no measurements.")
    return ExitCode.OK


async def _stop(job: AsyncJob, options: Namespace, output: Output) -> ExitCode:
    await (AsyncSweep(job).stop() if job.status.sweep else job.stop())
    if _waits(options):
        await _wait(job, options.timeout)
    output.status(job.status)
    return ExitCode.OK


async def _download(job: AsyncJob, options: Namespace, output: Output) -> ExitCode:
    """Downloads outputs. Each trial gets a folder, and a missing one does not stop the others."""
    default = _folder_name(job) + ("-checkpoint" if options.checkpoint else "")
    folder = local_path(str(options.folder or default), Path.cwd())
    written: dict[str, int] = {}
    await job.refresh()
    if job.status.sweep:
        if not options.checkpoint:
            await job.results.open().report()  # Raises if it has not ended.
        trials = await AsyncSweep(job).checked_trials()
        trials = [trial for trial in trials if trial.results.may_exist]
        subfolders = {trial: Path(f"trial-{number_of(trial)}") for trial in trials}
    else:
        subfolders = {job: Path()}
    gone = []
    for source, subfolder in subfolders.items():
        feedback = replace(output.feedback, warn=partial(_warn_about, subfolder, output))
        try:
            results = source.results
            download = results.download_checkpoint if options.checkpoint else results.download
            files = await download(folder / subfolder, feedback, overwrite=options.overwrite)
        except LogGoneError as error:
            if source is job:
                raise
            feedback.warn(str(error))
            gone.append(str(subfolder))
            continue
        written |= {str(subfolder / file.name): file.size for file in files}
    output.feedback.progress("")
    text = f"Wrote {format_count(len(written), 'file')} to {folder}."
    if gone:
        raise LogGoneError(f"{text} Outputs are missing for {shorten(', '.join(gone))}.")
    output.answer({"folder": str(folder), "files": written}, text)
    return ExitCode.OK


def _warn_about(subfolder: Path, output: Output, text: str) -> None:
    output.feedback.warn(f"{subfolder}: {text}" if subfolder.name else text)


def _folder_name(job: AsyncJob) -> str:
    return re.sub(r"^\.|[^\w.-]", "_", job.status.job_id)


async def _show(job: AsyncJob, output: Output) -> ExitCode:
    trials = await result_rows(await AsyncSweep(job).checked_trials()) if job.status.sweep else None
    output.status(job.status, trials)
    return of_status(job.status)


def _waits(options: Namespace) -> bool:
    return bool(options.wait) or options.timeout is not None


async def _wait(job: AsyncJob, timeout: float | None) -> None:
    """Waits for the end, and saves the results that would go with the job's cluster."""
    await (AsyncSweep(job).wait(timeout) if job.status.sweep else job.wait(timeout))
    if job.status.has_ended:
        await job.results.open().keep()


async def _follow(job: AsyncJob, timeout: float | None, output: Output) -> None:
    with ignoring(TimeoutError):
        async with asyncio.timeout(timeout), aclosing(job.tail()) as pieces:
            async for piece in pieces:
                await asyncio.to_thread(output.log, piece)
    if not job.status.phase.is_final and timeout is not None:
        raise WaitTimeoutError(f"The job is still {job.status.phase} after {timeout:g} s.")
    await _wait(job, None)


async def _reaching_ray(job: AsyncJob) -> None:
    wakeup = Wakeup()
    with job.shown(), job.listening(wakeup.set):
        while not (job.status.ray_state or job.status.phase.is_final):
            await wakeup.wait()

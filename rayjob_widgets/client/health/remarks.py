"""States what is unusual about a running job, as facts and not as a verdict."""

from collections.abc import Mapping, Sequence

from rayjob_widgets.formatting import format_count, format_size
from rayjob_widgets.model.vitals import Peak, Quiet, Rank, UsageSeries, Vitals
from rayjob_widgets.model.workers import Worker, process_label
from rayjob_widgets.remote.rayjob_runner.vitals.usage import MEMORY
from rayjob_widgets.spec.cluster.capacity import Resources, Usage, format_amount

LEAST_SILENCE_SECONDS = 60
IDLE_GPU_SECONDS = 300
_NEARLY_FULL = 0.85
# Nodes are not measured during a short job, and any node has this much for one.
_LITTLE_MEMORY = 256 * 10**6
# A node that the job has left keeps its last figures.
_CURRENT_SECONDS = 150
_LONG_TASK_SECONDS, _PRINTING_SECONDS, _HABIT_BURSTS = 30, 30, 3


def rough_duration(seconds: float) -> str:
    minutes = int(seconds // 60)
    if minutes >= 60:
        return f"{minutes // 60}h {minutes % 60:02}m"
    return f"{minutes}m" if minutes else f"{seconds:.0f}s"


def is_unusual(quiet: Quiet) -> bool:
    return quiet.seconds >= max(LEAST_SILENCE_SECONDS, 1.5 * quiet.usual)


def on_silence(quiet: Quiet | None, workers: Sequence[Worker] = ()) -> str:
    """Describes a silence. It names the task that began nearest to it, as outer ones wait."""
    if not (quiet and is_unusual(quiet)):
        return ""
    text = f"No output for {'' if quiet.bursts else 'at least '}{rough_duration(quiet.seconds)}."
    least = min(_LONG_TASK_SECONDS, quiet.seconds / 2)
    if long := [worker for worker in workers if (worker.seconds or 0) >= least]:
        task = min(long, key=lambda worker: abs((worker.seconds or 0) - quiet.seconds))
        others = f", and {len(long) - 1} more for over {least:.0f}s" if len(long) > 1 else ""
        text += f" {task.label} has run for {rough_duration(task.seconds or 0)}{others}."
    if waiting := next((worker for worker in workers if worker.needs), None):
        text += f" The actor {waiting.name} has not started, and needs {waiting.needs}."
    return text


def on_starved_tasks(waiting: Sequence[Resources], usage: Usage, actors: Sequence[Worker]) -> str:
    """Describes tasks that wait for Ray Train's workers, which in turn wait for their data."""
    used, total = usage.get("CPU", (0, 0))
    least = min((task["CPU"] for task in waiting if task.get("CPU")), default=0)
    trainers = sum(actor.name == "RayTrainWorker" for actor in actors)
    if not (trainers and least > total - used):
        return ""
    return (
        f"Its tasks, such as those of Ray Data, wait for {format_amount('CPU', least)}, but "
        f"{used:g} of {total:g} are reserved, and its {format_count(trainers, 'Ray Train worker')} "
        "keep theirs while they wait for data. Use fewer workers, or more CPUs."
    )


def on_ranks(ranks: Sequence[Rank], node_names: Mapping[str, str]) -> str | None:
    alive = [rank for rank in ranks if rank.exit_code is None]
    recent = min(_PRINTING_SECONDS, LEAST_SILENCE_SECONDS / 2)
    printing = [r.rank for r in alive if r.silence.bursts and r.silence.seconds < recent]
    # It is usual that only rank 0 prints, once the others have said hello.
    least = _HABIT_BURSTS if printing == [0] else 0
    silent = [r for r in alive if is_unusual(r.silence) and r.silence.bursts >= least]
    if not (printing and silent):
        return None
    numbers = ", ".join(str(rank.rank) for rank in silent[:8])
    if len(silent) > 8:
        numbers += " and more"
    first = process_label(f"Rank {numbers}", silent[0].pid, node_names.get(silent[0].node_id))
    who = f"Ranks {numbers} have" if silent[1:] else f"{first} has"
    others = f"{len(printing)} others print" if printing[1:] else f"rank {printing[0]} prints"
    time = rough_duration(min(rank.silence.seconds for rank in silent))
    return f"{who} printed nothing for {time}, while {others}."


def on_memory(vitals: Vitals) -> str | None:
    """Describes a nearly full node. GPU memory is left out, since frameworks fill it on purpose."""
    memories = [series for series in _current(vitals) if series.quantity == MEMORY]
    shares = {series.last / series.limit: series for series in memories if series.limit}
    if (share := max(shares, default=0)) < _NEARLY_FULL:
        return None
    node = shares[share]
    amounts = f"{format_size(node.last)} of {format_size(node.limit or 0)}"
    own = next((series for series in memories if series.is_own), None)
    ours = f", of which this job has {format_size(own.last)}" if own and len(shares) == 1 else ""
    return f"Memory on {node.owner} is {share:.0%} full ({amounts}){ours}."


def on_gpus(vitals: Vitals) -> str | None:
    times = {
        series.owner: series.last_at - series.idle_since
        for series in _current(vitals)
        if series.idle_since is not None and series.last_at - series.idle_since >= IDLE_GPU_SECONDS
    }
    if not times:
        return None
    which = f"{len(times)} reserved GPUs have" if len(times) > 1 else f"Reserved {min(times)} has"
    return f"{which} been idle for {rough_duration(min(times.values()))}."


def had_spare_memory(peaks: Sequence[Peak]) -> bool:
    """A node's samples can miss the job's last growth, so the job's own peak is added to them."""
    memories = [peak for peak in peaks if peak.quantity == MEMORY]
    own = max((peak.peak for peak in memories if peak.is_own), default=None)
    if own is None:
        return False
    shares = [(peak.peak + own) / peak.limit for peak in memories if peak.limit]
    return max(shares) < _NEARLY_FULL if shares else own < _LITTLE_MEMORY


def on_peaks(peaks: Sequence[Peak]) -> str:
    memories = [peak for peak in peaks if peak.quantity == MEMORY]
    parts = [f"{format_size(peak.peak)} for the job" for peak in memories if peak.is_own]
    if nodes := {peak.peak / peak.limit: peak for peak in memories if peak.limit}:
        node = nodes[max(nodes)]
        parts.append(f"{format_size(node.peak)} of {format_size(node.limit or 0)} on {node.owner}")
    return f"The sampled memory peak was {', and '.join(parts)}." if parts else ""


def _current(vitals: Vitals) -> list[UsageSeries]:
    return [series for series in vitals.series if series.last_at > vitals.now - _CURRENT_SECONDS]

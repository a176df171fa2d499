"""What was measured of a job. All of this comes from a cluster, so none of it is trusted."""

import json
from dataclasses import dataclass
from typing import Annotated, Literal, TypeVar

from pydantic import Field, TypeAdapter

from rayjob_widgets.remote.rayjob_runner.vitals.usage import CPU, GPU, GPU_MEMORY, MEMORY, OWN
from rayjob_widgets.tracing import ignoring

_Number = Annotated[float, Field(ge=0, le=1e18)]
_Seconds = Annotated[float, Field(ge=0, le=1e9)]
_T = TypeVar("_T")
# The column names of each quantity and of its limit.
_COLUMNS = {
    MEMORY: ("memory_bytes", "memory_limit_bytes"),
    CPU: ("cpus", "cpu_limit"),
    GPU: ("gpu_percent", None),
    GPU_MEMORY: ("gpu_memory_bytes", "gpu_memory_limit_bytes"),
}


@dataclass(frozen=True, kw_only=True)
class Peak:
    quantity: str
    # What was measured: the job's own processes, a node, or a node's GPU.
    owner: str
    peak: _Number
    limit: _Number | None = None

    @property
    def is_own(self) -> bool:
        return self.owner == OWN


@dataclass(frozen=True, kw_only=True)
class UsageSeries(Peak):
    """The samples of one quantity. Times are seconds since the command's start."""

    points: list[tuple[_Seconds, _Number]]
    last: _Number
    last_at: _Seconds
    # This is set only for a GPU that the job has reserved.
    idle_since: _Seconds | None = None


@dataclass(frozen=True)
class Quiet:
    seconds: _Seconds
    usual: _Seconds
    bursts: int


@dataclass(frozen=True, kw_only=True)
class Vitals:
    version: Literal[1] = 1
    # Marks the run's processes. It is empty if there is no runner.
    run: Annotated[str, Field(pattern=r"^[0-9a-f]*$")] = ""
    now: _Seconds = 0
    silence: Quiet | None = None
    series: tuple[UsageSeries, ...] = ()
    is_cut: bool = False
    # Whether the job's own figures now include its workers on other nodes.
    counts_other_nodes: bool = False

    def rows(self) -> list[dict[str, float | str]]:
        """Returns one row for each time and owner, in order of time."""
        rows: dict[tuple[float, str], dict[str, float | str]] = {}
        for series in self.series:
            column, limit_column = _COLUMNS.get(series.quantity, (series.quantity, None))
            for at, value in series.points:
                row = rows.setdefault((at, series.owner), {"seconds": at, "source": series.owner})
                row[column] = value
                if limit_column and series.limit:
                    row[limit_column] = series.limit
        return [rows[key] for key in sorted(rows)]

    @property
    def peaks(self) -> tuple[Peak, ...]:
        return tuple(
            Peak(quantity=series.quantity, owner=series.owner, peak=series.peak, limit=series.limit)
            for series in self.series
        )


@dataclass(frozen=True)
class Rank:
    rank: int
    pid: int
    node_id: str
    exit_code: int | None
    silence: Quiet


@dataclass(frozen=True)
class _RankList:
    version: Literal[1]
    ranks: list[Rank]


_VITALS, _RANK_LIST = TypeAdapter(Vitals), TypeAdapter(_RankList)


def parse_vitals(content: bytes | None) -> Vitals | None:
    return _parsed(_VITALS, content)


def parse_ranks(content: bytes | None) -> list[Rank]:
    return parsed.ranks if (parsed := _parsed(_RANK_LIST, content)) else []


def _parsed(adapter: TypeAdapter[_T], content: bytes | None) -> _T | None:
    if content:
        with ignoring(ValueError, RecursionError):
            return adapter.validate_python(json.loads(content))
    return None

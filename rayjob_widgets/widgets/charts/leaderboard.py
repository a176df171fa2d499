"""A comparison of runs, as rows for ``leaderboard.js`` and as plain HTML."""

import math
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from html import escape

from rayjob_widgets.client.comparison.difference import Difference
from rayjob_widgets.client.comparison.live import Run
from rayjob_widgets.client.comparison.standings import Standings
from rayjob_widgets.formatting import format_count, format_duration, format_number, shorten
from rayjob_widgets.widgets.core.table_rows import Row

_MAX_PARAMS, _MAX_METRICS, _LONGEST_VALUE = 20, 30, 80
_STATIC_RUNS, _STATIC_PARAMS, _STATIC_METRICS, _DIFFERENCES_EACH = 20, 6, 3, 30


def columns(standings: Standings) -> dict[str, object]:
    extra = len(standings.params[_MAX_PARAMS:]) + len([*standings.metrics][_MAX_METRICS:])
    return {
        "params": standings.params[:_MAX_PARAMS],
        "metrics": [*standings.metrics.items()][:_MAX_METRICS],
        "guessed": [name for name in standings.metrics if name in standings.guessed][:_MAX_METRICS],
        "left_out": extra,
    }


def rows(standings: Standings, colours: Mapping[str, int]) -> dict[str, Row]:
    params, metrics = standings.params[:_MAX_PARAMS], [*standings.metrics][:_MAX_METRICS]
    return {
        run.key: [
            short_name(run),
            str(run.phase),
            None if run.seconds is None else int(run.seconds),
            [_value(run, name) for name in params],
            [_figures(run, name) for name in metrics],
            colours.get(run.key),
            run.job is not None,
            shorten(f"{run.reason} {run.summary.note}".strip()),
        ]
        for run in standings.runs
    }


def static_html(standings: Standings) -> str:
    params, metrics = standings.params[:_STATIC_PARAMS], [*standings.metrics][:_STATIC_METRICS]
    figures = [f"{name} ({which})" for name in metrics for which in ("best", "last")]
    body = []
    for run in standings.runs[:_STATIC_RUNS]:
        cells = [short_name(run), run.phase.capitalize(), *(_value(run, p) for p in params)]
        for name in metrics:
            found = run.summary.metrics.get(name)
            cells += (
                map(format_number, [standings.best(run, name), found.last]) if found else ["", ""]
            )
        duration = "" if run.seconds is None else format_duration(timedelta(seconds=run.seconds))
        body.append([*cells, duration])
    left_out = {
        "run": len(standings.runs) - len(body),
        "parameter": len(standings.params) - len(params),
        "metric": len(standings.metrics) - len(metrics),
    }
    more = ", ".join(
        format_count(count, f"more {noun}") for noun, count in left_out.items() if count
    )
    table = _table(["Run", "Phase", *params, *figures, "Duration"], body)
    notes = [standings.guessed[name] for name in metrics if name in standings.guessed]
    notes += [f"Not shown: {more}."] if more else []
    return table + "".join(f"<div>{escape(note)}</div>" for note in notes)


def difference_html(ids: Sequence[str], found: Sequence[Difference]) -> str:
    body = []
    for topic in dict.fromkeys(difference.topic for difference in found):
        same = [difference for difference in found if difference.topic == topic]
        body += [
            [
                f"{topic} {difference.name}",
                shorten(difference.first, 300),
                shorten(difference.second, 300),
            ]
            for difference in same[:_DIFFERENCES_EACH]
        ]
        if more := len(same[_DIFFERENCES_EACH:]):
            body.append([f"{topic}: {more:,} more", "", ""])
    table = _table(["What", *ids], body) if body else "Nothing differs, secrets aside."
    return (
        f'<details class="rjw-difference"><summary>What differs ({len(found):,})</summary>'
        f'<div class="rjw-sheet" tabindex="0">{table}</div>'
        '<div class="rjw-muted">Secrets are not compared, since their values are not kept.</div>'
        "</details>"
    )


def _table(header: Sequence[str], body: Iterable[Sequence[str]]) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        html = (f'<{tag} style="text-align:left">{escape(cell)}</{tag}>' for cell in cells)
        return f"<tr>{''.join(html)}</tr>"

    lines = "".join(row(cells, "td") for cells in body)
    return f"<table><thead>{row(header, 'th')}</thead><tbody>{lines}</tbody></table>"


def short_name(run: Run) -> str:
    if run.job is None:
        return run.name
    status = run.job.status
    if status.trial:
        return f"trial {status.trial.number}"
    return status.job_id if status.job_id.startswith(run.name) else shorten(run.name, 60)


def _value(run: Run, name: str) -> str:
    return shorten(str(run.params[name]), _LONGEST_VALUE) if name in run.params else ""


def _figures(run: Run, name: str) -> list[float | None] | None:
    if (found := run.summary.metrics.get(name)) is None:
        return None
    return [
        value if math.isfinite(value) else None
        for value in (found.last, found.least, found.greatest)
    ]

"""Draws charts as small images, which a saved notebook can show with no script."""

import base64
import re
from collections.abc import Callable, Sequence
from html import escape

from rayjob_widgets.formatting import format_count, format_number, shorten
from rayjob_widgets.widgets.core.hosted import Message

_CHARTS, _LINES, _LONGEST_TEXT = 4, 8, 36
_WIDTH, _HEIGHT, _LEFT, _TOP, _RIGHT, _BOTTOM, _LEGEND_ROW = 300, 150, 62, 24, 290, 120, 13
_COLOURS = ("#0b62c4", "#d96a04", "#1b7031", "#9c27b0", "#c22222", "#00707a", "#8a5300", "#616161")
_NOT_XML = re.compile(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


def charts_html(charts: Sequence[Message]) -> str:
    images = "".join(
        f'<img alt="{escape(f"Chart of {name}")}" style="vertical-align:top" '
        f'src="data:image/svg+xml;base64,{base64.b64encode(_svg(chart).encode()).decode()}"> '
        for chart in charts[:_CHARTS]
        if (name := chart["name"])
    )
    more = len(charts[_CHARTS:])
    note = f"<div>Not shown: {format_count(more, 'more chart')}.</div>" if more else ""
    return f"<div>{images}</div>{note}" if images else ""


def _svg(chart: Message) -> str:
    lines = chart["lines"][:_LINES]
    points = [point for line in lines for point in line["points"] if point[1] is not None]
    xs, ys = ([point[n] for point in points] or [0] for n in (0, 1))
    x_of, y_of = _scale(xs, _LEFT, _RIGHT), _scale(ys, _BOTTOM, _TOP)
    marks = [
        _text(chart["name"], _LEFT, 14, 'font-weight="bold"'),
        f'<path d="M{_LEFT} {_TOP}V{_BOTTOM}H{_RIGHT}" fill="none" stroke="#999"/>',
        *(
            _text(f"{y:.6g}", _LEFT - 4, y_of(y) + 4, 'text-anchor="end"')
            for y in {min(ys), max(ys)}
        ),
        _text(format_number(min(xs)), _LEFT, _BOTTOM + 14),
        _text(format_number(max(xs)), _RIGHT, _BOTTOM + 14, 'text-anchor="end"'),
        _text(chart["axis"], (_LEFT + _RIGHT) / 2, _BOTTOM + 14, 'text-anchor="middle"'),
    ]
    for number, (line, colour) in enumerate(zip(lines, _COLOURS, strict=False)):
        steps, is_down = [], False
        for x, y in line["points"]:
            if y is not None:
                steps.append(("L{} {}" if is_down else "M{} {}h0").format(x_of(x), y_of(y)))
            is_down = y is not None
        last = line["points"][-1][1]
        value = "NaN" if last is None else format_number(last)
        label = shorten(line["label"], _LONGEST_TEXT - len(value) - 4)
        legend = f"— {label}: {value}" if label else f"— {value}"
        marks += [
            f'<path d="{"".join(steps)}" fill="none" stroke="{colour}" stroke-width="1.5" '
            'stroke-linecap="round"/>',
            _text(legend, _LEFT, _HEIGHT + number * _LEGEND_ROW, f'fill="{colour}"'),
        ]
    height = _HEIGHT + len(lines) * _LEGEND_ROW
    if more := len(chart["lines"][_LINES:]):
        marks.append(_text(f"{format_count(more, 'more line')} not shown", _LEFT, height))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height + 6}" '
        'font-family="sans-serif" font-size="11"><rect width="100%" height="100%" fill="#fff"/>'
        f"{''.join(marks)}</svg>"
    )


def _scale(values: Sequence[float], start: int, end: int) -> Callable[[float], int]:
    # In halves, since the range of two finite numbers may not be finite.
    least, span = min(values) / 2, max(values) / 2 - min(values) / 2
    return lambda value: round(
        start + (end - start) * ((value / 2 - least) / span if span else 0.5)
    )


def _text(text: str, x: float, y: float, attributes: str = "") -> str:
    shown = escape(_NOT_XML.sub("", shorten(text, _LONGEST_TEXT)))
    return f'<text x="{x}" y="{y}" {attributes}>{shown}</text>'

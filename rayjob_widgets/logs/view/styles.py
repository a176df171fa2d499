"""Terminal colours and text styles, from their escape codes to CSS."""

import math
import re
from collections.abc import Iterator
from functools import lru_cache

SGR = re.compile(r"\x1b\[([0-9;:]{0,64})m")
RESET = "\x1b[0m"

# The codes in force, as (attribute, code) pairs in a fixed order. Empty is the default.
Style = tuple[tuple[str, str], ...]
# A run of text, and the CSS that shows it.
Span = tuple[str, str]
Rgb = tuple[int, ...]

# The luminances that have a contrast of 4.5 with the two themes' backgrounds.
_MOST_ON_LIGHT, _LEAST_ON_DARK = 0.17, 0.22

_ATTRIBUTES = {1: "bold", 2: "dim", 3: "italic", 4: "underline", 7: "inverse", 9: "strike"}
_ATTRIBUTES |= dict.fromkeys([*range(30, 39), *range(90, 98)], "color")
_ATTRIBUTES |= dict.fromkeys([*range(40, 49), *range(100, 108)], "background")
_CLEARS = {
    22: ("bold", "dim"),
    23: ("italic",),
    24: ("underline",),
    27: ("inverse",),
    29: ("strike",),
    39: ("color",),
    49: ("background",),
}
_CSS = {
    "bold": "font-weight:bold",
    "dim": "opacity:.75",
    "italic": "font-style:italic",
    "underline": "text-decoration:underline",
    "strike": "text-decoration:line-through",
    "inverse": "outline:1px solid",
}


@lru_cache(maxsize=4096)
def apply_codes(style: Style, parameters: str) -> Style:
    """The style after the escape ``ESC [ parameters m``."""
    attributes = dict(style)
    codes = iter([int(code or 0) for code in re.split("[;:]", parameters.replace("::", ":"))])
    for code in codes:
        if code == 0:
            attributes.clear()
        elif code in _CLEARS:
            attributes = {k: v for k, v in attributes.items() if k not in _CLEARS[code]}
        elif code in {38, 48, 58}:
            mode = next(codes, 5)
            values = [min(next(codes, 0), 255) for _ in range(3 if mode == 2 else 1)]
            if code in _ATTRIBUTES:
                attributes[_ATTRIBUTES[code]] = ";".join(map(str, [code, min(mode, 5), *values]))
        elif code in _ATTRIBUTES:
            attributes[_ATTRIBUTES[code]] = str(code)
    return tuple(sorted(attributes.items()))


def style_after(style: Style, text: str) -> Style:
    for parameters in SGR.findall(text):
        style = apply_codes(style, parameters)
    return style


def escape_for(style: Style) -> str:
    """The escapes that lead from the default style to ``style``."""
    return "".join(f"\x1b[{code}m" for _, code in style)


def styled_runs(row: str) -> Iterator[tuple[str, Style]]:
    style: Style = ()
    for index, part in enumerate(SGR.split(row)):
        if index % 2:
            style = apply_codes(style, part)
        elif part:
            yield part, style


def spans(row: str) -> list[Span]:
    return [(text, _css(style)) for text, style in styled_runs(row)]


def plain(row: str) -> str:
    return SGR.sub("", row) if "\x1b" in row else row


@lru_cache(maxsize=4096)
def _css(style: Style) -> str:
    return ";".join(_CSS.get(name) or f"{name}:{_color(name, code)}" for name, code in style)


def _color(attribute: str, code: str) -> str:
    match [int(number) for number in code.split(";")]:
        case [_, 2, red, green, blue]:
            color: str | Rgb = red, green, blue
        case [_, _, index]:
            color = _indexed_color(index)
        case [number, *_]:
            color = _indexed_color(number % 10)
    if attribute == "color":
        return color if isinstance(color, str) else _legible(color)
    # A background is only tinted, so that text stays legible in both themes.
    return f"color-mix(in srgb,{color if isinstance(color, str) else _rgb(color)} 25%,transparent)"


def _legible(color: Rgb) -> str:
    """Returns a CSS colour with enough contrast in both the light and the dark theme."""
    shades, tints = (
        [tuple(round(level + (end - level) * step / 20) for level in color) for step in range(21)]
        for end in (0, 255)
    )
    on_light = next(shade for shade in shades if _luminance(shade) <= _MOST_ON_LIGHT)
    on_dark = next(tint for tint in tints if _luminance(tint) >= _LEAST_ON_DARK)
    return f"color-mix(in srgb,{_rgb(on_light)} var(--rjw-light),{_rgb(on_dark)})"


def _luminance(color: Rgb) -> float:
    weighted = zip((0.2126, 0.7152, 0.0722), color, strict=True)
    return sum(weight * math.pow(level / 255, 2.2) for weight, level in weighted)


def _rgb(color: Rgb) -> str:
    return "rgb({},{},{})".format(*color)


def _indexed_color(index: int) -> str | Rgb:

    if index < 16:
        return f"var(--rjw-ansi-{index % 8})"
    if index >= 232:
        return (8 + 10 * (index - 232),) * 3
    levels = [(index - 16) // divisor % 6 for divisor in (36, 6, 1)]
    return tuple(level and 55 + 40 * level for level in levels)

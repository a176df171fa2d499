"""Decodes a log's bytes onto a screen, with the same result wherever they are split."""

import codecs
import re

import regex

from rayjob_widgets.logs.view.screen import MAX_COLUMNS, Screen
from rayjob_widgets.logs.view.styles import SGR, apply_codes, escape_for, style_after
from rayjob_widgets.logs.view.worker_lines import WORKER_PREFIX, WorkerLines

_ESCAPE = (
    r"\x1b\[(?P<parameters>[0-?]{0,64})[ -/]{0,2}(?P<command>[@-~])"
    r"|\x1b\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)"  # Titles and links: dropped.
    r"|\x1b[()][0-~]|\x1b[0-Z\\^-~]"
)
_TOKEN = re.compile(rf"(?P<worker>{WORKER_PREFIX})|{_ESCAPE}|[\x00-\x08\x0b-\x1f]")
# Anything but text and colours. A worker's empty line counts: its bars move down by one.
_MOVEMENT = re.compile(r"[\x00-\x08\x0b-\x1f](?:(?<!\x1b)|(?!\[[0-9;:]{0,64}m)|\[0m \n)")
# The `regex` package can tell that a text is the beginning of a match.
_WORKER_LINE = regex.compile(rf"{WORKER_PREFIX}[^\n]*\n")
_ANY_ESCAPE = regex.compile(_ESCAPE)
_MAX_HELD = 1024**2


class Terminal:
    def __init__(self) -> None:
        self.screen = Screen()
        self._workers = WorkerLines(self.screen)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""
        # Whether the cursor's row was redrawn, as a progress bar's is.
        self._is_on_bar = False

    def feed(self, data: bytes, *, final: bool = False) -> None:
        text = self._held + self._decoder.decode(data, final)
        end = len(text) if final else _end_of_whole_tokens(text)
        text, self._held = text[:end], text[end:]
        position = 0
        while position < end:
            if self.screen.is_at_fresh_row and not self._is_on_bar:
                position = self._add_plain_lines(text, position)
            line_end = text.find("\n", position)
            self._play_line(text[position : end if line_end < 0 else line_end + 1])
            position = end if line_end < 0 else line_end + 1

    def _add_plain_lines(self, text: str, start: int) -> int:
        """Add at once all the lines ahead that move no cursor, and say where they end."""
        movement = _MOVEMENT.search(text, start)
        end = text.rfind("\n", start, movement.start() if movement else len(text))
        if end < 0:
            return start
        block = text[start:end]
        lines = block.split("\n")
        if max(map(len, lines)) > MAX_COLUMNS:
            for line in lines:
                self._play_line(line + "\n")
            return end + 1
        if self.screen.style or "\x1b" in block:
            self._carry_colours(lines)
        self.screen.insert_rows(lines)
        return end + 1

    def _carry_colours(self, lines: list[str]) -> None:
        style = self.screen.style
        for index, line in enumerate(lines):
            if style:
                lines[index] = escape_for(style) + line
            if (last := line.rfind("\x1b")) >= 0:
                style = () if line.startswith("\x1b[0m", last) else style_after(style, line)
        self.screen.style = style

    def _play_line(self, line: str) -> None:
        body = line.removesuffix("\n")
        position = 0
        for token in _TOKEN.finditer(body):
            self.screen.write(body[position : token.start()])
            position = token.end()
            if not token["worker"]:
                self._apply_control(token)
            elif self._is_on_bar or position == len(body) or _MOVEMENT.search(body, position):
                self._workers.show(token["worker"], body[position:])
                return
            else:
                self._write_coloured(token["worker"])
        self.screen.write(body[position:])
        if line.endswith("\n"):
            self.screen.new_line()
            self._is_on_bar = False

    def _write_coloured(self, text: str) -> None:
        for index, part in enumerate(SGR.split(text)):
            if index % 2:
                self.screen.style = apply_codes(self.screen.style, part)
            else:
                self.screen.write(part)

    def _apply_control(self, token: re.Match[str]) -> None:
        screen, parameters = self.screen, token["parameters"] or ""
        number = int(parameters) if parameters.isdigit() else 0
        steps = max(number, 1)
        match token["command"] or token[0]:
            case "m" if SGR.fullmatch(token[0]):
                screen.style = apply_codes(screen.style, parameters)
            case "\r":
                screen.move_to_column(0)
                self._is_on_bar = True
            case "\b" | "D":
                screen.move_to_column(screen.column - steps)
            case "C":
                screen.move_to_column(screen.column + steps)
            case "G":
                screen.move_to_column(steps - 1)
            case "A" | "B" | "E" | "F" as command:
                screen.move_by(-steps if command in "AF" else steps)
                screen.move_to_column(0 if command in "EF" else screen.column)
            case "K":
                screen.erase_in_row(number)
            case "J" if number == 0:
                screen.erase_below()


def _end_of_whole_tokens(text: str) -> int:
    """Returns the offset at which an unfinished escape or worker's line begins."""
    start = text.rfind("\n") + 1
    end = len(text)
    if "\x1b" in text[start:]:
        for pattern in (_WORKER_LINE, _ANY_ESCAPE):
            matches = pattern.finditer(text, start, end, partial=True)
            end = next((match.start() for match in matches if match.partial), end)
    return end if len(text) - end < _MAX_HELD else len(text)

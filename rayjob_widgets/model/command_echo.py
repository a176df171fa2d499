"""Ray quotes a job's command in its log, where it must not be taken for the job's output."""

ECHO_START = "Running entrypoint for job "
# A launcher that is given the command quotes it for the shell.
_QUOTES = str.maketrans("", "", "'\"")


class CommandEcho:
    """Recognises the echo, of however many lines, in a log that it is shown line by line."""

    def __init__(self, command: str) -> None:
        self._later_lines = [_bare(line) for line in command.split("\n")[1:] if line.strip()]
        self._to_come: list[str] = []

    def includes(self, line: str) -> bool:
        if line.startswith(ECHO_START):
            self._to_come = self._later_lines[::-1]
            return True
        if not (self._to_come and line.strip()):
            return False
        # A shell may have joined the lines before Ray saw them.
        if self._to_come.pop() == _bare(line):
            return True
        self._to_come = []
        return False


def without_echo(log: str, command: str) -> str:
    echo = CommandEcho(command)
    return "\n".join(line for line in log.split("\n") if not echo.includes(line))


def _bare(line: str) -> str:
    return line.translate(_QUOTES).strip()

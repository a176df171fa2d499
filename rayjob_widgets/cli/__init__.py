"""The ``rayjob-widgets`` command."""

import logging
import os
import sys
from collections.abc import Sequence

from rayjob_widgets.cli import commands
from rayjob_widgets.cli.arguments import parse_arguments
from rayjob_widgets.cli.demo import run_demo
from rayjob_widgets.cli.exit_codes import ExitCode, of_error
from rayjob_widgets.cli.output import Output
from rayjob_widgets.model.errors import RayJobError


def main(arguments: Sequence[str] | None = None) -> None:
    options, for_jupyter = parse_arguments(arguments)
    if options.command == "demo":
        run_demo(options.folder, for_jupyter, copy_only=options.copy_only)
        return
    logging.basicConfig(format="%(levelname)s: %(message)s")
    output = Output(is_json=options.json)
    try:
        code = commands.run(options, output)
        sys.stdout.flush()
    except RayJobError as error:
        output.error(error, code := of_error(error))
    except KeyboardInterrupt:
        code = ExitCode.INTERRUPTED
    except BrokenPipeError:  # As under `| head`. Python would meet it again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = ExitCode.BROKEN_PIPE
    if code:
        sys.exit(int(code))

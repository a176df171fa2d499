"""Runs one subcommand, and turns its errors into exit codes."""

import logging
import os
import sys
from argparse import Namespace

from rayjob_widgets.cli import commands
from rayjob_widgets.cli.exit_codes import ExitCode, of_error
from rayjob_widgets.cli.output import Output
from rayjob_widgets.model.errors import RayJobError


def run_command(options: Namespace) -> ExitCode:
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
    return code

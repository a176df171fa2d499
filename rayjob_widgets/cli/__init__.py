"""The ``rayjob-widgets`` command."""

import sys
from collections.abc import Sequence

from rayjob_widgets.cli.arguments import parse_arguments
from rayjob_widgets.cli.demo import run_demo


def main(arguments: Sequence[str] | None = None) -> None:
    options, for_jupyter = parse_arguments(arguments)
    if options.command == "demo":
        run_demo(options.folder, for_jupyter, copy_only=options.copy_only)
        return
    # Only now, so that --help and a mistyped option need not wait for the client to load.
    from rayjob_widgets.cli.session import run_command

    if code := run_command(options):
        sys.exit(int(code))

"""The command's subcommands and options."""

from argparse import SUPPRESS, Action, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from pathlib import Path

_EXIT_CODES = (
    "Exit codes: 0 done, 1 the job ended without success, 2 bad input, 3 the cluster is out of "
    "reach or refuses, 4 no such job, 5 the job has not ended, 6 any other error."
)


class _ShowVersion(Action):
    """Looks the version up only when asked, since that takes longer than all the rest here."""

    def __call__(self, parser: ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(version("rayjob-widgets"))
        parser.exit()


def parse_arguments(arguments: Sequence[str] | None) -> tuple[Namespace, list[str]]:
    """Returns the parsed options, and for ``demo`` the remaining ones, which are JupyterLab's."""
    parser = ArgumentParser(prog="rayjob-widgets", allow_abbrev=False, epilog=_EXIT_CODES)
    parser.add_argument(
        "--version",
        action=_ShowVersion,
        nargs=0,
        default=SUPPRESS,
        help="show the version and exit",
    )
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str, *, takes_id: bool = True) -> ArgumentParser:
        made = commands.add_parser(
            name, help=summary, description=summary, epilog=_EXIT_CODES, allow_abbrev=False
        )
        if takes_id:
            made.add_argument("id", help="the id of a job, a sweep or a trial")
        _add_shared_options(made)
        return made

    _add_submit_options(command("submit", "submit a job file, and print the id", takes_id=False))
    command("list", "list your history, or the jobs of a cluster", takes_id=False)
    _add_waiting_options(command("status", "show a job's status, and a sweep's trials"))
    logs = command("logs", "print a job's log")
    logs.add_argument("-f", "--follow", action="store_true", help="go on until the job ends")
    command("stacks", "print where each Python process of a running job is")
    command("usage", "show the memory, CPU and GPU that a job uses")
    _add_waiting_options(command("stop", "stop a job, or a sweep with all its trials"))
    resume = command("resume", "start a new job from an ended job's checkpoint")
    resume.add_argument(
        "-p", "--param", action="append", default=[], metavar="NAME=VALUE", help="one to change"
    )
    resume.add_argument(
        "--files",
        choices=["current", "original"],
        default="current",
        help="the folder as it is now, which is the default, or as the job had it",
    )
    _add_following_options(resume)
    download = command("download", "write an ended job's outputs to a folder")
    download.add_argument("folder", nargs="?", type=Path, help="by default one named as the job")
    download.add_argument("--overwrite", action="store_true", help="replace files that differ")
    download.add_argument(
        "--checkpoint", action="store_true", help="write its last checkpoint, even while it runs"
    )
    demo = commands.add_parser(
        "demo",
        allow_abbrev=False,
        help="copy the walkthroughs to a folder, and open the first in JupyterLab",
        epilog="Other options, written as --name=value, go to JupyterLab.",
    )
    demo.add_argument("folder", nargs="?", type=Path, default=Path("rayjob-widgets-demo"))
    demo.add_argument("--copy-only", action="store_true", help="do not start JupyterLab")

    options, unknown = parser.parse_known_args(arguments)
    if unknown and options.command != "demo":
        # Only the first is named, since the next may be a secret.
        parser.error(f"unrecognized argument: {unknown[0].partition('=')[0]}")
    return options, unknown


def _add_shared_options(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")
    place = parser.add_mutually_exclusive_group()
    place.add_argument("--address", help="a Ray dashboard; its token is $RAY_AUTH_TOKEN")
    place.add_argument("-n", "--namespace", help="a Kubernetes namespace with KubeRay")
    parser.add_argument("--verify", metavar="CA_FILE", help="the cluster's CA bundle")


def _add_submit_options(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="a job file, in YAML or JSON")
    parser.add_argument(
        "-p",
        "--param",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a parameter; several values, as in lr=0.1,0.01, make a sweep",
    )
    parser.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="NAME=PATH",
        help="up to 50 GB of data, or NAME=job://ID for an earlier job's outputs",
    )
    parser.add_argument("--checkpoints", metavar="FOLDER", help="a folder that outlives the node")
    parser.add_argument("--restarts", metavar="N", help="how often to start again on a lost node")
    parser.add_argument("--max-parallel", metavar="N", help="the most trials to run at once")
    parser.add_argument("--cluster", help="a RayCluster or a warm cluster to run on")
    parser.add_argument("--profile", help="the hardware profile for a new cluster")
    parser.add_argument(
        "--keep-warm", metavar="TIME", help="keep a new cluster for further jobs, such as 20m"
    )
    parser.add_argument("--queue", help="the Kueue queue for a new cluster")
    parser.add_argument(
        "--local", action="store_true", help="start a Ray on this machine, and wait for the job"
    )
    _add_following_options(parser)


def _add_following_options(parser: ArgumentParser) -> None:
    parser.add_argument("-f", "--follow", action="store_true", help="print the log until the end")
    _add_waiting_options(parser)


def _add_waiting_options(parser: ArgumentParser) -> None:
    parser.add_argument("--wait", action="store_true", help="wait until the job has ended")
    parser.add_argument("--timeout", type=_seconds, metavar="SECONDS", help="wait at most so long")


def _seconds(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal():
        raise ArgumentTypeError("give a number of seconds, such as 600")
    return float(text)

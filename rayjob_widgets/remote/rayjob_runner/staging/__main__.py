"""Stages one run on one node, and then keeps its checkpoints until it ends."""

from __future__ import annotations

import json
import os
import sys
from contextlib import ExitStack
from pathlib import Path

from ..detached import is_away_from_head
from ..faults import log_error, log_to
from ..layout import Layout, Staging
from ..protocol import FAULT_LOG
from ..stager import OUTCOME
from ..storage import write_json
from ..workspace import Workspace
from .head_link import HeadLink
from .keeper import Keeper
from .manifests import Entry
from .placing import Placer
from .saves import is_log, stamps_in
from .volume import VolumeFolder


def _link_to_head(logs: Path, staging: Staging) -> HeadLink:
    if not is_away_from_head(logs, staging.ray_address):
        return HeadLink(logs, staging)
    from .remote_link import RemoteLink

    os.environ["RAY_ADDRESS"] = staging.ray_address
    return RemoteLink(logs, staging)


def _describe(name: str, folder: Path) -> str | None:
    stamps = stamps_in(folder)
    sizes = [stamps[file][0] for file in stamps if not file.endswith("/")]
    if all(is_log(file) or file.endswith("/") for file in stamps):
        return None
    files = f"{len(sizes):,} file{'s' * (len(sizes) > 1)}"
    size = f"{sum(sizes) / 1e6:,.1f} MB" if sum(sizes) >= 10**5 else f"{sum(sizes):,} B"
    return f"{name} holds {files} from before, with {size}."


def _stage(
    layout: Layout, staging: Staging, stack: ExitStack, *, is_leader: bool
) -> tuple[Keeper | None, str | None]:
    """Returns the run's keeper on this node, and a sentence if it has found a checkpoint."""
    workspace, link = Workspace(layout), _link_to_head(Path(layout.logs), staging)
    if is_leader and not link.depot.is_wanted():
        raise OSError("The job that this is an attempt of has ended.")
    placer = Placer(workspace, staging, link)
    placer.place_inputs()
    if not (name := staging.checkpoints):
        return None, None
    restored: list[Entry] = []
    if staging.volume:
        volume = VolumeFolder(staging.volume, staging.writer)
        waiting = "attempts that are still saving have ended"
        if is_leader:
            stack.callback(volume.release)
            volume.acquire(staging.resume, lambda: placer.begin(waiting, 0))
            link.depot.join()
        elif not volume.path.is_dir():
            raise OSError(f"{staging.volume} is not there. Mount the volume on every node.")
        placer.cleared(name).symlink_to(volume.path)
        if not is_leader:
            return None, None
    else:
        restored = placer.restore(name)
    folder = workspace.cwd / name
    keeper = Keeper(layout, staging, link, folder, restored, is_leader=is_leader)
    return keeper, _describe(name, folder)


def main(order: str) -> None:
    fields, is_leader = json.loads(order)
    layout = Layout.of(fields)
    assert layout.staging is not None
    log_to(layout.folders.public / FAULT_LOG)
    layout.folders.hold()
    outcome = layout.folders.private / OUTCOME
    with ExitStack() as stack:
        try:
            keeper, restored = _stage(layout, layout.staging, stack, is_leader=is_leader)
        except OSError as error:
            log_error(error, "stage the run")
            write_json(outcome, {"error": str(error)})
            return
        write_json(outcome, {"restored": restored})
        if keeper:
            keeper.run()


if __name__ == "__main__":
    main(sys.argv[1])
    os._exit(0)  # Ray takes a second to disconnect, for which the job's end would wait.

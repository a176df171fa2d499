"""One run's report and files: from its saved copy, or else from its cluster."""

import asyncio
import logging
import os
import shutil
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

from rayjob_widgets.backends.http.clock import loop_time
from rayjob_widgets.client.results.checkpoints import read_checkpoint
from rayjob_widgets.client.results.download_paths import files_to_write
from rayjob_widgets.client.results.selection import (
    SMALL_BYTES,
    SMALL_FILES,
    files_to_keep,
    shown_name,
)
from rayjob_widgets.client.results.source import ResultSource
from rayjob_widgets.client.results.transfer import (
    DamagedPartError,
    draft_of,
    is_copy_of,
    transfer,
    transfer_to_memory,
)
from rayjob_widgets.client.status.watcher import Watcher
from rayjob_widgets.client.tasks.signals import Signal, Wakeup
from rayjob_widgets.formatting import format_size
from rayjob_widgets.logs.storage.merging import peek
from rayjob_widgets.metrics.figures import Summary
from rayjob_widgets.model.errors import (
    DiskError,
    FilesGoneError,
    JobActiveError,
    LogBlockedError,
    LogGoneError,
    NoSuchFileError,
    RayJobError,
    UnreadableReportError,
)
from rayjob_widgets.model.state import RayState
from rayjob_widgets.remote.rayjob_runner.protocol import ENVELOPE, REPORT, VALUE
from rayjob_widgets.remote.submitter import CARRIED_BYTES, CARRIED_FILES
from rayjob_widgets.runs.checkpoint import Checkpoint
from rayjob_widgets.runs.report import (
    MAX_REPORT_BYTES,
    Envelope,
    OutputFile,
    Report,
    parse_envelope,
    parse_report,
)
from rayjob_widgets.runs.results_cap import CAP_VARIABLE
from rayjob_widgets.runs.saved_results import Described, has_size
from rayjob_widgets.runs.store import RunStore
from rayjob_widgets.secrets.masking import MASK, mask_text
from rayjob_widgets.spec.upload.survey import Tally
from rayjob_widgets.spec.upload.written import note_written
from rayjob_widgets.tracing import ignoring

__all__ = ["Checkpoint", "Envelope", "OutputFile", "Report", "Results"]

_MAX_OWN_BYTES = 64 * 1024**2
_NO_RUNNER = (
    "This job ran without the runner, so only its log comes back. Use submit(JobSpec(...))."
)
_DISK_FIX = "Make room there, or point RAYJOB_WIDGETS_DATA_DIR at another folder."
_NEVER_RAN = "The job's command never started."
_NO_REPORT = (
    "The runner left nothing on the job's node, so there are no outputs, result or versions. "
    "It needs python3, Ray's log folder and free disk, and old runs' files are removed."
)
# These may be for good, or pass with a proxy's outage or a full disk. Saving is tried this long.
_MAY_LAST, _PATIENCE_SECONDS = (LogBlockedError, UnreadableReportError, DiskError), 3600

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Transfer:
    done: int
    total: int

    def __str__(self) -> str:
        return f"Fetching {format_size(self.done)} of {format_size(self.total)}…"


class Results:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher, self._source = watcher, ResultSource(watcher)
        self._saved = RunStore().results(watcher.status)
        self._report: Report | None = None
        self._reporting, self._fetching = asyncio.Lock(), asyncio.Lock()
        self._unwritten: dict[type, Described] = {}
        self._failing_since: float | None = None
        # Those that are saved unasked.
        self._checkpoint_files: list[OutputFile] = []
        # Says what could not be saved, and why.
        self.unsaved = ""
        self.transfer: Transfer | None = None
        self.changed = Signal()

    def is_saved(self, file: OutputFile) -> bool:
        return self._saved.has(file)

    def unfetched(self) -> list[str]:
        """Names the files that would go with the cluster, as far as the report has been read."""
        report = self._report or self._saved.report() or Report()
        names = [
            shown_name(file)
            for file in (() if report.volume else report.files)
            if (file.is_users or file.name == VALUE) and not self.is_saved(file)
        ]
        has_checkpoint = all(map(self.is_saved, self._checkpoint_files))
        return names if has_checkpoint else [*names, "the checkpoint"]

    async def report(self) -> Report:
        status = self._watcher.status
        if self._watcher.is_deleted:
            raise LogGoneError(f"Job {status.job_id!r} was deleted, with its results.")
        if not status.phase.is_final:
            raise JobActiveError(
                f"Job {status.job_id!r} is {status.phase}, and its outputs come at its end. "
                "Call wait() first."
            )
        if not status.has_runner:
            raise LogGoneError(_NO_RUNNER)
        async with self._reporting:
            self._report = self._report or self._saved.report()
            return self._report or await self._fetch_report()

    async def envelope(self) -> Envelope | None:
        """It holds no secret, and nothing is unpickled for it."""
        file = (await self.report()).find(ENVELOPE)
        if (saved := self._saved.envelope()) or not (file and file.parts):
            return saved
        found = parse_envelope(await self._source.read(file.parts[0].name, MAX_REPORT_BYTES))
        secrets = await self._watcher.backend.logs.secrets(self._watcher.status)
        texts: dict[str, Any] = {
            name: MASK if secrets is None else mask_text(text, secrets)
            for name in ("repr", "traceback", "pickling_error")
            if (text := getattr(found, name))
        }
        self.save(found := replace(found, **texts))
        return found

    async def checkpoint(self) -> Checkpoint:
        return await read_checkpoint(self._watcher, self._source, self._saved)

    async def own_file(self, name: str) -> bytes | None:
        """One that the runner also serves while the job runs."""
        if self._watcher.status.has_ended:
            file = (await self.report()).find(name)
            if file and file.size <= _MAX_OWN_BYTES:
                with await self.open(file) as copy:
                    return await asyncio.to_thread(copy.read)
        with ignoring(NoSuchFileError):
            if self._watcher.backend.logs.exists(self._watcher.status):
                return await self._source.read(Path(name).name, _MAX_OWN_BYTES)
        return None

    def saved_summary(self) -> Summary | None:
        return self._saved.summary()

    async def start_of(self, file: OutputFile, size: int) -> bytes:
        """Up to ``size`` bytes, unchecked."""
        if not size:
            return b""
        if self.is_saved(file):
            with ignoring(OSError), self._saved.path_of(file).open("rb") as saved:
                return saved.read(size)
        async with self._source.open(file.parts[0].name) as chunks:
            return (await peek(chunks, size))[0]

    async def open(self, file: OutputFile) -> IO[bytes]:
        """Opens the checked saved copy, fetched if need be. Without a disk it is in memory."""
        # `keep` fetches a value first, and may then go on with gigabytes.
        with self.changed.listening((wakeup := Wakeup()).set):
            while self._fetching.locked() and not self.is_saved(file):
                await wakeup.wait()
        if copy := await asyncio.to_thread(self._open_saved, file):
            return copy
        try:
            async with self._turn(self._saved.folder):
                if copy := await asyncio.to_thread(self._open_saved, file):
                    return copy
                await self._save_files([file])
                return self._saved.path_of(file).open("rb")
        except DiskError as error:
            self._note_unsaved(str(error))
        try:
            return await transfer_to_memory(
                file, self._source.open, lambda done: self._show(Transfer(done, file.size))
            )
        except LogGoneError as error:
            raise FilesGoneError(
                f"Could not fetch {shown_name(file)}. {self._why_gone(file, error)}"
            ) from None
        finally:
            self._show(None)

    async def download(self, files: Sequence[OutputFile], folder: Path, *, overwrite: bool) -> None:
        # A turn comes after `keep`, which may be holding the cluster for these very files.
        async with self._turn(folder):
            wanted = await asyncio.to_thread(files_to_write, files, folder, overwrite)
            await asyncio.to_thread(folder.mkdir, parents=True, exist_ok=True)
            async with self._holding(wanted):
                try:
                    await self._fetch_all([(file, folder / file.name) for file in wanted])
                finally:
                    await asyncio.to_thread(note_written, [folder / file.name for file in wanted])

    async def keep(self) -> bool:
        """Save what is small, or is about to go. Returns whether another try would be no use."""
        try:
            await self._save_all()
        except RayJobError as error:
            _logger.debug("The results of %s are not saved. %s", self._watcher.status.job_id, error)
            return self._watcher.is_deleted or self._gives_up(error)
        finally:
            if self._watcher.is_deleted:
                self._saved.remove()
        return True

    async def release_cluster(self) -> None:
        """Let the job's own cluster go, unless someone may still want a file from it."""
        if not ((kuberay := self._watcher.backend.kuberay) and self._goes_with_cluster()):
            return
        async with self._fetching:
            report, status = self._report or Report(), self._watcher.status
            files = [*(() if report.volume else report.files), *self._checkpoint_files]
            if all(self.is_saved(file) or file.name == ENVELOPE for file in files):
                try:
                    await kuberay.release_cluster(status)
                except RayJobError as error:
                    _logger.info(
                        "The cluster of %s stays a little longer. %s", status.job_id, error
                    )
        self.changed.notify()  # `open` waits for the turn to end.

    def _goes_with_cluster(self) -> bool:
        """Whether this user submitted the job, to a cluster that ends after it."""
        facts = (status := self._watcher.status).rayjob
        request = RunStore().request(status) if facts.has_own_cluster or facts.is_warm else None
        return bool(request and request.base)

    async def _fetch_report(self) -> Report:
        status = self._watcher.status
        if status.has_ended and not (status.attempt or status.driver_node_id):
            return Report(notes=(_NEVER_RAN,))
        try:
            report = parse_report(await self._source.read(REPORT, MAX_REPORT_BYTES))
        except NoSuchFileError:
            has_run = status.driver_node_id or status.exit_code is not None
            report = Report(notes=(_NO_REPORT if has_run else _NEVER_RAN,))
        except LogGoneError as error:
            raise FilesGoneError(f"{error} Its outputs had not been fetched.") from None
        if status.ray_state not in {RayState.PENDING, RayState.RUNNING} or report.files:
            self._report = report
            self.save(report)
        return report

    def save(self, value: Described) -> None:
        """What cannot be written now is tried again by ``keep``."""
        try:
            if not self._watcher.is_deleted:
                self._saved.save(value)
            self._unwritten.pop(type(value), None)
        except OSError as error:
            self._unwritten[type(value)], root = value, self._saved.folder.parent
            _warn_once(f"Results are not saved in {root}: {error.strerror}. {_DISK_FIX}")

    async def _save_all(self) -> None:
        report = await self.report()
        if report.vitals:
            self._watcher.checkup.note_vitals(report.vitals)
        failure = None
        try:
            await self.envelope()
        except (LogGoneError, UnreadableReportError) as error:  # The files do not depend on it.
            failure = error
        with ignoring(FilesGoneError):
            await self._choose_checkpoint()
        async with self._turn(self._saved.folder):
            await self._save_unasked(report)
        if failure:
            raise failure

    async def _choose_checkpoint(self) -> None:
        """It is saved if it is small, or would go with its cluster."""
        status = self._watcher.status
        if status.checkpoints and (checkpoint := await self.checkpoint()).entries:
            self.save(checkpoint)
            goes = self._goes_with_cluster() or (self._watcher.is_ephemeral and not status.trial)
            is_small = checkpoint.size <= SMALL_BYTES and len(checkpoint.entries) <= SMALL_FILES
            if is_small or (goes and not checkpoint.volume):
                self._checkpoint_files = checkpoint.files

    async def _save_unasked(self, report: Report) -> None:
        for value in list(self._unwritten.values()):
            self._saved.save(value)
            del self._unwritten[type(value)]
        cap, takes_all = self._saved.cap, self._goes_with_cluster() and not report.volume
        chosen = files_to_keep(
            report, takes_all, self.is_saved, self._saved.room(), cap.size, self._checkpoint_files
        )
        async with self._holding(chosen.wanted):
            await self._save_files(chosen.wanted)
        self.unsaved = ""
        if chosen.over_cap.count:
            self._note_unsaved(f"Raise {CAP_VARIABLE}, since {chosen.over_cap} would pass {cap}.")
        if chosen.no_room.count:
            root = self._saved.folder.parent
            raise DiskError(f"The disk of {root} is too full for {chosen.no_room}. {_DISK_FIX}")

    async def _save_files(self, files: Sequence[OutputFile]) -> None:
        wanted = [(file, self._saved.path_of(file)) for file in files]
        try:
            self._saved.create()
            await self._fetch_all(wanted)
        except OSError:
            for file, path in wanted:  # Half a file would only keep the disk full.
                with ignoring(OSError):
                    draft_of(file, path).unlink(missing_ok=True)
            raise
        finally:
            if size := sum(file.size for file in files if self.is_saved(file)):
                await asyncio.to_thread(self._saved.cap.add, size, self._saved.folder)

    def _open_saved(self, file: OutputFile) -> IO[bytes] | None:
        """None unless the saved copy is sound. It blocks while it checks."""
        path = self._saved.path_of(file)
        with ignoring(OSError):
            if self.is_saved(file) and (not file.is_hashed or is_copy_of(file, path)):
                with ignoring(OSError):
                    os.utime(path)  # The cap removes what was used longest ago.
                return path.open("rb")
        return None

    def _gives_up(self, error: RayJobError) -> bool:
        if not isinstance(error, _MAY_LAST):
            return isinstance(error, LogGoneError)
        if self._failing_since is None:
            self._failing_since = loop_time()
        has_lasted = loop_time() - self._failing_since > _PATIENCE_SECONDS
        if has_lasted or isinstance(error, DiskError):
            self._note_unsaved(str(error))
        return has_lasted

    def _note_unsaved(self, cause: str) -> None:
        status = self._watcher.status
        name = status.trial.sweep_id if status.trial else status.job_id  # One warning for a sweep.
        was_said = bool(self.unsaved)
        self.unsaved = (
            f"Not all results of {name!r} are saved, so some go with its cluster. {cause}"
        )
        if not was_said:
            _warn_once(self.unsaved)
        self.changed.notify()

    def _why_gone(self, file: OutputFile, error: RayJobError) -> str:
        return f"{error} {self._saved.why_unusable(file)}".strip()

    @asynccontextmanager
    async def _turn(self, folder: Path) -> AsyncIterator[None]:
        async with self._fetching:
            try:
                yield
            except OSError as error:
                if folder == self._saved.folder:
                    path, fix = folder.parent, _DISK_FIX
                else:
                    path = error.filename or folder
                    fix = "Make room there, or choose another folder, and try again."
                raise DiskError(f"Cannot write {path}: {error.strerror}. {fix}") from None
            finally:
                self._show(None)

    @asynccontextmanager
    async def _holding(self, files: Sequence[OutputFile]) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            sizes = [file.size for file in files if not self.is_saved(file)]
            kuberay = self._watcher.backend.kuberay
            if kuberay and (sum(sizes) > CARRIED_BYTES or len(sizes) > CARRIED_FILES):
                try:
                    holding = kuberay.holding_cluster(self._watcher.status)
                    await stack.enter_async_context(holding)
                except RayJobError as error:  # The transfer will say what is wrong.
                    _logger.info("The job's cluster is not held. %s", error)
            yield

    async def _fetch_all(self, wanted: Sequence[tuple[OutputFile, Path]]) -> None:
        """A file that is gone or damaged does not keep the others from coming."""
        total, done, gone, cause = sum(file.size for file, _ in wanted), 0, Tally(), ""
        failure: type[RayJobError] = FilesGoneError
        volume = None
        for file, target in wanted:
            volume = await self._volume_with(file)
            try:
                await self._fetch(file, target, volume, Transfer(done, total))
            except (LogGoneError, DamagedPartError) as error:
                if isinstance(error, LogGoneError):
                    draft_of(file, target).unlink(missing_ok=True)
                else:
                    failure = DamagedPartError
                gone.add(shown_name(file))
                cause = self._why_gone(file, error)
            done += file.size
        if gone.count:
            elsewhere = f" The job wrote a copy to {volume} on its volume." if volume else ""
            others = " The other files were written." if gone.count < len(wanted) else ""
            raise failure(f"Could not fetch {gone}. {cause}{elsewhere}{others}")

    async def _volume_with(self, file: OutputFile) -> str | None:
        home = self._watcher.status.checkpoints
        return home.volume if home and file.is_checkpoint else (await self.report()).volume

    async def _fetch(
        self, file: OutputFile, target: Path, volume: str | None, at: Transfer
    ) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        self._show(at)
        # The transfer checks a copy from this machine as it would the start of a cut one.
        nearby = [self._saved.path_of(file), *([Path(volume, file.name)] if volume else [])]
        if copy := next((path for path in nearby if has_size(path, file.size)), None):
            draft_of(file, target).unlink(missing_ok=True)
            with ignoring(OSError):  # The cluster may have what cannot be read here.
                await asyncio.to_thread(shutil.copyfile, copy, draft_of(file, target))
                if copy == nearby[0] and not file.is_hashed:
                    draft_of(file, target).replace(target)
                    return
        await transfer(
            file, self._source.open, target, lambda n: self._show(replace(at, done=at.done + n))
        )

    def _show(self, transfer: Transfer | None) -> None:
        self.transfer = transfer
        self.changed.notify()


@lru_cache(maxsize=100)
def _warn_once(warning: str) -> None:
    _logger.warning("%s", warning)

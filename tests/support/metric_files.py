"""A run's folders with a recorder on them, and no Ray."""

from rayjob_widgets.metrics.files.spool import SpoolReader
from rayjob_widgets.remote.rayjob_runner.layout import Layout
from rayjob_widgets.remote.rayjob_runner.metric_files.recorder import Recorder
from rayjob_widgets.remote.rayjob_runner.metric_files.spool import Spool
from rayjob_widgets.remote.rayjob_runner.workspace import Workspace


class RecordedRun:
    def __init__(self, session, upload=None):
        self.log = session / "logs/driver.log"
        self.log.parent.mkdir()
        self.log.touch()
        layout = Layout(
            str(self.log.parent), "rayjob_widgets/run", [], upload and str(upload), True
        )
        layout.folders.create()
        workspace = Workspace(layout)
        self.folder, self.spool = workspace.cwd, Spool(layout.folders)
        self.recorder, self._reader = Recorder(workspace, self.log), SpoolReader()

    def read(self, *, has_succeeded=False):
        self.recorder.update(is_last=True, has_succeeded=has_succeeded)
        list(self._reader.feed(self.spool.read(self._reader.offset)))
        return self._reader

    def curves(self, **options):
        """By name, the points on the best axis."""
        return {
            " ".join(filter(None, [series.name, series.worker])): list(
                zip(next(iter(series.axes.values())), series.values, strict=True)
            )
            for series in self.read(**options).series()
        }

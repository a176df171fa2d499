"""Orders runs by their main metric, and names each by what sets it apart."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from rayjob_widgets.client.comparison.live import Run
from rayjob_widgets.client.comparison.params import differing
from rayjob_widgets.formatting import format_params
from rayjob_widgets.metrics.figures import Direction, direction_of
from rayjob_widgets.metrics.vocabulary import importance, is_held_out, is_loss_or_score
from rayjob_widgets.model.status import Phase

_LABEL_PARAMS = 4


class Standings:
    """``directions`` says for some metrics whether lower is better. The rest are guessed."""

    def __init__(self, runs: Sequence[Run], directions: Mapping[str, bool]) -> None:
        self.params = differing([run.params for run in runs])
        names = dict.fromkeys(name for run in runs for name in run.summary.metrics)
        ordered = sorted(
            names, key=lambda n: (not is_loss_or_score(n), not is_held_out(n), importance(n))
        )
        summaries = [run.summary for run in runs]
        found = {
            name: Direction(directions[name])
            if name in directions
            else direction_of(name, summaries)
            for name in ordered
            # Scripts print their parameters. A sweep over `loss` still has a loss to rank by.
            if name not in self.params or is_loss_or_score(name)
        }
        # For each metric, whether lower is better, and a sentence if that is a guess.
        self.metrics = {name: direction.is_lower_better for name, direction in found.items()}
        self.guessed = {name: direction.note for name, direction in found.items() if direction.note}
        self.runs = sorted(runs, key=self._rank)
        self.labels = {run.key: self._label(run) for run in runs}
        uses, namesakes = Counter(self.labels.values()), Counter(run.name for run in runs)
        for run in runs:
            if not (label := self.labels[run.key]) or uses[label] > 1:
                name = run.job.status.job_id if run.job and namesakes[run.name] > 1 else run.name
                self.labels[run.key] = f"{label} {name}".strip()

    def best(self, run: Run, metric: str) -> float:
        figures = run.summary.metrics.get(metric)
        return figures.best(is_lower_better=self.metrics[metric]) if figures else math.nan

    def _rank(self, run: Run) -> tuple[bool, bool, float]:
        metric = next(iter(self.metrics), None)
        if metric is None or math.isnan(best := self.best(run, metric)):
            return True, True, 0
        return False, run.phase is Phase.FAILED, best if self.metrics[metric] else -best

    def _label(self, run: Run) -> str:
        names = [name for name in self.params if name in run.params][:_LABEL_PARAMS]
        return format_params({name: run.params[name] for name in names})

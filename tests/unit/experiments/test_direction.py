"""Which way a metric is better."""

import pytest

from rayjob_widgets.metrics.figures import Figures, Summary, direction_of

LOWER = "val_bce smape testRMSE brier_score valLoss cross_entropy eval/wer neg_log_likelihood"
HIGHER = "neg_mean_squared_error neg_brier_score test_neg_log_loss valAcc mAP neg_recall ssim"


def runs(name, *changes):
    return [Summary({name: Figures(1, 0, 2, change)}) for change in changes]


@pytest.mark.parametrize("name", [*LOWER.split(), *HIGHER.split()])
@pytest.mark.parametrize("change", [-1, 1])
def test_a_known_name_decides_whatever_the_curve_does(name, change):
    assert direction_of(name, runs(name, change)) == (name in LOWER.split(), "")


@pytest.mark.parametrize(("changes", "is_lower"), [((-1, -1, 9), True), ((1, 0), False)])
def test_an_unknown_name_goes_by_most_curves_and_is_marked(changes, is_lower):
    direction = direction_of("wobble", runs("wobble", *changes))
    assert direction.is_lower_better is is_lower
    assert "is a guess, from the way it moves" in direction.note

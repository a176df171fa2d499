"""What the words in a metric's name say about it."""

import re

# Stands for a count that has no name, such as a bar's position or XGBoost's `[10]`.
POSITION = "#"
# What an x axis may count, best first, by the names under which jobs print it.
AXES = {
    "step": ("global_step", "global step", "step", "steps", "total_steps", "num_updates"),
    "iteration": ("iteration", "iter", "itr", "training_iteration", "update", "round", "episode"),
    "epoch": ("epoch",),
    "batch": ("batch",),
}
COUNTERS = frozenset({POSITION, *(name for names in AXES.values() for name in names)})
# These names say which process reports.
RANKS = frozenset({"rank", "local_rank", "world_rank", "node_rank", "global_rank", "world_size"})

_NO_LETTER_BEFORE, _NO_LETTER_AFTER = "(?<![a-z])", "(?![a-z])"
_SPLIT = re.compile(
    rf"{_NO_LETTER_BEFORE}(?:(?P<train>train(?:ing)?|learn)|val(?:id(?:ation)?)?|eval|test|dev)"
    rf"{_NO_LETTER_AFTER}(?:'s)?",
    re.IGNORECASE,
)
_LOSS = re.compile(
    rf"loss|error|perplex|{_NO_LETTER_BEFORE}"
    rf"(?:err|r?mse|rmsle|map?e|ppl|nll|[wc]er|fid|l[12]|cost|bp[cb]){_NO_LETTER_AFTER}",
    re.IGNORECASE,
)
_SCORE = re.compile(
    rf"accuracy|score|reward|precision|recall|{_NO_LETTER_BEFORE}"
    rf"(?:acc|f1|auc|auroc|map|m?iou|dice|bleu|rouge\w?|ndcg|r2|rew|return|psnr){_NO_LETTER_AFTER}",
    re.IGNORECASE,
)
_COST = re.compile(
    rf"time|latency|memory|penalty|{_NO_LETTER_BEFORE}(?:kl|dur){_NO_LETTER_AFTER}", re.IGNORECASE
)


def is_usual_metric(name: str) -> bool:
    return bool(_LOSS.search(name) or _SCORE.search(name))


def is_lower_better(name: str) -> bool:
    """Guesses from its name whether a metric is better when lower."""
    return bool(_LOSS.search(name) or (_COST.search(name) and not _SCORE.search(name)))


def names_a_split(name: str) -> bool:
    return bool(_SPLIT.search(name))


def is_held_out(name: str) -> bool:
    """Whether it is measured on validation or test data."""
    return bool((split := _SPLIT.search(name)) and not split["train"])


def without_split(name: str) -> str:
    """What ``train_loss`` and ``val loss`` have in common."""
    return re.sub(r"[\W_]+", " ", _SPLIT.sub("", name)).strip().lower() or name


def importance(name: str) -> int:
    """Returns a metric's rank for sorting, where lower comes first."""
    return 0 if _LOSS.search(name) else 1 if _SCORE.search(name) else 2

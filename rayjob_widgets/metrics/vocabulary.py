"""What the words in a metric's name say about it."""

import re

# Stands for a count that has no name, such as a bar's position or XGBoost's `[10]`.
POSITION = "#"
# What an x axis may count, best first, by the names under which jobs print it.
AXES = {
    "step": (
        *("global_step", "global step", "step", "steps", "total_steps", "num_updates"),
        *("total_timesteps", "num_timesteps", "timesteps", "timestep", "env_steps"),
    ),
    "iteration": (
        *("iteration", "iter", "itr", "training_iteration", "update", "round", "episode"),
        *("iterations", "n_updates"),
    ),
    "epoch": ("epoch", "ep"),
    "batch": ("batch",),
}
COUNTERS = frozenset({POSITION, *(name for names in AXES.values() for name in names)})
# Each value of one of these gets a line of its own.
LINE_OWNERS = frozenset({"rank", "fold"})
# These names say who reports.
RANKS = LINE_OWNERS | {"local_rank", "world_rank", "node_rank", "global_rank", "world_size"}

_NO_LETTER_BEFORE, _NO_LETTER_AFTER = "(?<![a-z])", "(?![a-z])"
_SPLIT = re.compile(
    rf"{_NO_LETTER_BEFORE}(?:(?P<train>train(?:ing)?|learn)|val(?:id(?:ation)?)?|eval|test|dev)"
    rf"{_NO_LETTER_AFTER}(?:'s)?",
    re.IGNORECASE,
)
_LOSS = re.compile(
    rf"loss|error|perplex|entropy|brier|deviance|{_NO_LETTER_BEFORE}(?:err|n?r?mse|r?msle|"
    rf"[sw]?map?e|mase|ppl|nll|b?ce|xent|[wc]er|eer|ece|crps|fid|lpips|l[12]|cost|bp[cb])"
    rf"{_NO_LETTER_AFTER}",
    re.IGNORECASE,
)
_SCORE = re.compile(
    rf"accuracy|score|reward|precision|recall|likelihood|{_NO_LETTER_BEFORE}(?:acc|f1|auc|auroc|"
    rf"map|m?iou|dice|bleu|rouge\w?|ndcg|mrr|mcc|r2|rew|return|psnr|ssim){_NO_LETTER_AFTER}",
    re.IGNORECASE,
)
_COST = re.compile(
    rf"time|latency|memory|penalty|{_NO_LETTER_BEFORE}(?:kl|dur){_NO_LETTER_AFTER}", re.IGNORECASE
)
# As in scikit-learn's neg_mean_squared_error. Before a score, "neg" is the name of a class.
_NEGATED = re.compile(rf"{_NO_LETTER_BEFORE}neg(?:ative)?[\W_](?!loss)", re.IGNORECASE)
_COUNT = re.compile(
    rf"{_NO_LETTER_BEFORE}(?:total|elapsed|seen|consumed|processed|cumulative|(?:time)?steps|"
    rf"episodes|updates|frames|samples|tokens|examples){_NO_LETTER_AFTER}",
    re.IGNORECASE,
)
_CAMEL_CASE = re.compile(r"(?<=[a-z]{2})(?=[A-Z])")


def is_usual_metric(name: str) -> bool:
    return importance(name) < 2


def is_lower_better(name: str) -> bool | None:
    """Returns None if the name does not tell."""
    words = _words(name)
    if _LOSS.search(words):
        return not _NEGATED.search(words)
    if _SCORE.search(words):
        return bool(_NEGATED.search(words)) and "likelihood" in words.lower()
    return True if _COST.search(words) else None


def names_a_count(name: str) -> bool:
    return bool(_COUNT.search(name)) and not (is_usual_metric(name) or re.search("per|/s", name))


def names_a_split(name: str) -> bool:
    return bool(_SPLIT.search(_words(name)))


def is_split(word: str) -> bool:
    return bool(_SPLIT.fullmatch(word))


def split_word(text: str) -> str | None:
    """Returns the last word that names a split, as it is written."""
    return next((found[0] for found in reversed([*_SPLIT.finditer(_words(text))])), None)


def split_of(name: str) -> str | None:
    """Returns "train", "validation" or "test", whichever way the name spells it."""
    if not (split := _SPLIT.search(_words(name))):
        return None
    return "train" if split["train"] else "test" if split[0].lower() == "test" else "validation"


def is_held_out(name: str) -> bool:
    """Whether it is measured on validation or test data."""
    return bool((split := _SPLIT.search(_words(name))) and not split["train"])


def without_split(name: str) -> str:
    """What ``train_loss`` and ``val loss`` have in common."""
    return re.sub(r"[\W_]+", " ", _SPLIT.sub("", _words(name))).strip().lower() or name


def importance(name: str) -> int:
    """Returns a metric's rank for sorting, where lower comes first."""
    return 0 if _LOSS.search(words := _words(name)) else 1 if _SCORE.search(words) else 2


def is_loss_or_score(name: str) -> bool:
    return importance(name) < 2


def _words(name: str) -> str:
    return _CAMEL_CASE.sub(" ", name)
